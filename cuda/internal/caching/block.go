package caching

import (
	"cmp"
	"slices"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/tracker"
)

// The sizes are those of PyTorch's allocator.
const (
	granule       = 512
	smallRequest  = 1 << 20 // at most this is small
	smallSegment  = 2 << 20
	mediumRequest = 10 << 20 // below this is medium
	mediumSegment = 20 << 20
)

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func segmentSize(size int64) int64 {
	switch {
	case size <= smallRequest:
		return smallSegment
	case size < mediumRequest:
		return mediumSegment
	}
	return roundUp(size, smallSegment)
}

// Block is a part of a segment, which is one allocation of the driver's.
type Block struct {
	Pointer driver.Pointer
	Buffer  tracker.Buffer // for Live; the holder sets it

	from       *Allocator
	size       int64
	list       *freeList
	prev, next *Block // its neighbours in the segment
	state      state
	streams    []driver.Stream // others than the allocator's that have used it
	events     []driver.Event  // that it is waiting for
}

type state uint8

const (
	idle state = iota
	live
	waiting // freed, but another stream may still be using it
	unknown // the same, and there is no event to tell when that ends
)

// freeList holds idle blocks in order of size, and then of address.
type freeList struct {
	blocks    []*Block
	leastRest int64 // a block is split only if it leaves this much
}

func (l *freeList) search(size int64, p driver.Pointer) int {
	i, _ := slices.BinarySearchFunc(l.blocks, size, func(b *Block, size int64) int {
		return cmp.Or(cmp.Compare(b.size, size), cmp.Compare(b.Pointer, p))
	})
	return i
}

func (l *freeList) insert(b *Block) {
	l.blocks = slices.Insert(l.blocks, l.search(b.size, b.Pointer), b)
}

func (l *freeList) remove(b *Block) {
	i := l.search(b.size, b.Pointer)
	l.blocks = slices.Delete(l.blocks, i, i+1)
}

// take removes the smallest block that holds size bytes, or returns nil.
func (l *freeList) take(size int64) *Block {
	i := l.search(size, 0)
	if i == len(l.blocks) {
		return nil
	}
	b := l.blocks[i]
	l.blocks = slices.Delete(l.blocks, i, i+1)
	return b
}

// split returns the first size bytes of b, which is in no list, and lists the rest.
func (b *Block) split(size int64) *Block {
	if b.size-size < b.list.leastRest {
		return b
	}
	front := &Block{Pointer: b.Pointer, from: b.from, size: size, list: b.list, prev: b.prev, next: b}
	if b.prev != nil {
		b.prev.next = front
	}
	b.Pointer, b.size, b.prev = b.Pointer+driver.Pointer(size), b.size-size, front
	b.list.insert(b)
	return front
}

// rest makes b idle, and merges it with its idle neighbours.
func (b *Block) rest() {
	if p := b.prev; p != nil && p.state == idle {
		b.list.remove(p)
		b.Pointer, b.size, b.prev = p.Pointer, b.size+p.size, p.prev
		if b.prev != nil {
			b.prev.next = b
		}
	}
	if n := b.next; n != nil && n.state == idle {
		b.list.remove(n)
		b.size, b.next = b.size+n.size, n.next
		if b.next != nil {
			b.next.prev = b
		}
	}
	b.state = idle
	b.list.insert(b)
}

func (b *Block) isSegment() bool { return b.prev == nil && b.next == nil }
