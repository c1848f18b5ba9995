package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// These passes save memory on values that wait a long time for a reader, as those of
// a forward pass do for the backward one.

// lives says where each value is written and read.
type lives struct {
	*ir.Program
	uses
	writer  []int32 // by value, or -1
	stretch []int32 // by instruction: how many up to it are not elementwise
}

func livesOf(p *ir.Program) lives {
	l := lives{p, usesOf(p), slices.Repeat([]int32{-1}, len(p.Values)), make([]int32, len(p.Instrs))}
	var stretch int32
	for i := range p.Instrs {
		if !isElementwise(&p.Instrs[i]) {
			stretch++
		}
		l.stretch[i] = stretch
		for _, out := range p.Instrs[i].Out {
			l.writer[out.Value] = int32(i)
		}
	}
	return l
}

func isElementwise(in *ir.Instr) bool {
	_, maps := in.Op.(ir.Map)
	return maps || isReduce(in)
}

// isFar reports whether reader is an elementwise instruction that cannot be fused with the writer of id.
func (l lives) isFar(id ir.ID, reader int32) bool {
	return reader != caller && isElementwise(&l.Instrs[reader]) && l.stretch[reader] > l.stretch[l.writer[id]]
}

// readsMuchOf reports whether an instruction reads a quarter of a value or more. Computing all of a value
// again for each of its many slices would take quadratic time.
func (l lives) readsMuchOf(reader int32, id ir.ID) bool {
	return slices.ContainsFunc(l.Instrs[reader].In, func(v ir.View) bool { return v.Value == id && v.Size() >= l.Values[id].Len/4 })
}

// isLive reports whether a value is in memory at an instruction.
func (l lives) isLive(id ir.ID, at int32) bool {
	users := l.of(id)
	return l.Values[id].External || l.writer[id] < at && len(users) > 0 && users[len(users)-1] >= at
}

// remake has a far reader compute a cheap value again from one that is stored anyway.
// It may take spare for its list of instructions, and returns one that is spare then.
func remake(p *ir.Program, spare []ir.Instr) []ir.Instr {
	l := livesOf(p)
	var before map[int32][]ir.Instr
	for i := range p.Instrs {
		if in := &p.Instrs[i]; len(in.Out) != 1 || !isPlainMap(p, in) {
			continue
		}
		id := p.Instrs[i].Out[0].Value
		for _, reader := range slices.Backward(l.of(id)) {
			if !l.isFar(id, reader) || !l.readsMuchOf(reader, id) {
				break
			}
			again, at, ok := l.recipe(p.Instrs[i], reader)
			if !ok {
				break
			}
			copied := p.Add(p.Values[id])
			again.Out, p.Instrs[reader].In = renamed(again.Out, id, copied), renamed(p.Instrs[reader].In, id, copied)
			if before == nil {
				before = map[int32][]ir.Instr{}
			}
			before[at] = append(before[at], again)
		}
	}
	if before == nil {
		return spare
	}
	all := slices.Grow(spare[:0], len(p.Instrs)+len(before))
	for i, in := range p.Instrs {
		all = append(append(all, before[int32(i)]...), in)
	}
	spare, p.Instrs = p.Instrs, all
	prune(p)
	return spare
}

func renamed(views []ir.View, from, to ir.ID) []ir.View {
	views = slices.Clone(views)
	for i := range views {
		if views[i].Value == from {
			views[i].Value = to
		}
	}
	return views
}

// recipe returns a cheap instruction that gives the result of in for a reader, and the one that it is to come before.
func (l lives) recipe(in ir.Instr, reader int32) (again ir.Instr, at int32, ok bool) {
	if slices.ContainsFunc(in.In, func(v ir.View) bool { return int(v.Value) >= len(l.writer) }) {
		return in, 0, false // it reads a copy
	}
	if isCheap(&in) && !slices.ContainsFunc(in.In, func(v ir.View) bool { return !l.isLive(v.Value, reader) }) {
		return in, reader, true
	}
	rectified, ok := l.rectifiedBy(&in)
	if !ok || len(l.of(rectified)) == 0 {
		return in, 0, false
	}
	// It may be read for the last time just before the mask is, by the gradient of the next layer's weights.
	at = min(reader-1, slices.Max(l.of(rectified))) + 1
	if written := l.writer[rectified]; at <= written || l.stretch[at-1]-l.stretch[written] <= l.stretch[reader]-l.stretch[at-1] {
		return in, 0, false
	}
	// The product is -0 or a NaN just where the mask is 0, and a reciprocal shows the sign of a zero.
	var e ir.Expr
	e.Results = []ir.Ref{e.Apply(ir.Gte, e.Apply(ir.Div, e.Constant(1), e.Input(0)), e.Constant(0))}
	in.Op, in.In = ir.Map{Expr: e}, []ir.View{ir.Whole(rectified, in.Out[0].Shape)}
	return in, at, true
}

// isCheap reports whether a Map takes no longer than reading its result would.
func isCheap(in *ir.Instr) bool {
	steps := 0
	for _, t := range exprOf(in).Terms {
		if t.Func.Info().Cost == ir.Expensive {
			return false
		}
		steps += min(t.Func.Arity(), 1)
	}
	first := slices.IndexFunc(in.In, func(v ir.View) bool { return !v.Repeats() })
	return steps <= 2 && !slices.ContainsFunc(in.In, func(v ir.View) bool { return !v.Repeats() && (!v.Dense() || !v.Equal(in.In[first])) })
}

// applies returns the operands of a Map that is one function. An input comes as its view, and a constant as none.
func applies(in *ir.Instr, f ir.Func) (operands [2]*ir.View, numbers [2]float64, ok bool) {
	op, maps := in.Op.(ir.Map)
	if !maps || len(op.Results) != 1 || op.Terms[op.Results[0]].Func != f {
		return operands, numbers, false
	}
	for i, r := range op.Terms[op.Results[0]].Operands() {
		switch t := op.Terms[r]; t.Func {
		case ir.Input:
			operands[i] = &in.In[t.Args[0]]
		case ir.Constant:
			numbers[i] = t.Number
		default:
			return operands, numbers, false
		}
	}
	return operands, numbers, true
}

// rectifiedBy returns the value x * mask, if mask is x >= 0 and x is never -0.
func (l lives) rectifiedBy(mask *ir.Instr) (ir.ID, bool) {
	compared, bounds, ok := applies(mask, ir.Gte)
	if !ok || compared[0] == nil || compared[1] != nil || bounds[1] != 0 || !l.lacksMinusZero(compared[0].Value, 2) {
		return 0, false
	}
	for _, reader := range l.of(mask.Out[0].Value) {
		if reader == caller || !isPlainMap(l.Program, &l.Instrs[reader]) {
			continue
		}
		factors, _, ok := applies(&l.Instrs[reader], ir.Mul)
		if ok && factors[0] != nil && factors[1] != nil && factors[0].Equal(*compared[0]) && factors[1].Equal(mask.Out[0]) {
			return l.Instrs[reader].Out[0].Value, true
		}
	}
	return 0, false
}

// lacksMinusZero reports whether a value is a product, or a sum with one.
func (l lives) lacksMinusZero(id ir.ID, depth int) bool {
	if depth < 0 || int(id) >= len(l.writer) || l.writer[id] < 0 {
		return false
	}
	in := &l.Instrs[l.writer[id]]
	switch op := in.Op.(type) {
	case ir.Product:
		return op.NoMinusZero
	case ir.Convolve:
		return op.NoMinusZero
	}
	terms, _, ok := applies(in, ir.Add)
	return ok && slices.ContainsFunc(terms[:], func(v *ir.View) bool { return v != nil && l.lacksMinusZero(v.Value, depth-1) })
}

// narrow stores the result of a comparison as Bools, if it waits for a far reader.
func narrow(p *ir.Program) {
	var l lives
	for i := range p.Instrs {
		in := &p.Instrs[i]
		op, maps := in.Op.(ir.Map)
		if !maps {
			continue
		}
		for j, out := range in.Out {
			if f := op.Terms[op.Results[j]].Func; !f.Info().Compares || p.Values[out.Value].External {
				continue
			}
			if l.Program == nil {
				l = livesOf(p)
			}
			users := l.of(out.Value)
			hasFloats := slices.ContainsFunc(in.In, func(v ir.View) bool { return p.TypeOf(v).Class == ir.Float })
			needsFloats := slices.ContainsFunc(users, func(reader int32) bool {
				return reader == caller || !isElementwise(&p.Instrs[reader]) || p.TypeOf(p.Instrs[reader].Out[0]) == ir.Bool
			})
			if hasFloats && !needsFloats && len(users) > 0 && l.isFar(out.Value, users[len(users)-1]) {
				p.Values[out.Value].Type = ir.Bool
			}
		}
	}
}
