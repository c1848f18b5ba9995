package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// place gives each temporary a buffer from its instruction to its last reader. It may take spare for the steps.
func place(p *ir.Program, spare []Step) *Plan {
	plan := &Plan{Values: p.Values, Results: p.Results, Steps: slices.Grow(spare[:0], len(p.Instrs))[:len(p.Instrs)]}
	unread := readers(p)
	ids := make([]ir.ID, 0, 2*len(p.Values)) // backs every step's lists
	var live int64
	for i := range p.Instrs {
		s := &plan.Steps[i]
		*s = Step{Instr: p.Instrs[i]}
		eachTemp(p, s.In, func(id ir.ID) { unread[id]-- })

		first := len(ids)
		eachTemp(p, s.Out, func(id ir.ID) {
			if from, ok := donor(p, s, id, unread); ok {
				s.Reuses = append(s.Reuses, Reuse{from, id})
				return
			}
			ids = append(ids, id)
			live += p.Values[id].Bytes()
		})
		s.Alloc, s.LiveBytes = ids[first:], live
		plan.PeakBytes = max(plan.PeakBytes, live)

		first = len(ids)
		free := func(id ir.ID) {
			if unread[id] == 0 && !s.reusesBufferOf(id) {
				ids = append(ids, id)
				live -= p.Values[id].Bytes()
			}
		}
		eachTemp(p, s.In, free)
		eachTemp(p, s.Out, free)
		s.Free = ids[first:]
	}
	return plan
}

func (s *Step) reusesBufferOf(id ir.ID) bool {
	return slices.ContainsFunc(s.Reuses, func(l Reuse) bool { return l.From == id })
}

// donor returns an input that the step may overwrite with the value id: one that
// nothing reads later, and of which it reads each element only to write that one.
func donor(p *ir.Program, s *Step, id ir.ID, unread []int32) (ir.ID, bool) {
	switch s.Op.(type) {
	case ir.Map, ir.SoftMax:
	default:
		return 0, false
	}
	out := s.Out[slices.IndexFunc(s.Out, func(v ir.View) bool { return v.Value == id })]
	if out.Size() < p.Values[id].Len {
		return 0, false // the rest is zeros
	}
	for _, in := range s.In {
		from := in.Value
		if p.Values[from].External || unread[from] > 0 || p.TypeOf(in) != p.TypeOf(out) || p.Values[from].Len != p.Values[id].Len || s.reusesBufferOf(from) {
			continue
		}
		if !slices.ContainsFunc(s.In, func(v ir.View) bool { return v.Value == from && !sameLayout(v, out) }) {
			return from, true
		}
	}
	return 0, false
}
