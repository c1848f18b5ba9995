package plan

import (
	"cmp"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file searches for the cheapest way to meet a budget.
//
// Whether a budget is met depends only on a series of programs that does not depend on the
// budget: each has the lowest peak that one round of recomputing gets from the one before. So the
// last one's peak is exactly the least budget that works, and every greater one does.

// mostRounds bounds the search and the work, since a round may repeat all that comes before the peak.
const mostRounds = 4

// attempt is a program with its plan.
type attempt struct {
	program *ir.Program
	*Plan
	cycles int64 // of the steps that run again
}

func (o Options) try(p *ir.Program, spare []Step) attempt {
	a := attempt{program: p, Plan: place(p, spare)}
	if o.Peak != nil {
		a.PeakBytes = o.Peak(a.Plan)
	}
	for i := range p.Instrs {
		if p.Instrs[i].Recomputed {
			a.cycles += cyclesOf(p, &p.Instrs[i])
		}
	}
	return a
}

// fit returns a plan within the budget, or else the one with the lowest peak.
func (o Options) fit(p *ir.Program) *Plan {
	best := o.try(p, nil)
	plain := best.PeakBytes
	for round := 0; round < mostRounds && best.PeakBytes > o.Budget; round++ {
		next := o.round(best)
		if next.PeakBytes >= best.PeakBytes {
			break
		}
		best = next
	}
	best.PlainBytes = plain
	return best.Plan
}

// round drops all that it can, with more and more stretches, until that has stopped helping.
// If the budget is then met, it finds out how little need be dropped.
func (o Options) round(from attempt) attempt {
	c := newCrossing(from.program, from.Busiest())
	lowest, worse := from, 0
	var best, fewest *cutting

	// An attempt is as large as the program, so each takes the memory of one that was passed over.
	spare := attempt{program: new(ir.Program), Plan: new(Plan)}
	try := func(cut *cutting, choices int) attempt {
		spare = o.try(cut.drop(choices, spare.program), spare.Steps)
		return spare
	}
	keepLast := func() {
		lowest, spare = spare, lowest
		if spare.program == from.program { // which the cuts are still reading
			spare = attempt{program: new(ir.Program), Plan: new(Plan)}
		}
	}
	for count := 1; count <= 2*len(c.waiting) && worse < 3; count += (count + 1) / 2 {
		cut := c.cut(count)
		a := try(cut, len(cut.choices))
		if a.PeakBytes < lowest.PeakBytes {
			keepLast()
			best, worse = cut, 0
		} else if best != nil && a.PeakBytes > lowest.PeakBytes {
			worse++
		}
		if a.PeakBytes <= o.Budget && fewest == nil {
			fewest = cut
		}
	}
	if fewest == nil {
		return lowest
	}
	for _, cut := range slices.Compact([]*cutting{best, fewest}) {
		for low, high := 0, len(cut.choices); high-low > 1+len(cut.choices)/200; {
			middle := (low + high) / 2
			a := try(cut, middle)
			if a.PeakBytes > o.Budget {
				low = middle
			} else if high = middle; a.cycles <= lowest.cycles {
				keepLast()
			}
		}
	}
	return lowest
}

// Busiest returns the first step with the most live bytes.
func (p *Plan) Busiest() (step int) {
	for i := range p.Steps {
		if p.Steps[i].LiveBytes > p.Steps[step].LiveBytes {
			step = i
		}
	}
	return step
}

// Held is a value that is live, and the step that wrote it.
type Held struct {
	Step  *Step
	Value ir.ID
	Bytes int64
}

// HeldAt returns the values that are live during a step, largest first.
func (p *Plan) HeldAt(step int) (held []Held) {
	live := make([]Held, len(p.Values))
	for i := range min(step+1, len(p.Steps)) {
		s := &p.Steps[i]
		for _, id := range s.Alloc {
			live[id] = Held{s, id, p.Values[id].Bytes()}
		}
		for _, l := range s.Reuses {
			live[l.From], live[l.To] = Held{}, Held{s, l.To, p.Values[l.To].Bytes()}
		}
		for _, id := range s.Free {
			if i < step {
				live[id] = Held{}
			}
		}
	}
	held = slices.DeleteFunc(live, func(h Held) bool { return h.Bytes == 0 })
	slices.SortStableFunc(held, func(a, b Held) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return held
}

// cyclesOf guesses how long an instruction takes. Only the proportions matter.
func cyclesOf(p *ir.Program, in *ir.Instr) int64 {
	const start, bytesPerCycle = 300, 16
	var bytes, size int64
	for _, views := range [...][]ir.View{in.In, in.Out} {
		for _, v := range views {
			bytes += int64(min(v.Size(), v.Span()-v.Offset)) * int64(p.TypeOf(v).Size)
			size = max(size, int64(v.Size()))
		}
	}
	return start + bytes/bytesPerCycle + in.Info().Cycles(in, size)
}
