package gpu

import (
	"cmp"
	"slices"
)

// room is a buffer in a run's arena, with the first and the last moment at which it is used.
type room struct {
	size, offset int64
	first, last  int
}

// alignment is that of the driver's own allocations. cuBLAS chooses its kernels by it.
const alignment = 256

// pack gives each room the lowest offset from start on at which it meets none whose life overlaps
// its own, and returns where the last ends.
//
// Taking the largest first wastes the least, but compares every pair. Taking them in order of time
// compares each only with those that are live.
func pack(rooms []*room, start int64) (end int64) {
	const mostForPairs = 4096
	byTime := len(rooms) > mostForPairs
	slices.SortStableFunc(rooms, func(a, b *room) int {
		if byTime {
			return cmp.Compare(a.first, b.first)
		}
		return cmp.Compare(b.size, a.size)
	})
	var placed []*room // by offset
	end = start
	for _, r := range rooms {
		if byTime {
			placed = slices.DeleteFunc(placed, func(o *room) bool { return o.last < r.first })
		}
		r.offset = over(start, alignment) * alignment
		for _, o := range placed {
			if o.offset >= r.offset+r.size {
				break
			}
			if o.first <= r.last && r.first <= o.last {
				r.offset = max(r.offset, over(o.offset+o.size, alignment)*alignment)
			}
		}
		at, _ := slices.BinarySearchFunc(placed, r.offset, func(o *room, offset int64) int { return cmp.Compare(o.offset, offset) })
		placed, end = slices.Insert(placed, at, r), max(end, r.offset+r.size)
	}
	return end
}
