package tidy

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// Errors to test for with errors.Is.
var (
	// ErrDisposed is wrapped by every report of a use after dispose.
	ErrDisposed = tracker.ErrDisposed
	// ErrOutOfMemory is wrapped when a Limit or a full device refuses an allocation.
	ErrOutOfMemory = tracker.ErrOutOfMemory
)

// New is tensor.New, tracked. Its memory is zeroed and belongs to the innermost
// scope; a backing slice stays the caller's. Tensors of strings or pointers are
// made as stock makes them, and are not tracked.
//
// Like tensor.New it panics on bad options. It also panics on a refused
// allocation, which [Tidy] and [Do] turn back into an error.
func New(opts ...tensor.ConsOpt) *tensor.Dense { return engine.New(opts) }

// Track makes the results computed from the tensors that v reaches tracked, and
// returns v. Their own memory stays the caller's. It writes to each tensor the
// first time, so call it before sharing them between goroutines.
//
// It leaves alone sparse tensors, tensors of strings or pointers, and tensors
// with an engine that is not Gorgonia's.
func Track[T any](v T) T {
	tracker.Each(v, func(d *tensor.Dense) { engine.Track(d) })
	return v
}

// Keep takes the buffers that v reaches out of every scope, and returns v. They
// last until [Dispose], or until they are unreachable. It reads all of v, so hold any
// lock that guards a part of it.
func Keep[T any](v T) T {
	tracker.Keep(v)
	return v
}

// Disposed reports whether t's buffer has been disposed. For a view it can tell
// only until that memory is in use again, which in a [Checked] scope is never.
func Disposed(t tensor.Tensor) bool { return engine.Err(t) != nil }
