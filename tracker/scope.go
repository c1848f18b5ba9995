package tracker

import (
	"fmt"
	"runtime"
	"sync/atomic"
)

// Config describes a scope to Open.
type Config struct {
	Name    string
	Limit   int64 // counts only if Limited
	Limited bool
	Parent  *Scope // nil means the goroutine's innermost scope
	Checked bool

	// Watch, if set, is given the events of the scope and those below it, on the
	// terms of the function Watch.
	Watch func(Event)
}

// Scope owns buffers. It is what a tidy.Scope is made of, and follows its rules.
// A Scope is opened once and must not be copied.
type Scope struct {
	node         atomic.Pointer[node] // nil until the scope has something to record
	parent, prev *Scope               // in the tree; on the goroutine
	thread       *thread
	later        *later // guarded by the node's lock
	first        bool   // the thread began with this scope
	callback     bool   // it came from Enter
	exited       bool
}

// later is what a scope must do when it closes.
type later struct {
	defers  []func() error
	cleanup runtime.Cleanup
}

// Open makes s the calling goroutine's innermost scope. If s becomes
// unreachable while it is open, its buffers are left to the collector.
func (s *Scope) Open(c *Config) {
	s.open(c, false)
	type orphan struct {
		node *node
		id   int64
	}
	s.later = &later{cleanup: runtime.AddCleanup(s, func(o orphan) {
		o.node.abandon()
		forgetThread(o.id, nil)
	}, orphan{s.ensure(), s.thread.id.Load()})}
}

// Enter is a cheaper Open for a caller that defers Unwind and ends by calling
// Exit. A nil c is the zero Config.
func (s *Scope) Enter(c *Config) { s.open(c, true) }

func (s *Scope) open(c *Config, callback bool) {
	s.callback = callback
	s.thread, s.first = joinThread(callback)
	s.prev = s.thread.innermost()
	s.parent = s.prev
	if c != nil {
		s.configure(c)
	}
	if everChecked.Load() {
		s.thread.trapFaults()
	}
	if !watchers.Empty() || c != nil && c.Watch != nil || s.parent.hasWatcher() {
		s.ensure().announce()
	}
	s.thread.top.Store(s)
}

func (s *Scope) configure(c *Config) {
	if c.Parent != nil {
		s.parent = c.Parent
	}
	n := s.ensure()
	n.name = c.Name
	if c.Limited {
		n.limit, n.limited = c.Limit, true
	}
	if c.Checked {
		n.checked = true
		everChecked.Store(true)
	}
	if c.Watch != nil {
		n.watched = true
		n.extra().watch = c.Watch
	}
}

// ensure returns the scope's node, and makes one if it has none.
func (s *Scope) ensure() *node {
	if n := s.node.Load(); n != nil {
		return n
	}
	var parent *node
	if s.parent != nil {
		if parent = s.parent.ensure(); parent == vacant {
			parent = s.parent.standIn()
		}
	}
	s.node.CompareAndSwap(nil, newNode(parent))
	return s.node.Load()
}

// standIn returns a closed node in the place of a scope that closed without
// one, so that the limits above it still hold for a late worker.
func (s *Scope) standIn() *node {
	for s != nil && s.node.Load() == vacant {
		s = s.parent
	}
	if s == nil {
		return nil
	}
	above := s.ensure()
	if above == vacant {
		return s.standIn()
	}
	n := newNode(above)
	n.closed.Store(true)
	return n
}

// Opened reports whether Open or Enter has been called on s.
func (s *Scope) Opened() bool { return s.thread != nil }

func (s *Scope) isClosed() bool {
	n := s.node.Load()
	return n != nil && n.closed.Load()
}

// lockOpen returns the scope's node, locked. It panics if the scope is not open.
func (s *Scope) lockOpen(method string) *node {
	if !s.Opened() {
		panic("tidy: " + method + " on a scope that did not come from Open, Tidy or Do")
	}
	n := s.ensure()
	n.lock()
	if n.closed.Load() {
		n.unlock()
		panic(fmt.Sprintf("tidy: %s on scope %q, which is closed", method, n.path()))
	}
	return n
}

// Own makes s the owner of those buffers that are unscoped.
func (s *Scope) Own(buffers ...Buffer) {
	n := s.lockOpen("Own")
	defer n.unlock()
	for _, b := range buffers {
		if !b.Live() {
			continue
		}
		from := b.rec.owner.Load()
		if from == nil || !from.unscoped {
			continue
		}
		from.lock()
		if r := b.rec; r.owner.Load() == from && b.Live() {
			from.remove(r)
			r.tighten()
			n.add(r)
		}
		from.unlock()
	}
}

// Defer makes Close call fn, before the functions deferred earlier.
func (s *Scope) Defer(fn func() error) {
	if fn == nil {
		panic("tidy: Defer of a nil function")
	}
	n := s.lockOpen("Defer")
	defer n.unlock()
	if s.later == nil {
		s.later = new(later)
	}
	s.later.defers = append(s.later.defers, fn)
}

// Stats covers s and the scopes below it. It can be read after s has closed.
func (s *Scope) Stats() Stats {
	if n := s.node.Load(); n != nil {
		return n.stats()
	}
	return Stats{}
}

// Since appends to buffers those that s owns and came to own after mark, newest
// first. It also returns the mark of this moment. The first mark is zero.
func (s *Scope) Since(mark int64, buffers []Buffer) ([]Buffer, int64) {
	n := s.lockOpen("Since")
	defer n.unlock()
	for r := n.newest; r != nil && r.serial > mark; r = r.next {
		buffers = append(buffers, Buffer{r, r.gen.Load()})
	}
	return buffers, n.arrivals
}
