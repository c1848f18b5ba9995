package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// prune is dead code elimination. It drops the instructions, and the optional outputs, on which no result, external value
// or effect depends. Even a pure Call stays, since running it may show that the shape assumed for its result was wrong.
func prune(p *planner) bool {
	needed := make([]bool, len(p.Values))
	for _, id := range p.Results {
		needed[id] = true
	}
	isNeeded := func(v ir.View) bool { return needed[v.Value] || p.Values[v.Value].External }
	kept := p.spareInstrs
	for _, in := range slices.Backward(p.Instrs) {
		info := in.Info()
		if !info.HasEffect && !slices.ContainsFunc(in.Out, isNeeded) {
			continue
		}
		if info.OptionalOut && !slices.ContainsFunc(in.Out[info.Out.Min:], isNeeded) {
			in.Out = in.Out[:info.Out.Min]
		}
		for _, v := range in.In {
			needed[v.Value] = true
		}
		kept = append(kept, in)
	}
	slices.Reverse(kept)
	p.setInstrs(kept)
	return true
}
