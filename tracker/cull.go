package tracker

import (
	"runtime"
	"slices"
)

// cull decides the fate of a node's buffers, at a close or a sweep.
type cull struct {
	node  *node
	cause cause
	doubt *doubt // if set, nothing is disposed
	cost  bool   // the doubt left a buffer to the collector
	dead  *record
}

// beginCull marks what the values reach, and returns with n locked.
func (n *node) beginCull(cause cause, foreign bool, values []any) cull {
	c := cull{node: n, cause: cause}
	n.lock()
	if n.newest != nil && slices.ContainsFunc(values, func(v any) bool { return v != nil }) {
		n.unlock()
		w := walk(true, values...)
		n.lock()
		for _, r := range w.found {
			if r.owner.Load() == n {
				r.spared = true
			}
		}
		c.doubt = w.doubt()
		w.done()
	}
	switch {
	case n.newest == nil:
	case foreign:
		n.pinNewest()
		c.doubt = strangerDoubt(cause)
	case n.current().workers > 0:
		c.doubt = workerDoubt(cause)
	case n.current().strangers > 0:
		c.doubt = overtakenDoubt()
	}
	return c
}

// sort retires the node's buffers. Those that are marked are passed to survive
// instead, and those in doubt go to the collector.
func (c *cull) sort(survive func(*record)) {
	n := c.node
	// The chain ends up oldest first, so the pool hands out the newest next.
	for next := n.newest; next != nil; {
		r := next
		next = r.next
		spared := r.spared
		r.spared = false
		switch {
		case spared:
			survive(r)
		case r.isHeaderless():
			n.hand(r, nil)
		case c.doubt != nil:
			n.leaveInDoubt(r, c.doubt)
			c.cost = true
		default:
			n.retire(r, c.cause)
			r.next, c.dead = c.dead, r
		}
	}
}

// end unlocks the node, and gives up the memory of what was retired.
func (c *cull) end() error {
	c.node.unlock()
	if c.cost {
		c.doubt.hint()
	}
	return release(c.dead, c.node, c.cause)
}

// Sweep disposes the buffers that s owns, except those that keep reaches. From
// another goroutine it leaves them to the collector.
func (s *Scope) Sweep(keep ...any) {
	n := s.lockOpen("Sweep")
	if n == nil {
		return
	}
	n.unlock()
	c := n.beginCull(bySweep, s.frame().isForeign(), keep)
	c.sort(func(*record) {})
	n.report(c.end())
	runtime.KeepAlive(s)
}

// giveUp leaves all of n's buffers to the collector, and unlocks n.
func (n *node) giveUp(d *doubt) {
	hadAny := n.newest != nil
	for n.newest != nil {
		n.leaveInDoubt(n.newest, d)
	}
	n.unlock()
	if hadAny {
		d.hint()
	}
}

// giveUpWithAncestors is giveUp for n and those above it, which are other goroutines'.
func (n *node) giveUpWithAncestors(d *doubt) {
	for n != nil {
		n.lock()
		parent := n.parent
		n.pinNewest()
		n.giveUp(d)
		n = parent
	}
}

// Keep takes the buffers that v reaches out of every scope. If v reaches a function
// or a channel, that could be any of them, so it takes all that the calling
// goroutine's scopes own, and those above them if it is a worker.
func Keep(v any) {
	w := walk(false, v)
	defer w.done()
	for _, r := range w.found {
		Buffer{r, r.gen.Load()}.Keep()
	}
	d := w.doubt()
	if d == nil {
		return
	}
	for f := thisThread().innermost(); f != nil; f = f.below() {
		n := f.node.Load()
		if n == nil {
			continue
		}
		n.lock()
		n.giveUp(d)
		if n.wasWorker {
			n.parent.giveUpWithAncestors(d)
		}
	}
}
