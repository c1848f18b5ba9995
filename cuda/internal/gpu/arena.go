package gpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// allocation is a part of a run's arena. first and last are the times of its first and last use, counted in commands.
type allocation struct {
	size, offset int64
	first, last  int
	isForBLAS    bool // cuBLAS uses it, so it needs the full alignment
}

// alignment is that of the driver's own allocations. cuBLAS chooses its kernels by it.
const alignment = 256

// layOutArena gives every value that is not resident its offset in the arena.
func (e *executable) layOutArena() {
	allocations := e.allocations()

	// Tiny values that the host writes or reads lie side by side for the whole run, so that one copy takes them all.
	const tiny = 128
	var front int64
	placed := map[*allocation]bool{nil: true}
	for _, id := range slices.Concat(e.stages[0].uploads, e.lastStage().downloads) {
		if a := allocations[id]; !placed[a] && a.size <= tiny && !a.isForBLAS {
			a.offset, placed[a] = front, true
			front += ceilDiv(a.size, word) * word
		}
	}
	var rest []*allocation
	for _, a := range allocations {
		if !placed[a] {
			rest, placed[a] = append(rest, a), true
		}
	}
	e.arenaSize = pack(rest, front)
	e.offsets = make([]int64, len(allocations))
	for id, a := range allocations {
		if a != nil {
			e.offsets[id] = a.offset
		}
	}
}

// allocations returns each value's allocation, or nil if it needs none. A value that reuses another's buffer shares its allocation.
func (e *executable) allocations() []*allocation {
	allocations, reused := make([]*allocation, len(e.plan.Values)), map[ir.ID]ir.ID{}
	for _, s := range e.plan.Steps {
		for _, reuse := range s.Reuses {
			reused[reuse.To] = reuse.From
		}
	}
	now := 0
	use := func(isForBLAS bool, ids ...ir.ID) {
		for _, id := range ids {
			if e.resident[id] {
				continue
			}
			if from, ok := reused[id]; ok && allocations[id] == nil {
				allocations[id] = allocations[from]
			}
			if allocations[id] == nil {
				allocations[id] = &allocation{size: e.plan.Values[id].Bytes(), first: now}
			}
			a := allocations[id]
			a.last, a.isForBLAS = now, a.isForBLAS || isForBLAS
		}
	}
	run := func(b *batch) {
		for _, c := range b.commands {
			now++
			for _, link := range c.links {
				use(c.gemm != nil, link.value)
			}
		}
	}
	for _, s := range e.stages {
		use(false, s.uploads...)
		run(&s.batch)
		use(false, s.downloads...)
		now++
	}
	run(&e.commit)
	now = math.MaxInt
	use(false, e.stored(e.plan.Results)...)
	return allocations
}

// pack gives each allocation the lowest offset, from start on, at which it overlaps no other that is
// live at the same time. It returns the size that the arena then needs.
//
// Taking the largest first wastes the least, but compares every pair. Taking them in order of time
// compares each only with those that are live.
func pack(allocations []*allocation, start int64) (end int64) {
	const mostForPairs = 4096
	byTime := len(allocations) > mostForPairs
	slices.SortStableFunc(allocations, func(a, b *allocation) int {
		if byTime {
			return cmp.Compare(a.first, b.first)
		}
		return cmp.Compare(b.size, a.size)
	})
	var placed []*allocation // by offset
	end = start
	for _, this := range allocations {
		if byTime {
			placed = slices.DeleteFunc(placed, func(other *allocation) bool { return other.last < this.first })
		}
		this.offset = ceilDiv(start, alignment) * alignment
		for _, other := range placed {
			if other.offset >= this.offset+this.size {
				break
			}
			if other.first <= this.last && this.first <= other.last {
				this.offset = max(this.offset, ceilDiv(other.offset+other.size, alignment)*alignment)
			}
		}
		at, _ := slices.BinarySearchFunc(placed, this.offset, func(other *allocation, offset int64) int { return cmp.Compare(other.offset, offset) })
		placed, end = slices.Insert(placed, at, this), max(end, this.offset+this.size)
	}
	return end
}
