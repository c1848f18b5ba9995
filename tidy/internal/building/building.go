// Package building has the locks under which Gorgonia's builder is used, since that races on its shared constants even between graphs.
package building

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/petermattis/goid"
)

// Lock is a mutex under which the user's code runs. It gives an error where that code would wait for itself.
type Lock struct {
	mu     sync.Mutex
	holder atomic.Int64 // the goroutine's id, or 0
}

// ErrReentered is the error of a goroutine that holds a Lock and asks for it again.
var ErrReentered = errors.New("a Build or an initialiser cannot itself run or plan a model, or read a weight that has no value yet")

// Do calls fn under the lock.
func (l *Lock) Do(fn func() error) error {
	if l.IsHeldHere() {
		return ErrReentered
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holder.Store(goid.Get())
	defer l.holder.Store(0)
	return fn()
}

// IsHeldHere reports whether the calling goroutine holds the lock.
func (l *Lock) IsHeldHere() bool { return l.holder.Load() == goid.Get() }

// Without calls fn with the lock released, if the calling goroutine holds it, and takes it again afterwards.
func (l *Lock) Without(fn func() error) error {
	if !l.IsHeldHere() {
		return fn()
	}
	l.holder.Store(0)
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		l.holder.Store(goid.Get())
	}()
	return fn()
}

// Builds is held from the start of a model's Build until its graph is in the cache, so that no two run at once.
var Builds Lock

// Graphs is held while Gorgonia's builder is in use: while a graph is built, surveyed or lowered.
// A run may be lowered again while it holds its weights, so the holder of Graphs must not wait for those: see [Lock.Without].
var Graphs Lock
