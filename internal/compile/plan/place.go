package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// place makes the plan's steps.
func place(p *planner) bool {
	p.plan = assignBuffers(p.dataflow(), nil)
	return false
}

// assignBuffers returns a plan in which each temporary has a buffer from its writer to its last reader. It may reuse the memory of spare.
func assignBuffers(d *dataflow, spare []Step) *Plan {
	plan := &Plan{Values: d.Values, Results: d.Results, Steps: slices.Grow(spare[:0], len(d.Instrs))[:len(d.Instrs)]}
	ids := make([]ir.ID, 0, 2*len(d.writes.items)) // holds every step's Alloc and Free
	reuses := make([]Reuse, 0, len(d.Instrs)/2)    // and this their Reuses
	var live int64
	for i := range int32(len(d.Instrs)) {
		s := &plan.Steps[i]
		*s = Step{Instr: d.Instrs[i]}

		first, firstReuse := len(ids), len(reuses)
		for _, id := range d.writes.of(i) {
			if from, ok := reusableInput(d, i, s, id); ok {
				reuses = append(reuses, Reuse{from, id})
				s.Reuses = slices.Clip(reuses[firstReuse:])
			} else {
				ids = append(ids, id)
				live += d.Values[id].Bytes()
			}
		}
		s.Alloc, s.LiveBytes = slices.Clip(ids[first:]), live
		plan.PeakBytes = max(plan.PeakBytes, live)

		first = len(ids)
		for _, operands := range [...][]ir.ID{d.reads.of(i), d.writes.of(i)} {
			for _, id := range operands {
				if !d.isReadAfter(id, i) && !s.reusesBufferOf(id) {
					ids = append(ids, id)
					live -= d.Values[id].Bytes()
				}
			}
		}
		s.Free = slices.Clip(ids[first:])
	}
	return plan
}

func (s *Step) reusesBufferOf(id ir.ID) bool {
	return slices.ContainsFunc(s.Reuses, func(r Reuse) bool { return r.From == id })
}

// reusableInput returns an input whose buffer s, which is step i, may write the value id into: one that nothing reads later.
func reusableInput(d *dataflow, i int32, s *Step, id ir.ID) (ir.ID, bool) {
	for _, from := range d.reads.of(i) {
		if !d.isReadAfter(from, i) && canOverwrite(d.Values, &s.Instr, Reuse{from, id}) && !s.reusesBufferOf(from) {
			return from, true
		}
	}
	return 0, false
}

// canOverwrite reports whether an instruction gives the same result with an output in the buffer of an input. It must write
// all of the buffer, since the rest would have to be zeros, and read each element only to write the same one.
func canOverwrite(values []ir.Value, in *ir.Instr, r Reuse) bool {
	from, to := values[r.From], values[r.To]
	if !in.Info().InPlace || from.Type != to.Type || from.Len != to.Len {
		return false
	}
	out := viewOf(in.Out, r.To)
	return out.Size() == to.Len && !slices.ContainsFunc(in.In, func(v ir.View) bool { return v.Value == r.From && !sameLayout(v, out) })
}

// viewOf returns the first of views that lies in the value id. There must be one.
func viewOf(views []ir.View, id ir.ID) ir.View {
	return views[slices.IndexFunc(views, func(v ir.View) bool { return v.Value == id })]
}

// sameLayout reports whether two views select the same positions of their values, in the same shape.
func sameLayout(a, b ir.View) bool {
	a.Value = b.Value
	return a.Equal(b)
}
