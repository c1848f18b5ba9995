package gpu

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
)

// allocation is a part of a run's arena. Its times are counted in commands.
type allocation struct {
	plan.Extent
	isForBLAS bool // cuBLAS uses it, so it needs the full alignment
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
		if a := allocations[id]; !placed[a] && a.Size <= tiny && !a.isForBLAS {
			a.Offset, placed[a] = front, true
			front += ceilDiv(a.Size, word) * word
		}
	}
	var rest []*plan.Extent
	for _, a := range allocations {
		if !placed[a] {
			rest, placed[a] = append(rest, &a.Extent), true
		}
	}
	e.arenaSize = plan.Pack(rest, front, alignment)
	e.offsets = make([]int64, len(allocations))
	for id, a := range allocations {
		if a != nil {
			e.offsets[id] = a.Offset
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
				allocations[id] = &allocation{Extent: plan.Extent{Size: e.plan.Values[id].Bytes(), First: now}}
			}
			a := allocations[id]
			a.Last, a.isForBLAS = now, a.isForBLAS || isForBLAS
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
