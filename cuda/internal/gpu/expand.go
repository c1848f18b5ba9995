package gpu

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// expand writes softmaxes and moments as reductions and maps, which the planner can fuse
// with their neighbours. It also withdraws the promise that no product is -0.
func expand(p *ir.Program) {
	x := expander{Program: p}
	all := p.Instrs
	p.Instrs = make([]ir.Instr, 0, len(all))
	for _, in := range all {
		x.source, x.float = in.Source, ir.FloatOf(p.Values, &in)
		switch op := in.Op.(type) {
		case ir.Product:
			op.NoMinusZero = false
			in.Op = op
		case ir.Convolve:
			op.NoMinusZero = false
			in.Op = op
		case ir.SoftMax:
			if x.float.Size > 0 {
				x.softMax(op, in.Out[0], in.In[0], in.In[len(in.In)-1])
				continue
			}
		case ir.Moments:
			x.moments(in.Out[0], in.Out[1], in.In[0])
			continue
		}
		p.Instrs = append(p.Instrs, in)
	}
}

type expander struct {
	*ir.Program
	source int32
	float  ir.Type
}

// formula writes an expression, given the terms of its inputs.
type formula func(e *ir.Expr, in ...ir.Ref) ir.Ref

func itself(_ *ir.Expr, in ...ir.Ref) ir.Ref { return in[0] }

func exprOf(f formula, inputs int) (e ir.Expr) {
	terms := make([]ir.Ref, inputs)
	for i := range terms {
		terms[i] = e.Input(i)
	}
	e.Results = []ir.Ref{f(&e, terms...)}
	return e
}

// spread repeats views to the shape of the first.
func spread(views []ir.View) []ir.View {
	for i := range views {
		views[i] = views[i].Broadcast(views[0].Shape)
	}
	return views
}

func (x expander) write(to ir.View, f formula, in ...ir.View) {
	x.Instrs = append(x.Instrs, ir.Instr{Op: ir.Map{Expr: exprOf(f, len(in))}, In: spread(in), Out: []ir.View{to}, Source: x.source})
}

// fold reduces axis 1.
func (x expander) fold(how ir.Fold, f formula, in ...ir.View) ir.View {
	to := x.Temp(x.float, in[0].Slice(1, 0, 1, 1).Shape)
	x.Instrs = append(x.Instrs, ir.Instr{Op: ir.Reduce{Expr: exprOf(f, len(in)), Fold: how}, In: spread(in), Out: []ir.View{to}, Source: x.source})
	return to
}

func (x expander) softMax(op ir.SoftMax, to, y, grad ir.View) {
	switch {
	case op.Gradient && op.Log:
		x.write(to, func(e *ir.Expr, in ...ir.Ref) ir.Ref {
			return e.Apply(ir.Sub, in[1], e.Apply(ir.Mul, e.Apply(ir.Exp, in[0]), in[2]))
		}, y, grad, x.fold(ir.SumFromZero, itself, grad))
	case op.Gradient:
		dot := x.fold(ir.SumFromZero, func(e *ir.Expr, in ...ir.Ref) ir.Ref { return e.Apply(ir.Mul, in[0], in[1]) }, y, grad)
		x.write(to, func(e *ir.Expr, in ...ir.Ref) ir.Ref { return e.Apply(ir.Mul, e.Apply(ir.Sub, in[1], in[2]), in[0]) }, y, grad, dot)
	default:
		top := x.fold(ir.MaxFirst, itself, y)
		exp := func(e *ir.Expr, in ...ir.Ref) ir.Ref { return e.Apply(ir.Exp, e.Apply(ir.Sub, in[0], in[1])) }
		x.write(to, func(e *ir.Expr, in ...ir.Ref) ir.Ref {
			if op.Log {
				return e.Apply(ir.Sub, e.Apply(ir.Sub, in[0], in[1]), e.Apply(ir.Log, in[2]))
			}
			return e.Apply(ir.Div, exp(e, in...), in[2])
		}, y, top, x.fold(ir.SumFromZero, exp, y, top))
	}
}

func (x expander) moments(mean, variance, rows ir.View) {
	column := []int{rows.Shape[0], 1}
	mean, _ = mean.Reshape(column)
	variance, _ = variance.Reshape(column)
	average := func(e *ir.Expr, in ...ir.Ref) ir.Ref {
		return e.Apply(ir.Div, in[0], e.Constant(float64(rows.Shape[1])))
	}
	x.write(mean, average, x.fold(ir.SumFromZero, itself, rows))
	x.write(variance, average, x.fold(ir.SumFromZero, func(e *ir.Expr, in ...ir.Ref) ir.Ref {
		distance := e.Apply(ir.Sub, in[0], in[1])
		return e.Apply(ir.Mul, distance, distance)
	}, rows, mean))
}
