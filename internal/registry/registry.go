// Package registry is a list that changes seldom and is read without a lock.
package registry

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"
)

// List holds values in the order that they were added. The zero value is empty,
// and any goroutine may call any method.
type List[T any] struct {
	mu      sync.Mutex           // held by writers
	entries atomic.Pointer[[]*T] // nil if empty; a stored slice never changes
}

// Add puts v on the list until remove is called. Calling that again does nothing.
func (l *List[T]) Add(v T) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.store(append(slices.Clone(l.load()), &v))
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.store(slices.DeleteFunc(slices.Clone(l.load()), func(p *T) bool { return p == &v }))
	}
}

// Empty reports whether the list has no values.
func (l *List[T]) Empty() bool { return l.entries.Load() == nil }

// All yields the values that are on the list when the loop starts, oldest first.
func (l *List[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, v := range l.load() {
			if !yield(*v) {
				return
			}
		}
	}
}

func (l *List[T]) load() []*T {
	if entries := l.entries.Load(); entries != nil {
		return *entries
	}
	return nil
}

func (l *List[T]) store(entries []*T) {
	if len(entries) == 0 {
		l.entries.Store(nil)
	} else {
		l.entries.Store(&entries)
	}
}
