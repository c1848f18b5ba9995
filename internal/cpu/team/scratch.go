package team

import (
	"slices"
	"sync"
	"weak"
)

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
		made.add(s.bytes)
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

// ScratchBytes returns how much of the workers' memory the collector has not yet freed, whether it is in use, idle or outgrown.
func ScratchBytes() (total int64) {
	made.Lock()
	defer made.Unlock()
	made.prune()
	for _, b := range made.blocks {
		total += b.size
	}
	return total
}

// made lists the memory that Borrow has allocated.
var made blockList

type blockList struct {
	sync.Mutex
	blocks []block
}

type block struct {
	first weak.Pointer[byte]
	size  int64
}

func (l *blockList) add(bytes []byte) {
	l.Lock()
	defer l.Unlock()
	l.prune()
	l.blocks = append(l.blocks, block{weak.Make(&bytes[0]), int64(len(bytes))})
}

// prune drops the blocks that have been collected.
func (l *blockList) prune() {
	l.blocks = slices.DeleteFunc(l.blocks, func(b block) bool { return b.first.Value() == nil })
}
