package caching

import "slices"

// Reserves returns how much a would take from the driver for buffers of the given sizes, in that order, if it had no idle block.
func (a *Allocator) Reserves(sizes []int64) (total int64) {
	gaps := map[*freeList][]int64{} // what would be left of each segment, sorted
	for _, size := range sizes {
		size = roundUp(size, granule)
		if a.config.NoCache {
			total += size
			continue
		}
		list, room := a.listFor(size), segmentSize(size)
		if i, _ := slices.BinarySearch(gaps[list], size); i < len(gaps[list]) {
			room = gaps[list][i]
			gaps[list] = slices.Delete(gaps[list], i, i+1)
		} else {
			total += room
		}
		if rest := room - size; rest >= list.leastRest {
			i, _ := slices.BinarySearch(gaps[list], rest)
			gaps[list] = slices.Insert(gaps[list], i, rest)
		}
	}
	return total
}

// HasIdle reports whether an idle block would serve a request of the given size.
func (a *Allocator) HasIdle(size int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	size = roundUp(size, granule)
	list := a.listFor(size)
	return !a.config.NoCache && list.search(size, 0) < len(list.blocks)
}
