package grad

import (
	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// rules has an entry for each instruction that is Differentiable and has no Adjoint. A rule is
// called once the gradients of the outputs are complete, and adds to those of the inputs.
var rules = [ir.NumKinds]func(*Pass, *ir.Instr) error{
	ir.KindMap:      mapRule,
	ir.KindReduce:   reduceRule,
	ir.KindCopy:     pairsRule,
	ir.KindAddParts: pairsRule,
	ir.KindConvert:  convertRule,
	ir.KindProduct:  productRule,
	ir.KindConvolve: convolveRule,
	ir.KindMaxPool:  maxPoolRule,
	ir.KindGather:   gatherRule,
	ir.KindSoftMax:  softMaxRule,
	ir.KindMoments:  momentsRule,
}

func mapRule(p *Pass, in *ir.Instr) error {
	p.backThroughExpr(in, func(c *chain, result int) ir.Ref {
		if !p.Has(in.Out[result]) {
			return none
		}
		return c.Read(p.Of(in.Out[result]))
	})
	return nil
}

// reduceRule shares the gradient of a maximum or a minimum equally among the elements that tie for it.
func reduceRule(p *Pass, in *ir.Instr) error {
	op, shape, g := in.Op.(ir.Reduce), in.In[0].Shape, p.Of(in.Out[0])
	if op.Fold.IsSum() {
		p.backThroughExpr(in, func(c *chain, _ int) ir.Ref { return c.Read(g.Broadcast(shape)) })
		return nil
	}
	wins := func(c *chain) ir.Ref {
		return c.Apply(ir.Eq, c.value(op.Results[0]), c.Read(in.Out[0].Broadcast(shape)))
	}
	var axes []int
	for axis, length := range g.Shape {
		if length < shape[axis] {
			axes = append(axes, axis)
		}
	}
	count := p.startChain(in)
	ties := count.Sum(wins(count), axes...)
	p.backThroughExpr(in, func(c *chain, _ int) ir.Ref {
		return c.Apply(ir.Where, wins(c), c.Div(c.Read(g.Broadcast(shape)), c.Read(ties.Broadcast(shape))))
	})
	return nil
}

func pairsRule(p *Pass, in *ir.Instr) error {
	for i, to := range in.Out {
		if p.TypeOf(to).IsFloat() && p.Has(to) {
			p.Add(in.In[i], p.Of(to))
		}
	}
	return nil
}

func convertRule(p *Pass, in *ir.Instr) error {
	x, g := in.In[0], p.Of(in.Out[0])
	p.Add(x, p.Convert(&g, p.TypeOf(x)))
	return nil
}

func productRule(p *Pass, in *ir.Instr) error {
	x, y, g := in.In[0], in.In[1], p.Of(in.Out[0])
	p.addProduct(x, g, y.Transposed())
	p.addProduct(y, x.Transposed(), g)
	return nil
}

// addProduct adds the product of two batches of matrices to the gradient of v. It computes that in the order in which v is stored.
func (p *Pass) addProduct(v, left, right ir.View) {
	if !p.IsActive(v) {
		return
	}
	if left.Shape[2] == 1 {
		p.addOuter(v, left, right)
		return
	}
	if v.Shape[2] > 1 && (v.Shape[1] == 1 || !v.HasDenseRows()) {
		v, left, right = v.Transposed(), right.Transposed(), left.Transposed()
	}
	routine := ir.Gemm
	if v.Shape[0] == 1 && v.Shape[2] == 1 {
		routine = ir.Gemv
	}
	x, y := build.AsStored(left), build.AsStored(right)
	p.Add(v, p.Product(routine, &x, &y))
}

func convolveRule(p *Pass, in *ir.Instr) error {
	op := in.Op.(ir.Convolve)
	if op.To != ir.ToResults {
		return ErrNoDerivative
	}
	images, filters, g := in.In[0], in.In[1], p.Of(in.Out[0])
	if p.IsActive(filters) {
		op.To = ir.ToFilters
		p.addThrough(filters, op, images, g)
	}
	switch {
	case !p.IsActive(images):
	case filters.Shape[1] <= p.Target.Convolutions.MaxDepth:
		op.To = ir.ToImages
		sums := p.Images(in.Compute, images.Shape, build.IsChannelMajor(images))
		p.Emit(op, []ir.View{sums}, filters, g)
		p.Add(images, sums)
	default:
		columns := p.Product(ir.Gemm, build.Matrices(g, true), build.Matrices(filters, false))
		p.addThrough(images, ir.Refold{Window: op.Window}, p.DenseAs(&columns, op.ColumnsShape(images.Shape)))
	}
	return nil
}

func maxPoolRule(p *Pass, in *ir.Instr) error {
	out := in.Out
	if len(out) == 1 { // the positions of the maxima were left out
		out = []ir.View{p.Temp(in.Compute, out[0].Shape), p.Temp(ir.Int32, out[0].Shape)}
		p.Emit(in.Op, out, in.In...)
	}
	p.addThrough(in.In[0], ir.Unpool(in.Op.(ir.MaxPool)), p.Of(in.Out[0]), out[1])
	return nil
}

func gatherRule(p *Pass, in *ir.Instr) error {
	p.deferGather(in.In[0], p.Of(in.Out[0]), in.In[1])
	return nil
}

func softMaxRule(p *Pass, in *ir.Instr) error {
	op := in.Op.(ir.SoftMax)
	if op.Gradient {
		return ErrNoDerivative
	}
	op.Gradient = true
	p.addThrough(in.In[0], op, in.Out[0], p.Of(in.Out[0]))
	return nil
}

func momentsRule(p *Pass, in *ir.Instr) error {
	x, mean, variance := in.In[0], in.Out[0], in.Out[1]
	f := p.Like(x)
	column := func(v ir.View) ir.Ref {
		v, _ = v.Reshape([]int{x.Shape[0], 1})
		return f.Read(v)
	}
	sum := f.Constant(0)
	if p.Has(mean) {
		sum = column(p.Of(mean))
	}
	if p.Has(variance) {
		sum = f.Add(sum, f.Mul(f.Sub(f.Read(x), column(mean)), column(p.Of(variance)), f.Constant(2)))
	}
	p.addTerm(x, f, f.Div(sum, f.Count(x.Shape[1])))
	return nil
}
