package tracker

import (
	"errors"
	"runtime"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/internal/policy"
)

// Idle reports whether closing s has nothing to do with results, so that its
// caller can skip putting them in interfaces.
func (s *Scope) Idle() bool {
	f := s.frame()
	return f.node.Load() == nil && f.thread.top.Load() == f
}

// Exit closes a scope that Enter opened, and spares what the results reach.
func (s *Scope) Exit(results ...any) error {
	f := s.frame()
	t := f.thread
	if f.exited {
		return nil
	}
	f.exited = true
	if t.top.Load() == f && f.node.Load() == nil && f.node.CompareAndSwap(nil, vacant) {
		t.top.Store(f.prev.Load())
		f.afterExit()
		return nil
	}
	return f.exit(results)
}

// exit is Exit for a scope that has a node, or other scopes over it.
func (f *frame) exit(results []any) error {
	defer f.afterExit()
	defer func() { f.node.Load().dismiss() }()
	if f.isClosed() {
		// It was closed early, so no scope opened since is linked to it.
		var since []*frame
		for g := f.thread.innermost(); g != nil && !f.liesOver(g); g = g.below() {
			since = append(since, g)
		}
		return finishAll(since, false, results)
	}
	return f.close(false, results)
}

// afterExit is the last step of Exit, even if a deferred function panics.
func (f *frame) afterExit() {
	if f.callback && f.holds {
		f.thread.inCallback = false
		f.thread.leave()
	}
	f.tellPolicy()
}

// Unwind must be deferred straight after Enter. If Exit was not reached, it
// closes s. A panic that Explain knows then becomes *err; any other goes on.
func (s *Scope) Unwind(err *error) {
	f := s.frame()
	if f.exited {
		return
	}
	var recovered any
	if f.thread.starved || everChecked.Load() { // or else it cannot be ours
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
// nothing if s is closed. From another goroutine it leaves their buffers to the
// collector, and leaves open those scopes below it that came from Enter.
func (s *Scope) Close() error {
	if !s.Opened() {
		return nil
	}
	defer runtime.KeepAlive(s)
	f := s.frame()
	foreign := f.isForeign()
	if !foreign && !f.callback {
		defer f.node.Load().dismiss() // even if a stranger has closed it
	}
	if f.isClosed() {
		return nil
	}
	err := errors.Join(explainUnwinding(), f.close(foreign, nil))
	f.tellPolicy()
	return err
}

func (f *frame) tellPolicy() {
	policy.Current().Closed(f.outermost, f.node.Load() == vacant, totals.atMost())
}

// close finishes the scopes from the goroutine's innermost down to f.
func (f *frame) close(foreign bool, results []any) (err error) {
	above := f.above()
	if len(above) == 0 {
		return f.finish(foreign, results)
	}
	defer func() { err = errors.Join(err, f.finish(foreign, results)) }()
	return finishAll(above, foreign, results)
}

// finishAll finishes the frames in order, even if one panics.
func finishAll(frames []*frame, foreign bool, results []any) (err error) {
	if len(frames) == 0 {
		return nil
	}
	defer func() { err = errors.Join(err, finishAll(frames[1:], foreign, results)) }()
	if foreign && frames[0].callback {
		return nil // its function is running, and will close it
	}
	return frames[0].finish(foreign, results)
}

// finish runs the deferred functions and then, even if one panics, disposes.
func (f *frame) finish(foreign bool, results []any) (err error) {
	if !foreign && f.node.Load() == nil && f.node.CompareAndSwap(nil, vacant) {
		return nil
	}
	n := f.ensure()
	isCloser, isSealed := n.beginClosing(foreign)
	if !isCloser {
		return nil
	}
	defer func() {
		err = errors.Join(err, n.close(foreign, results))
		if !foreign {
			n.dismiss()
		}
		f.thread.innermost()
		if !f.callback {
			f.thread.leave()
		}
	}()
	if isSealed {
		return nil
	}
	return f.runDefers(n)
}

// beginClosing reports whether the caller is the one to close n. A stranger runs the
// deferred functions while n's own goroutine goes on, so it counts as a reader of all above n.
// It seals at once a node that cannot have deferred functions.
func (n *node) beginClosing(foreign bool) (isCloser, isSealed bool) {
	n.lock()
	defer n.unlock()
	if n.closing {
		return false, false
	}
	n.closing = true
	n.sealed = n.rare == nil
	if foreign {
		n.closedByStranger.Store(true)
		n.current().strangers++
		n.announceClosed() // now, since a Close by n's own goroutine will not wait
	}
	return true, n.sealed
}

// close hands what the results reach to the parent, and disposes the rest.
func (n *node) close(foreign bool, results []any) error {
	c := n.beginCull(byClose, foreign, results)
	n.closed.Store(true)
	heir := n.parent
	if heir != nil && heir.closed.Load() {
		heir = nil
	}
	c.sort(func(r *record) { n.hand(r, heir) })
	if foreign {
		n.current().strangers--
	} else {
		n.announceClosed()
	}
	if n.rare == nil {
		return c.end()
	}
	failed := n.rare.failed
	return errors.Join(errors.Join(failed...), c.end())
}

// abandon closes a frame whose Scope is unreachable. Its tensors may not be.
func (f *frame) abandon() {
	n := f.node.Load()
	defer n.dismiss()
	n.lock()
	if n.closing {
		n.unlock()
		return
	}
	n.closing = true
	n.closed.Store(true)
	n.pinNewest()
	n.giveUp(lostDoubt)
	f.thread.hasLost.Store(true)
	f.thread.innermost()
	f.thread.leave()
}
