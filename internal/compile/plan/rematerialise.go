package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// rematerialise shortens the lives of cheap values. For each distant reader of one, it adds a Map that
// computes the value again from something that is stored anyway. Fusion then usually joins that Map with the reader.
func rematerialise(p *planner) bool {
	d := p.dataflow()
	copiesBefore := map[int32][]ir.Instr{}
	for i := range int32(len(p.Instrs)) {
		if in := &p.Instrs[i]; len(in.Out) != 1 || !isFusibleMap(d.Program, in) {
			continue
		}
		id := p.Instrs[i].Out[0].Value
		for _, reader := range slices.Backward(d.readers.of(id)) { // serving one gains nothing while a later one needs the original
			if !d.isDistant(id, reader) || !d.readsMuchOf(reader, id) {
				break
			}
			again, before, ok := d.rematerialisation(i, reader)
			if !ok {
				break
			}
			copied := p.Add(p.Values[id])
			toCopy := func(v ir.ID) (ir.ID, bool) { return copied, v == id }
			again.Out, p.Instrs[reader].In = renamed(again.Out, toCopy), renamed(p.Instrs[reader].In, toCopy)
			copiesBefore[before] = append(copiesBefore[before], again)
		}
	}
	if len(copiesBefore) == 0 {
		return false
	}
	all := p.spareInstrs
	for i, in := range p.Instrs {
		all = append(all, copiesBefore[int32(i)]...)
		all = append(all, in)
	}
	p.setInstrs(all)
	return prune(p) // an original may have lost all its readers
}

// renamed returns views with each value replaced for which rename reports true. It copies the list if it changes any.
func renamed(views []ir.View, rename func(ir.ID) (ir.ID, bool)) []ir.View {
	isCopy := false
	for i := range views {
		if to, ok := rename(views[i].Value); ok {
			if !isCopy {
				views, isCopy = slices.Clone(views), true
			}
			views[i].Value = to
		}
	}
	return views
}

// readsMuchOf reports whether an instruction reads a quarter of a value or more. Computing all of a value
// again for each of its many slices would take quadratic time.
func (d *dataflow) readsMuchOf(reader int32, id ir.ID) bool {
	return slices.ContainsFunc(d.Instrs[reader].In, func(v ir.View) bool { return v.Value == id && v.Size() >= d.Values[id].Len/4 })
}

// isCopy reports whether rematerialise has added the value, so that the dataflow does not know it.
func (d *dataflow) isCopy(id ir.ID) bool { return int(id) >= len(d.writer) }

// rematerialisation returns a cheap instruction that gives a reader the result of Map i, and the instruction before which it must run.
func (d *dataflow) rematerialisation(i, reader int32) (again ir.Instr, before int32, ok bool) {
	in := &d.Instrs[i]
	if slices.ContainsFunc(in.In, func(v ir.View) bool { return d.isCopy(v.Value) }) {
		return again, 0, false
	}
	isFreedTooSoon := func(id ir.ID) bool { return d.lastReader[id] < reader }
	if reader <= d.deadline(i) && !slices.ContainsFunc(d.reads.of(i), isFreedTooSoon) && isCheap(in) {
		return *in, reader, true
	}
	return d.maskFromResult(*in, reader)
}

// isCheap reports whether a Map takes no longer than reading its result would. It
// must apply at most two functions, neither of them expensive, to one dense array and any broadcasts.
func isCheap(in *ir.Instr) bool {
	functions := 0
	for _, t := range in.Expr().Terms {
		if t.Func.Info().Cost == ir.Expensive {
			return false
		}
		functions += min(t.Func.Arity(), 1)
	}
	first := slices.IndexFunc(in.In, func(v ir.View) bool { return !v.Repeats() })
	return functions <= 2 && !slices.ContainsFunc(in.In, func(v ir.View) bool { return !v.Repeats() && (!v.Dense() || !v.Equal(in.In[first])) })
}

// maskFromResult rebuilds a ReLU's mask from the ReLU's result, so that neither the mask nor the ReLU's input need be stored.
// ReLU is x*mask, which is -0 where a negative x was masked, and 1/-0 is negative. Where x is NaN or -Inf
// the result is NaN, which compares as false. It returns what rematerialisation does.
func (d *dataflow) maskFromResult(mask ir.Instr, reader int32) (again ir.Instr, before int32, ok bool) {
	result, ok := d.reluOf(&mask)
	if !ok || d.lastReader[result] == none {
		return again, 0, false
	}
	// The gradient of the next layer's weights may be the result's last reader, a little before the mask is needed. The mask is then
	// rebuilt there, which is worth it only if that is nearer to the reader than to the ReLU, counting in barriers.
	last, written := min(reader-1, d.lastReader[result]), d.writer[result]
	if last < written || d.barriers[last]-d.barriers[written] <= d.barriers[reader]-d.barriers[last] {
		return again, 0, false
	}
	var e ir.Expr
	e.Results = []ir.Ref{e.Apply(ir.Gte, e.Apply(ir.Div, e.Constant(1), e.Input(0)), e.Constant(0))}
	mask.Op, mask.In = ir.Map{Expr: e}, []ir.View{ir.Whole(result, mask.Out[0].Shape)}
	return mask, last + 1, true
}

// reluOf returns the value x*mask, if mask is x >= 0 and x is never -0.
func (d *dataflow) reluOf(mask *ir.Instr) (ir.ID, bool) {
	const maxAdditions = 2 // such as a bias and a residual connection
	compared, constants, ok := matchBinary(mask, ir.Gte)
	if !ok || compared[0] == nil || compared[1] != nil || constants[1] != 0 || !d.isNeverMinusZero(compared[0].Value, maxAdditions) {
		return 0, false
	}
	for _, reader := range d.readers.of(mask.Out[0].Value) {
		if reader == atEnd || !isFusibleMap(d.Program, &d.Instrs[reader]) {
			continue
		}
		factors, _, ok := matchBinary(&d.Instrs[reader], ir.Mul)
		if ok && factors[0] != nil && factors[1] != nil && factors[0].Equal(*compared[0]) && factors[1].Equal(mask.Out[0]) {
			return d.Instrs[reader].Out[0].Value, true
		}
	}
	return 0, false
}

// isNeverMinusZero reports whether a value is a product that promises so, or comes from one by at most so many additions.
// A sum is -0 only if both its terms are.
func (d *dataflow) isNeverMinusZero(id ir.ID, additions int) bool {
	if additions < 0 || d.isCopy(id) || d.writer[id] == none {
		return false
	}
	in := &d.Instrs[d.writer[id]]
	switch op := in.Op.(type) {
	case ir.Product:
		return op.NoMinusZero
	case ir.Convolve:
		return op.NoMinusZero
	}
	terms, _, ok := matchBinary(in, ir.Add)
	return ok && slices.ContainsFunc(terms[:], func(v *ir.View) bool { return v != nil && d.isNeverMinusZero(v.Value, additions-1) })
}

// matchBinary reports whether in is a Map that only applies f to inputs and constants. Each operand is in views, or if that is nil, in constants.
func matchBinary(in *ir.Instr, f ir.Func) (views [2]*ir.View, constants [2]float64, ok bool) {
	op, isMap := in.Op.(ir.Map)
	if !isMap || len(op.Results) != 1 || op.Terms[op.Results[0]].Func != f {
		return views, constants, false
	}
	for i, r := range op.Terms[op.Results[0]].Operands() {
		switch t := op.Terms[r]; t.Func {
		case ir.Input:
			views[i] = &in.In[t.Args[0]]
		case ir.Constant:
			constants[i] = t.Number
		default:
			return views, constants, false
		}
	}
	return views, constants, true
}
