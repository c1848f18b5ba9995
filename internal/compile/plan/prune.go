package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// prune drops the work that nothing depends on. A call stays, since it may show that the shape assumed for its result was wrong.
func prune(p *ir.Program) {
	needed := make([]bool, len(p.Values))
	for _, id := range p.Results {
		needed[id] = true
	}
	isNeeded := func(v ir.View) bool { return needed[v.Value] || p.Values[v.Value].External }
	kept := len(p.Instrs)
	for _, in := range slices.Backward(p.Instrs) {
		if _, calls := in.Op.(ir.Call); !calls && !in.HasEffect() && !slices.ContainsFunc(in.Out, isNeeded) {
			continue
		}
		if _, pools := in.Op.(ir.MaxPool); pools && len(in.Out) > 1 && !isNeeded(in.Out[1]) {
			in.Out = in.Out[:1]
		}
		for _, v := range in.In {
			needed[v.Value] = true
		}
		kept--
		p.Instrs[kept] = in
	}
	p.Instrs = p.Instrs[kept:]
}
