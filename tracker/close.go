package tracker

import (
	"errors"
	"slices"
	"time"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/internal/policy"
)

// vacant is the node of every scope that closed before it needed one.
var vacant = func() *node {
	n := newNode(nil)
	n.closing.Store(true)
	n.closed.Store(true)
	return n
}()

// Idle reports whether closing s has nothing to do with results, so that its
// caller can skip putting them in interfaces.
func (s *Scope) Idle() bool { return s.node.Load() == nil && s.thread.top.Load() == s }

// Exit closes a scope that Enter opened, and spares what the results reach.
func (s *Scope) Exit(results ...any) error {
	t := s.thread
	s.exited = true
	defer func() {
		if t.top.Load() == s || s.first {
			t.top.Store(s.prev)
		}
		if s.first {
			t.leave()
			idleThreads.Put(t)
		}
		s.tellPolicy()
	}()
	if t.top.Load() == s && s.node.CompareAndSwap(nil, vacant) {
		return nil
	}
	var err error
	if s.first && s.isClosed() {
		// It was closed early, so no scope opened since is linked to it.
		for top := t.innermost(); top != nil; top = t.innermost() {
			err = errors.Join(err, top.finish(results))
		}
	}
	return errors.Join(err, s.closeStack(results))
}

// Unwind must be deferred straight after Enter. If Exit was not reached, it
// closes s. A panic that Explain knows then becomes *err; any other goes on.
func (s *Scope) Unwind(err *error) {
	if s.exited {
		return
	}
	var recovered any
	if s.thread.starved || everChecked.Load() { // or else it cannot be ours
		recovered = recover()
	}
	if *err = Explain(recovered); *err == nil && recovered != nil {
		defer panic(recovered)
	}
	closeErr := s.Exit()
	if *err != nil {
		*err = errors.Join(*err, closeErr)
	} else if closeErr != nil {
		logs.Get().Error("tidy: a scope failed to close while its goroutine unwound", "error", closeErr)
	}
}

// Close closes s, after the scopes that its goroutine opened below it. It does
// nothing if s is closed.
func (s *Scope) Close() error {
	if !s.Opened() || s.isClosed() {
		return nil
	}
	err := errors.Join(explainUnwinding(), s.closeStack(nil))
	s.tellPolicy()
	return err
}

func (s *Scope) tellPolicy() {
	policy.Current().Closed(s.parent == nil, s.node.Load() == vacant, totals.atMost())
}

// closeStack finishes the scopes from the goroutine's innermost up to s.
func (s *Scope) closeStack(results []any) (err error) {
	defer func() { err = errors.Join(err, s.finish(results)) }()
	top := s.thread.innermost()
	if top == s {
		return nil
	}
	for above := top; above != nil; above = above.prev {
		if above.prev == s {
			return above.closeStack(results)
		}
	}
	return nil
}

// finish runs the deferred functions and then, even if one panics, disposes.
func (s *Scope) finish(results []any) (err error) {
	if s.node.CompareAndSwap(nil, vacant) {
		return nil
	}
	n := s.node.Load()
	if !n.closing.CompareAndSwap(false, true) {
		return nil
	}
	defer func() {
		err = errors.Join(err, n.close(results))
		if !s.callback {
			s.later.cleanup.Stop()
			if s.first {
				s.thread.leave()
			}
		}
	}()
	return s.runDefers(n)
}

func (s *Scope) runDefers(n *node) (err error) {
	var fn func() error
	n.lock()
	if l := s.later; l != nil && len(l.defers) > 0 {
		last := len(l.defers) - 1
		fn = l.defers[last]
		l.defers = slices.Delete(l.defers, last, last+1)
	}
	n.unlock()
	if fn == nil {
		return nil
	}
	defer func() { err = errors.Join(err, s.runDefers(n)) }()
	return fn()
}

// close hands what the results reach to the parent, and disposes the rest.
func (n *node) close(results []any) error {
	w := n.spare(results)
	n.closed.Store(true)
	heir := n.parent
	if heir != nil && heir.closed.Load() {
		heir = nil
	}
	dead := n.cull(w, byClose, func(r *record) { n.hand(r, heir) })
	var failed []error
	if x := n.rare; x != nil {
		failed = x.failed
		if x.trace != nil {
			n.send(Event{Kind: Closed, Trace: x.trace, Named: n.name != "", Elapsed: time.Since(x.opened)})
		}
	}
	n.unlock()
	return errors.Join(errors.Join(failed...), release(dead, n, byClose))
}

// Sweep disposes the buffers that s owns, except those that keep reaches.
func (s *Scope) Sweep(keep ...any) {
	n := s.lockOpen("Sweep")
	n.unlock()
	dead := n.cull(n.spare(keep), bySweep, nil)
	n.unlock()
	n.report(release(dead, n, bySweep))
}

// spare finds what values reach, and returns with n locked. It returns nil if
// there was nothing to look for.
func (n *node) spare(values []any) *walker {
	n.lock()
	if n.newest == nil || !slices.ContainsFunc(values, func(v any) bool { return v != nil }) {
		return nil
	}
	n.unlock()
	w := walk(values...)
	n.lock()
	return w
}

// cull retires n's buffers and returns them as a chain for release. Those that
// w found are passed to survive instead, and those in doubt to the collector.
func (n *node) cull(w *walker, c cause, survive func(*record)) (dead *record) {
	blind := false
	if w != nil {
		blind = w.opaqueRoot
		for _, r := range w.found {
			if r.owner.Load() == n {
				r.spared = true
			}
		}
		w.done()
	}
	// The chain ends up oldest first, so the pool hands out the newest next.
	for next := n.newest; next != nil; {
		r := next
		next = r.next
		spared := r.spared
		r.spared = false
		switch {
		case blind, !spared && r.empty == nil && r.block == nil:
			n.hand(r, nil)
		case !spared:
			n.retire(r, c)
			r.next, dead = dead, r
		case survive != nil:
			survive(r)
		}
	}
	return dead
}

// abandon closes a node whose Scope is unreachable. Its tensors may not be.
func (n *node) abandon() {
	n.closing.Store(true)
	n.lock()
	defer n.unlock()
	n.closed.Store(true)
	n.giveUp()
}

func (n *node) giveUp() {
	for n.newest != nil {
		n.hand(n.newest, nil)
	}
}

// Keep takes the buffers that v reaches out of every scope. If v is a function
// or a channel, that could be any of them, so it takes all that the calling
// goroutine's scopes own.
func Keep(v any) {
	w := walk(v)
	defer w.done()
	for _, r := range w.found {
		Buffer{r, r.gen.Load()}.Keep()
	}
	if !w.opaqueRoot {
		return
	}
	for s := thisThread().innermost(); s != nil; s = s.prev {
		if n := s.node.Load(); n != nil {
			n.lock()
			n.giveUp()
			n.unlock()
		}
	}
}
