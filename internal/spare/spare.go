// Package spare keeps one idle object for reuse. It is for scratch memory that a loop needs once in each turn.
// A sync.Pool would lose that whenever a turn makes enough garbage for two collections.
package spare

import (
	"runtime"
	"sync"
	"time"
)

// maxIdle is how long an object may go unused before a collection drops it.
const maxIdle = time.Second

// Slot holds at most one idle T. The zero Slot is empty, and is safe across goroutines.
type Slot[T any] struct {
	mu         sync.Mutex
	idle       *T
	since      time.Time
	isWatching bool // expire will be called after the next collection
}

// Take returns the idle object, or a new one if there is none.
func (s *Slot[T]) Take() *T {
	s.mu.Lock()
	defer s.mu.Unlock()
	x := s.idle
	s.idle = nil
	if x == nil {
		return new(T)
	}
	return x
}

// Put makes x the idle object.
func (s *Slot[T]) Put(x *T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle, s.since = x, time.Now()
	if !s.isWatching {
		s.watch()
	}
}

func (s *Slot[T]) watch() {
	s.isWatching = true
	runtime.AddCleanup(new(*byte), (*Slot[T]).expire, s) // it holds a pointer, so Go does not batch it with live objects
}

func (s *Slot[T]) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle != nil && time.Since(s.since) < maxIdle {
		s.watch()
		return
	}
	s.idle, s.isWatching = nil, false
}
