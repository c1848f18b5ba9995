package tracker

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// EventKind says what an Event reports.
type EventKind uint8

// The kinds of Event. The first four concern a buffer.
const (
	Allocated  EventKind = iota
	Kept                 // it left its scope by Keep
	Disposed             // it was freed at once
	Collected            // it was found unreachable
	Closed               // a scope closed
	OpDone               // a graph operation ended
	Collection           // Collect ran
)

// Event is something that happened to a buffer or a scope.
type Event struct {
	Kind    EventKind
	Trace   *Trace        // of the buffer
	Scope   string        // for Closed, the scope's path
	Named   bool          // for Closed, whether the path ends in the scope's own name
	Op      string        // for OpDone
	Elapsed time.Duration // for Closed, OpDone and Collection
}

var (
	watchers     atomic.Pointer[[]*func(Event)] // nil if there are none
	watchersEdit sync.Mutex
)

// Watch calls fn for every event in the process until stop is called. It does
// not hear of buffers that were allocated while nobody watched. fn is called
// from many goroutines, with locks held: of this package it may use only Bytes,
// HostUsage and the methods of Trace.
func Watch(fn func(Event)) (stop func()) {
	edit := func(change func([]*func(Event)) []*func(Event)) {
		watchersEdit.Lock()
		defer watchersEdit.Unlock()
		var list []*func(Event)
		if old := watchers.Load(); old != nil {
			list = slices.Clone(*old)
		}
		if list = change(list); len(list) == 0 {
			watchers.Store(nil)
		} else {
			watchers.Store(&list)
		}
	}
	edit(func(list []*func(Event)) []*func(Event) { return append(list, &fn) })
	return func() {
		edit(func(list []*func(Event)) []*func(Event) {
			return slices.DeleteFunc(list, func(p *func(Event)) bool { return p == &fn })
		})
	}
}

func broadcast(e Event) {
	if list := watchers.Load(); list != nil {
		for _, fn := range *list {
			(*fn)(e)
		}
	}
}

func (n *node) emit(kind EventKind, r *record) {
	if r.trace != nil {
		n.send(Event{Kind: kind, Trace: r.trace})
	}
}

func (n *node) send(e Event) {
	for a := n; a != nil && a.watched; a = a.parent {
		if a.rare != nil && a.rare.watch != nil {
			a.rare.watch(e)
		}
	}
	broadcast(e)
}

// Watched reports whether the buffers of s get a Trace.
func (s *Scope) Watched() bool {
	for ; s != nil; s = s.parent {
		if n := s.node.Load(); n != nil {
			return n.watched || n.checked || watchers.Load() != nil
		}
	}
	return checkAll || watchers.Load() != nil
}

// Op names the graph operation that s runs from now until done is called.
func (s *Scope) Op(name string) (done func()) {
	n := s.lockOpen("Op")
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

// ScopeInfo describes an open scope and the open scopes below it.
type ScopeInfo struct {
	Name      string
	Goroutine int64
	Limit     int64 // negative if none
	Stats     Stats
	Below     []*ScopeInfo
}

// OpenScopes returns the outermost open scopes of the process, by goroutine.
func OpenScopes() (roots []*ScopeInfo) {
	var scopes []*Scope
	infos := map[*Scope]*ScopeInfo{}
	for i := range buckets {
		b := &buckets[i]
		b.mu.Lock()
		for _, e := range b.entries {
			for s := e.thread().innermost(); s != nil; s = s.prev {
				scopes = append(scopes, s)
				infos[s] = &ScopeInfo{Goroutine: e.id, Limit: -1}
			}
		}
		b.mu.Unlock()
	}
	slices.SortStableFunc(scopes, func(a, b *Scope) int { return cmp.Compare(infos[a].Goroutine, infos[b].Goroutine) })
	for _, s := range scopes {
		info := infos[s]
		if n := s.node.Load(); n != nil {
			info.Name, info.Limit, info.Stats = n.name, n.limit, n.stats()
		}
		if above := infos[s.parent]; above != nil {
			above.Below = append(above.Below, info)
		} else {
			roots = append(roots, info)
		}
	}
	return roots
}
