package caching

import "slices"

// Reserves returns how much a would take from the driver for buffers of the given sizes, in that order, if it had no idle block.
func (a *Allocator) Reserves(sizes []int64) int64 { return a.simulate(sizes, map[*freeList][]int64{}) }

// Growth is Reserves with the idle blocks that a has now.
func (a *Allocator) Growth(sizes []int64) int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	gaps := map[*freeList][]int64{}
	for _, list := range []*freeList{&a.small, &a.large} {
		for _, b := range list.blocks {
			gaps[list] = append(gaps[list], b.size)
		}
	}
	return a.simulate(sizes, gaps)
}

// simulate places buffers as a would, and returns the bytes of the new segments. gaps has the sizes of each list's idle blocks, sorted.
func (a *Allocator) simulate(sizes []int64, gaps map[*freeList][]int64) (total int64) {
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
