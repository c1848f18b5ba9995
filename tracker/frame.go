package tracker

import (
	"sync/atomic"

	"github.com/petermattis/goid"
)

// frame is a scope's place on its goroutine's stack. The table of threads keeps
// it reachable while it is open. So a frame that came from Open lies apart from
// its Scope and does not point at it, which lets a lost Scope be noticed.
type frame struct {
	node   atomic.Pointer[node]  // nil until the scope has something to record
	prev   atomic.Pointer[frame] // the one below on the goroutine, which may have closed
	thread *thread

	callback  bool // it came from Enter
	holds     bool // it counts in the thread's holds
	outermost bool // it has no parent
	exited    bool
}

// vacant is the node of every scope that closed before it needed one.
var vacant = func() *node {
	n := newNode(nil)
	n.closing = true
	n.closed.Store(true)
	return n
}()

// push makes f the calling goroutine's innermost scope.
func (f *frame) push(c *Config) {
	f.thread, f.holds = joinThread(f.callback)
	prev := f.thread.innermost()
	if prev != nil {
		f.prev.Store(prev)
	}
	f.outermost = prev == nil
	if c != nil {
		f.configure(c)
	}
	if everChecked.Load() {
		f.thread.trapFaults()
	}
	if !watchers.Empty() || c != nil && c.Watch != nil || f.hasWatcher() || prev.hasWatcher() {
		f.ensure().announce()
	}
	f.thread.top.Store(f)
}

func (f *frame) configure(c *Config) {
	if c.Parent != nil && c.Parent.frame() != f.prev.Load() {
		f.outermost = false
		n := newNode(c.Parent.frame().nodeForChild())
		n.enlist()
		f.node.Store(n)
	}
	n := f.ensure()
	n.name = c.Name
	if c.Limited {
		n.limit = &limit{most: c.Limit, node: n, above: n.limit}
	}
	if c.Checked {
		n.checked = true
		everChecked.Store(true)
	}
	if c.Watch != nil {
		n.watched = true
		n.extra().watch = contained(c.Watch)
	}
}

// ensure returns the frame's node, and makes one if it has none.
func (f *frame) ensure() *node {
	if f.node.Load() == nil {
		f.node.CompareAndSwap(nil, newNode(f.prev.Load().nodeForChild()))
	}
	return f.node.Load()
}

// nodeForChild returns the parent of a node below f. A closed node stands in for a
// scope that closed without one, so that the limits above it hold for a late worker.
func (f *frame) nodeForChild() *node {
	if f == nil {
		return nil
	}
	if n := f.ensure(); n != vacant {
		return n
	}
	above := f.prev.Load().nodeForChild()
	if above == nil {
		return nil
	}
	n := newNode(above)
	n.closed.Store(true)
	return n
}

// isClosed reports whether f's goroutine is done with it. That is so once a stranger has
// begun to close it, or the goroutine's next scope would lie below it, and under its limit.
func (f *frame) isClosed() bool {
	n := f.node.Load()
	return n != nil && (n.closed.Load() || n.closedByStranger.Load())
}

// isForeign reports whether f is of another goroutine than the caller's. The answer
// means nothing once f has closed.
func (f *frame) isForeign() bool { return f.thread.id.Load() != goid.Get() }

// hasWatcher needs no search, since every scope below a watched one has a node.
func (f *frame) hasWatcher() bool {
	if f == nil {
		return false
	}
	n := f.node.Load()
	return n != nil && n.watched
}

// orOpenBelow returns the first open frame from f down, or nil.
func (f *frame) orOpenBelow() *frame {
	for f != nil && f.isClosed() {
		f = f.prev.Load()
	}
	return f
}

// below returns the next open frame under f, or nil.
func (f *frame) below() *frame { return f.prev.Load().orOpenBelow() }

// liesOver reports whether g was on the goroutine before f.
func (f *frame) liesOver(g *frame) bool {
	for f != nil && f != g {
		f = f.prev.Load()
	}
	return f != nil
}

// above returns the open frames that lie over f on its goroutine, innermost first.
func (f *frame) above() (frames []*frame) {
	for g := f.thread.top.Load(); g != f; g = g.prev.Load() {
		if g == nil {
			return nil // f has closed meanwhile, and the thread may be another goroutine's
		}
		if !g.isClosed() {
			frames = append(frames, g)
		}
	}
	return frames
}
