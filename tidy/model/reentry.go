package model

import (
	"errors"
	"sync"

	"github.com/petermattis/goid"

	"github.com/tensortidy/tensortidy/tidy/internal/building"
)

// A model calls the user's code under its locks: a Build, an initialiser, an operation or a solver.
// If that code uses the model in a way that would wait for those locks, it gets an error and not a deadlock.

var errInCallback = errors.New("an operation or a solver cannot use the model that is calling it")

// callbacks records the goroutines that may be in a user's operation or solver, with a lock of the weights held.
type callbacks struct {
	holdsMu sync.Map // by goroutine id: true if it holds mu, and false if it holds only writing
}

// enter records the calling goroutine, until it calls leave.
func (c *callbacks) enter(holdsMu bool) { c.holdsMu.Store(goid.Get(), holdsMu) }

func (c *callbacks) leave() { c.holdsMu.Delete(goid.Get()) }

// here reports whether the calling goroutine is recorded, and whether it then holds mu.
func (c *callbacks) here() (isInside, holdsMu bool) {
	v, isInside := c.holdsMu.Load(goid.Get())
	return isInside, v == true
}

// use runs the body of a method of the Weights, and names the method in its error.
// A Build may call one, so the body runs without Gorgonia's builder, which is the last lock in the order.
func (w *store) use(method string, body func() error) error {
	if isInside, _ := w.callbacks.here(); isInside {
		return failure(method, errInCallback)
	}
	return failure(method, building.Graphs.Without(body))
}

// checkMayRun returns an error if the calling goroutine is in code that may use no Func and no Trainer of the weights.
func (w *store) checkMayRun() error {
	if isInside, _ := w.callbacks.here(); isInside {
		return errInCallback
	}
	if building.Builds.IsHeldHere() || building.Graphs.IsHeldHere() || w.initialising.IsHeldHere() {
		return building.ErrReentered
	}
	return nil
}
