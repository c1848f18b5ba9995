package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// maxRounds bounds the search, and also the work of a run, since each round may repeat all that comes before the peak.
const maxRounds = 4

// meetBudget is gradient checkpointing. It searches for the cheapest recomputation that brings the
// peak within Options.Budget, and failing that for the lowest peak. segments.go and recompute.go make the programs that it compares.
//
// Whether a budget is met depends only on a series of programs that does not depend on the budget: each has the lowest peak
// that one round gets from the one before. So the last one's peak is exactly the least budget that works, and every greater one does.
func meetBudget(p *planner) (changed bool) {
	if p.Budget <= 0 {
		return false
	}
	best := p.evaluate(p.dataflow(), nil)
	p.plainBytes = best.peak
	for round := 0; round < maxRounds && best.peak > p.Budget; round++ {
		next := p.lowerPeak(best)
		if next.peak >= best.peak {
			break
		}
		best, changed = next, true
	}
	p.Program = *best.Program
	return changed
}

// candidate is a program that the search has evaluated.
type candidate struct {
	*dataflow
	steps  []Step
	peak   int64 // as the back end counts it
	cycles int64 // of the instructions that are recomputed
}

// evaluate plans a program's buffers, and may reuse the memory of spare for that.
func (o *Options) evaluate(d *dataflow, spare []Step) candidate {
	plan := assignBuffers(d, spare)
	c := candidate{dataflow: d, steps: plan.Steps, peak: plan.PeakBytes}
	if o.Peak != nil {
		c.peak = o.Peak(plan)
	}
	for i := range d.Instrs {
		if d.Instrs[i].Recomputed {
			c.cycles += cyclesOf(d.Program, &d.Instrs[i])
		}
	}
	return c
}

// lowerPeak is one round of the search. It drops every value that it can, with more and more segments, until the
// peak stops falling. If that meets the budget, it then bisects for the fewest values that need be dropped.
func (o *Options) lowerPeak(from candidate) candidate {
	const patience = 3 // how many segmentations may do worse than the best, before it stops
	peak := analysePeak(from.dataflow, (&Plan{Steps: from.steps}).Busiest())
	best, worse := from, 0
	var lowest, coarsest *segmentation // the one with the lowest peak, and the first within the budget

	// A candidate is as large as the program, so each reuses the memory of one that was rejected.
	var last candidate
	try := func(s *segmentation, drops int) candidate {
		if last.dataflow == nil || last.dataflow == from.dataflow { // which the segmentations are still reading
			last = candidate{dataflow: &dataflow{Program: new(ir.Program)}}
		}
		s.drop(drops, last.Program)
		last.compute(last.Program)
		last = o.evaluate(last.dataflow, last.steps)
		return last
	}
	for count := 1; count <= 2*len(peak.droppable) && worse < patience; count += (count + 1) / 2 {
		s := peak.split(count)
		c := try(s, len(s.ranked))
		if c.peak < best.peak {
			best, last = last, best
			lowest, worse = s, 0
		} else if lowest != nil && c.peak > best.peak {
			worse++
		}
		if c.peak <= o.Budget && coarsest == nil {
			coarsest = s
		}
	}
	if coarsest == nil {
		return best
	}
	for _, s := range slices.Compact([]*segmentation{lowest, coarsest}) {
		for tooFew, enough := 0, len(s.ranked); enough-tooFew > 1+len(s.ranked)/200; {
			middle := (tooFew + enough) / 2
			c := try(s, middle)
			if c.peak > o.Budget {
				tooFew = middle
				continue
			}
			enough = middle
			if c.cycles <= best.cycles {
				best, last = last, best
			}
		}
	}
	return best
}

// cyclesOf estimates how long an instruction takes. Only the proportions matter.
func cyclesOf(p *ir.Program, in *ir.Instr) int64 {
	const overhead, bytesPerCycle = 300, 16
	var bytes, size int64
	for _, views := range [...][]ir.View{in.In, in.Out} {
		for _, v := range views {
			bytes += int64(min(v.Size(), v.Span()-v.Offset)) * int64(p.TypeOf(v).Size)
			size = max(size, int64(v.Size()))
		}
	}
	return overhead + bytes/bytesPerCycle + in.Info().Cycles(in, size)
}
