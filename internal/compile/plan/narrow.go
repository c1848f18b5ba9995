package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// narrow stores the result of a comparison as Bools instead of floats, if its last reader is distant and every reader can
// convert them. It leaves each instruction an operand of floats, so that no kernel has to work on Bools alone.
func narrow(p *planner) (changed bool) {
	d := p.dataflow()
	holdsFloats := func(v ir.View) bool { return p.TypeOf(v).IsFloat() }
	needsFloats := func(reader int32) bool {
		return reader == atEnd || !p.Instrs[reader].Info().Converts || !holdsFloats(p.Instrs[reader].Out[0])
	}
	for i := range p.Instrs {
		in := &p.Instrs[i]
		op, isMap := in.Op.(ir.Map)
		if !isMap {
			continue
		}
		for j, out := range in.Out {
			id := out.Value
			if !op.Terms[op.Results[j]].Func.Info().Compares || p.Values[id].External || d.lastReader[id] == none || out.Size() < p.Values[id].Len {
				continue
			}
			if slices.ContainsFunc(in.In, holdsFloats) && !slices.ContainsFunc(d.readers.of(id), needsFloats) && d.isDistant(id, d.lastReader[id]) {
				p.Values[id].Type, changed = ir.Bool, true
			}
		}
	}
	return changed
}
