package tidy

import "github.com/tensortidy/tensortidy/tracker"

// Scope owns the buffers that its goroutine allocates while it is the innermost
// open scope. Other goroutines inherit nothing, but can open a scope below it with
// [Parent].
//
// Its methods are safe from any goroutine. Memory that another goroutine may be using
// is never recycled: a Close or Sweep from another goroutine, or while a [Parent] worker
// is open, leaves the buffers to the collector.
//
// Sweep, Own and Defer panic once the scope's own goroutine has closed it. If another
// did, Sweep and Own do nothing, and Defer calls its function at once.
// A Scope must not be copied.
type Scope struct{ core tracker.Scope }

// Open starts a scope that lasts until Close. It panics on an invalid option.
// If the scope becomes unreachable first, it ends, and its buffers go to the collector.
// Its deferred functions then run only if a scope around it is closed.
func Open(opts ...Option) *Scope {
	c, err := configure(opts)
	if err != nil {
		panic(err)
	}
	s := new(Scope)
	s.core.Open(&c)
	return s
}

// Close first closes the scopes that s's goroutine opened below it. It then runs
// the deferred functions and disposes what s owns. It reports their errors and
// any failed free on a device. Calling it again does nothing.
//
// From another goroutine, it leaves a [Tidy] or [Do] that is running below s to close itself.
func (s *Scope) Close() error { return s.core.Close() }

// Sweep disposes every buffer that s owns, except those that keep reaches.
// A loop calls it once a step to carry state forward in constant memory.
func (s *Scope) Sweep(keep ...any) { s.core.Sweep(keep...) }

// Own gives s those of the tensors that are unscoped, such as a batch from a
// prefetching goroutine. It takes what [Dispose] takes. They count towards a
// [Limit] from then on, but are never refused.
func (s *Scope) Own(vs ...any) { s.core.Own(buffersOf(vs)...) }

// Defer has fn called when s closes, last in first out, before anything is disposed.
func (s *Scope) Defer(fn func() error) { s.core.Defer(fn) }

// Stats covers s and the scopes below it, and can still be read after Close.
// UnscopedBytes and CachedBytes are zero.
func (s *Scope) Stats() Stats { return Stats(s.core.Stats()) }
