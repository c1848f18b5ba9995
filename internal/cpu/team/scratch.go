package team

import "sync"

// Scratch is one worker's temporary memory. The tracker does not count it, so no limit can refuse it.
// A nil *Scratch has no bytes.
type Scratch struct{ bytes []byte }

var scratches = sync.Pool{New: func() any { return new(Scratch) }}

// scratchUnit is what a Scratch's size is rounded up to, so that it seldom grows. Go aligns objects of this size to a page.
const scratchUnit = 64 << 10

// Borrow takes a Scratch of at least size bytes from a pool. Its contents are arbitrary.
func Borrow(size int) *Scratch {
	if size == 0 {
		return nil
	}
	s := scratches.Get().(*Scratch)
	if len(s.bytes) < size {
		s.bytes = make([]byte, (size+scratchUnit-1)/scratchUnit*scratchUnit)
	}
	return s
}

// Bytes returns the first size bytes of s.
func (s *Scratch) Bytes(size int) []byte {
	if s == nil {
		return nil
	}
	return s.bytes[:size]
}

// Release returns s to the pool.
func (s *Scratch) Release() {
	if s != nil {
		scratches.Put(s)
	}
}
