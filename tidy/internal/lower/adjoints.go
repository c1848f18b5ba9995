package lower

import (
	"errors"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
)

// This file has the gradient of each instruction.

var errSecondOrder = errors.New("it is itself a gradient, of a kind that has no derivative here")

func (d *backward) differentiate(in *ir.Instr) error {
	switch op := in.Op.(type) {
	case ir.Map:
		d.expression(op.Expr, in.In, in.Out, func(s *slope, result int) (ir.Ref, bool) {
			if !d.isReached(in.Out[result]) {
				return 0, false
			}
			return s.view(d.gradientAt(in.Out[result]).View), true
		})
		return nil
	case ir.Copy, ir.AddParts:
		for i, to := range in.Out {
			if d.TypeOf(to).Class == ir.Float && d.isReached(to) {
				d.addValue(in.In[i], d.gradientAt(to))
			}
		}
		return nil
	case ir.Moments:
		d.moments(in.In[0], in.Out[0], in.Out[1])
		return nil
	case ir.Call:
		return d.callGradient(d.Calls[op.Index], in)
	}
	x, g := in.In[0], d.gradientAt(in.Out[0])
	through := func(op ir.Op, operands ...ir.View) { d.addValue(x, d.compute(op, g.dtype, x.Shape, operands...)) }
	switch op := in.Op.(type) {
	case ir.Reduce:
		d.reduce(op, in, g)
	case ir.Convert:
		d.addValue(x, d.converted(&g, d.dtypeOf(x)))
	case ir.Product:
		d.factor(x, g.View, in.In[1].Permute(swapped))
		d.factor(in.In[1], x.Permute(swapped), g.View)
	case ir.Convolve:
		if op.To != ir.ToResults {
			return errSecondOrder
		}
		d.convolve(op, x, in.In[1], g)
	case ir.Unfold:
		through(ir.Refold(op), g.View)
	case ir.Refold:
		through(ir.Unfold(op), g.View)
	case ir.MaxPool:
		through(ir.Unpool(op), g.View, in.Out[1])
	case ir.MeanPool:
		through(ir.MeanUnpool(op), g.View)
	case ir.MeanUnpool:
		through(ir.MeanPool(op), g.View)
	case ir.Gather:
		d.addPick(x, g.View, in.In[1])
	case ir.Scatter:
		through(ir.Gather{}, g.View, in.In[1])
	case ir.SoftMax:
		if op.Gradient {
			return errSecondOrder
		}
		op.Gradient = true
		through(op, in.Out[0], g.View)
	default:
		return errSecondOrder
	}
	return nil
}

// reduce shares the gradient of a maximum or a minimum equally among the elements that tie for it.
func (d *backward) reduce(op ir.Reduce, in *ir.Instr, g value) {
	shape := in.In[0].Shape
	if op.Fold <= ir.SumFromZero {
		d.expression(op.Expr, in.In, nil, func(s *slope, _ int) (ir.Ref, bool) { return s.view(g.Broadcast(shape)), true })
		return
	}
	wins := func(s *slope) ir.Ref {
		return s.Apply(ir.Eq, s.term(op.Results[0]), s.view(in.Out[0].Broadcast(shape)))
	}
	var axes []int
	for axis, length := range g.Shape {
		if length < shape[axis] {
			axes = append(axes, axis)
		}
	}
	count := &slope{d.over(in.In[0]), op.Expr, in.In, nil, make([]ir.Ref, len(op.Terms))}
	ties := count.fold(ir.SumFromZero, wins(count), axes...)
	d.expression(op.Expr, in.In, nil, func(s *slope, _ int) (ir.Ref, bool) {
		return s.Apply(ir.Where, wins(s), s.div(s.view(g.Broadcast(shape)), s.view(ties.Broadcast(shape)))), true
	})
}

func (d *backward) moments(x, mean, variance ir.View) {
	f := d.over(x)
	column := func(v ir.View) ir.Ref {
		v, _ = v.Reshape([]int{x.Shape[0], 1})
		return f.of(value{View: v})
	}
	sum := f.Constant(0)
	if d.isReached(mean) {
		sum = column(d.gradientAt(mean).View)
	}
	if d.isReached(variance) {
		sum = f.add(sum, f.mul(f.sub(f.of(value{View: x}), column(mean)), column(d.gradientAt(variance).View), f.Constant(2)))
	}
	d.add(x, f, f.div(sum, f.count(x.Shape[1])))
}

// factor adds the product of two batches of matrices to the gradient at v, in the way that v lies in memory.
func (d *backward) factor(v, left, right ir.View) {
	if !d.isActive(v) {
		return
	}
	if left.Shape[2] == 1 {
		d.addOuter(v, left, right)
		return
	}
	if v.Shape[2] > 1 && (v.Shape[1] == 1 || !hasRows(v)) {
		v, left, right = v.Permute(swapped), right.Permute(swapped), left.Permute(swapped)
	}
	asFactor := func(v ir.View) factor {
		x := d.floats(v)
		if turned := v.Permute(swapped); !hasRows(v) && hasRows(turned) {
			x.View = turned
			return factor{&x, turned.Shape, true}
		}
		return factor{&x, v.Shape, false}
	}
	routine := ir.Gemm
	if v.Shape[0] == 1 && v.Shape[2] == 1 {
		routine = ir.Gemv
	}
	d.addValue(v, d.product(routine, asFactor(left), asFactor(right)))
}

func (d *backward) convolve(op ir.Convolve, images, filters ir.View, g value) {
	if d.isActive(filters) {
		op.To = ir.ToFilters
		d.addValue(filters, d.compute(op, g.dtype, filters.Shape, images, g.View))
	}
	switch x := d.floats(images); {
	case !d.isActive(images):
	case filters.Shape[1] <= product.MostWhole:
		op.To = ir.ToImages
		sums := d.planes(g.dtype, images.Shape, isByChannel(&x))
		d.emit(op, []ir.View{sums.View}, filters, g.View)
		d.addValue(images, sums)
	default:
		w := d.floats(filters)
		columns := d.product(ir.Gemm, factor{&g, g.Shape, true}, factor{&w, w.Shape, false})
		d.addValue(images, d.compute(ir.Refold{Window: op.Window}, g.dtype, images.Shape, d.packed(&columns, columnsOf(images.Shape, op.Window)...).View))
	}
}
