package tracker

import (
	"fmt"
	"runtime"
	"weak"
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
	entered frame  // if it came from Enter
	opened  *later // if it came from Open
}

func (s *Scope) frame() *frame {
	if s.opened != nil {
		return s.opened.frame
	}
	return &s.entered
}

// Open makes s the calling goroutine's innermost scope. If s becomes
// unreachable while it is open, its buffers are left to the collector.
func (s *Scope) Open(c *Config) {
	thisThread().prune()
	f := new(frame)
	f.push(c)
	s.opened = &later{frame: f}
	n := f.ensure()
	n.lock()
	n.extra().weakLater = weak.Make(s.opened)
	s.opened.cleanup = runtime.AddCleanup(s, (*frame).abandon, f)
	n.unlock()
}

// Enter is a cheaper Open for a caller that defers Unwind and ends by calling
// Exit. A nil c is the zero Config.
func (s *Scope) Enter(c *Config) {
	s.entered.callback = true
	s.entered.push(c)
}

// Opened reports whether Open or Enter has been called on s.
func (s *Scope) Opened() bool { return s.frame().thread != nil }

// lockOpen returns the scope's node, locked. If another goroutine has closed the scope,
// which its own could not have known, it returns nil. It panics if the scope is not
// open for any other reason.
func (s *Scope) lockOpen(method string) *node {
	if !s.Opened() {
		panic("tidy: " + method + " on a scope that did not come from Open, Tidy or Do")
	}
	n := s.frame().ensure()
	n.lock()
	runtime.KeepAlive(s)
	if !n.closed.Load() {
		return n
	}
	defer n.unlock()
	if n.closedByStranger.Load() {
		return nil
	}
	panic(fmt.Sprintf("tidy: %s on scope %q, which is closed", method, n.path()))
}

// Own makes s the owner of those buffers that are unscoped.
func (s *Scope) Own(buffers ...Buffer) {
	n := s.lockOpen("Own")
	if n == nil {
		return
	}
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

// Stats covers s and the scopes below it. It can be read after s has closed.
func (s *Scope) Stats() Stats {
	if n := s.frame().node.Load(); n != nil {
		return n.stats()
	}
	return Stats{}
}

// Since appends to buffers those that s owns and came to own after mark, newest
// first. It also returns the mark of this moment. The first mark is zero.
func (s *Scope) Since(mark int64, buffers []Buffer) ([]Buffer, int64) {
	n := s.lockOpen("Since")
	if n == nil {
		return buffers, mark
	}
	defer n.unlock()
	for r := n.newest; r != nil && r.serial > mark; r = r.next {
		buffers = append(buffers, Buffer{r, r.gen.Load()})
	}
	return buffers, n.arrivals
}
