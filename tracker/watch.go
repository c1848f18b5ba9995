package tracker

import (
	"errors"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/tensortidy/tensortidy/internal/registry"
)

// EventKind says what an Event reports.
type EventKind uint8

// The kinds of Event. The first five concern a buffer.
const (
	Allocated  EventKind = iota
	Kept                 // it left its scope by Keep, or because its ownership was in doubt
	Disposed             // it was freed at once
	Collected            // it was found unreachable
	Misused              // it was used after it was disposed; only a checked buffer can tell
	Opened               // a scope opened
	Closed               // a scope closed
	OpDone               // a graph operation ended
	Collection           // Collect ran
)

// Event is something that happened to a buffer or a scope.
type Event struct {
	Kind    EventKind
	Trace   *Trace        // of the buffer or the scope
	Err     error         // for Misused; for Kept, the cause of the doubt if there was one
	Named   bool          // for Closed, whether the scope has a name of its own
	Op      string        // for OpDone
	Elapsed time.Duration // for Closed, OpDone and Collection
}

var watchers registry.List[func(Event)]

// Watch calls fn for every event in the process until stop is called. It does
// not hear of buffers that were allocated while nobody watched. fn is called
// from many goroutines, with locks held: of this package it may use only Bytes,
// HostUsage, Devices and the methods of Trace, and it must not call Goexit.
// If it panics, that is logged with slog, and it is not called again.
func Watch(fn func(Event)) (stop func()) { return watchers.Add(contained(fn)) }

// contained keeps a watcher's panic from tearing what the tracker was in the middle of.
func contained(fn func(Event)) func(Event) {
	var isBroken atomic.Bool
	return func(e Event) {
		if isBroken.Load() {
			return
		}
		defer func() {
			if p := recover(); p != nil && !isBroken.Swap(true) {
				slog.Error("tidy: a watcher panicked, and will hear no more events", "panic", p, "stack", string(debug.Stack()))
			}
		}()
		fn(e)
	}
}

func (n *node) watcher() func(Event) {
	if n.rare == nil {
		return nil
	}
	return n.rare.watch
}

func broadcast(e Event) {
	for fn := range watchers.All() {
		fn(e)
	}
}

func (n *node) emit(kind EventKind, r *record) {
	if r.trace != nil {
		n.send(Event{Kind: kind, Trace: r.trace})
	}
}

func (n *node) send(e Event) {
	for a := n; a != nil && a.watched; a = a.parent {
		if fn := a.watcher(); fn != nil {
			fn(e)
		}
	}
	broadcast(e)
}

// announce sends the Opened event of a watched scope.
func (n *node) announce() {
	t := &Trace{Stack: callers()}
	n.lock()
	defer n.unlock()
	t.Scope = n.path()
	n.extra().opened, n.extra().trace = time.Now(), t
	n.send(Event{Kind: Opened, Trace: t})
}

// announceClosed sends the Closed event of a watched scope, under n's lock.
func (n *node) announceClosed() {
	if x := n.rare; x != nil && x.trace != nil {
		n.send(Event{Kind: Closed, Trace: x.trace, Named: n.name != "", Elapsed: time.Since(x.opened)})
	}
}

// Misuse returns err. If that is the error of a disposed checked buffer, which
// somebody has just tried to use, it tells the watchers of the buffer's scope.
func Misuse(err error) error {
	if err == nil {
		return nil
	}
	if why, ok := errors.AsType[*disposal](err); ok && why.trace != nil {
		n := why.trace.node
		n.lock()
		defer n.unlock()
		n.send(Event{Kind: Misused, Trace: why.trace, Err: err})
	}
	return err
}

// Watched reports whether the buffers of s get a Trace.
func (s *Scope) Watched() bool {
	n := s.frame().ensure()
	return n.watched || n.checked || !watchers.Empty()
}

// Op names the graph operation that s runs from now until done is called.
func (s *Scope) Op(name string) (done func()) {
	n := s.lockOpen("Op")
	if n == nil {
		return func() {}
	}
	n.extra().op = name
	n.unlock()
	start := time.Now()
	return func() {
		n.lock()
		defer n.unlock()
		n.rare.op = ""
		n.send(Event{Kind: OpDone, Op: name, Elapsed: time.Since(start)})
	}
}
