package plan

import (
	"cmp"
	"slices"
)

// Extent is a part of an arena, which is one block of memory for all of a run's buffers.
type Extent struct {
	Size, Offset int64
	First, Last  int // the times of its first and last use
}

// Pack gives each extent the lowest offset, from start on and a multiple of alignment, at which it overlaps no other that is
// live at the same time. It reorders the list, and returns the size that the arena needs.
//
// Taking the largest first wastes the least, but compares every pair. Taking them in order of time
// compares each only with those that are live.
func Pack(extents []*Extent, start, alignment int64) (end int64) {
	const mostForPairs = 4096
	byTime := len(extents) > mostForPairs
	slices.SortStableFunc(extents, func(a, b *Extent) int {
		if byTime {
			return cmp.Compare(a.First, b.First)
		}
		return cmp.Compare(b.Size, a.Size)
	})
	aligned := func(offset int64) int64 { return (offset + alignment - 1) / alignment * alignment }
	var placed []*Extent // by offset
	end = start
	for _, this := range extents {
		if byTime {
			placed = slices.DeleteFunc(placed, func(other *Extent) bool { return other.Last < this.First })
		}
		this.Offset = aligned(start)
		for _, other := range placed {
			if other.Offset >= this.Offset+this.Size {
				break
			}
			if other.First <= this.Last && this.First <= other.Last {
				this.Offset = max(this.Offset, aligned(other.Offset+other.Size))
			}
		}
		at, _ := slices.BinarySearchFunc(placed, this.Offset, func(other *Extent, offset int64) int { return cmp.Compare(other.Offset, offset) })
		placed, end = slices.Insert(placed, at, this), max(end, this.Offset+this.Size)
	}
	return end
}
