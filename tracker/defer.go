package tracker

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/tensortidy/tensortidy/internal/logs"
)

// later is what a scope must do when it closes. A deferred function may hold its own
// Scope, so the node of one that came from Open points here only weakly.
type later struct {
	defers []func() error // guarded by the node's lock

	// A scope that has deferred functions is not lost while one below it on the goroutine,
	// whose close would run them, is reachable. These link that one to it.
	inner atomic.Pointer[later]
	scope atomic.Pointer[Scope]

	// These are set if the scope came from Open.
	frame   *frame
	cleanup runtime.Cleanup
}

// later returns f's, under the lock of its node n. It returns nil if f's Scope is lost.
func (f *frame) later(n *node) *later {
	x := n.extra()
	if !f.callback {
		return x.weakLater.Value()
	}
	if x.later == nil {
		x.later = new(later)
	}
	return x.later
}

// Defer makes Close call fn, before the functions deferred earlier. If another
// goroutine has closed s, it calls fn at once.
func (s *Scope) Defer(fn func() error) {
	if fn == nil {
		panic("tidy: Defer of a nil function")
	}
	f := s.frame()
	n := s.lockOpen("Defer")
	switch {
	case n == nil:
	case !n.sealed:
		l := f.later(n)
		l.defers = append(l.defers, fn)
		n.unlock()
		s.keepForOuter()
		return
	case n.closedByStranger.Load():
		n.unlock()
	default:
		defer n.unlock()
		panic(fmt.Sprintf("tidy: Defer on scope %q, which is closed", n.path()))
	}
	if err := fn(); err != nil {
		logs.Get().Error("tidy: a function failed that was deferred after its scope closed", "error", err)
	}
}

// keepForOuter makes s reachable from the scopes below it on its goroutine.
func (s *Scope) keepForOuter() {
	if s.opened == nil {
		return
	}
	inner := s.opened
	for f := inner.frame.below(); f != nil; f = f.below() {
		n := f.ensure()
		n.lock()
		var outer *later
		if !n.sealed && !n.closed.Load() {
			outer = f.later(n)
		}
		n.unlock()
		if outer == nil {
			continue
		}
		s.opened.scope.Store(s)
		if outer.inner.Swap(inner) == inner || f.callback {
			return
		}
		inner = outer
	}
}

// nextDeferred takes the latest deferred function. Once there is none, n takes no more.
func (f *frame) nextDeferred(n *node) func() error {
	n.lock()
	defer n.unlock()
	var l *later
	if n.rare != nil && (!f.callback || n.rare.later != nil) {
		l = f.later(n)
	}
	if l != nil && len(l.defers) > 0 {
		last := len(l.defers) - 1
		fn := l.defers[last]
		l.defers = slices.Delete(l.defers, last, last+1)
		return fn
	}
	n.sealed = true
	if l != nil {
		l.inner.Store(nil)
		l.scope.Store(nil)
		if !n.isWorker || !n.closedByStranger.Load() {
			l.cleanup.Stop()
		}
	}
	return nil
}

// runDefers runs them all, even if one panics. A panic that Explain knows becomes an error.
func (f *frame) runDefers(n *node) (err error) {
	fn := f.nextDeferred(n)
	if fn == nil {
		return nil
	}
	defer func() { err = errors.Join(err, f.runDefers(n)) }()
	defer func() {
		if recovered := recover(); recovered != nil {
			if err = Explain(recovered); err == nil {
				panic(recovered)
			}
		}
	}()
	return fn()
}
