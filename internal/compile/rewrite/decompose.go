package rewrite

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// decompositions has an entry for each composite instruction. It adds simple instructions that write the same outputs.
var decompositions = [ir.NumKinds]func(b *build.Builder, in *ir.Instr){
	ir.KindSoftMax:  softMax,
	ir.KindMoments:  moments,
	ir.KindConvolve: convolve,
}

// Decompose replaces each composite instruction that the target lacks with simple ones, which can then be fused with their neighbours.
func Decompose(p *ir.Program, target ir.Capabilities) {
	isLacking := func(in ir.Instr) bool { return target.Lacks[in.Op.Kind()] && in.Compute.IsFloat() }
	if !slices.ContainsFunc(p.Instrs, isLacking) {
		return
	}
	all, b := p.Instrs, &build.Builder{Program: p, Target: target}
	p.Instrs = make([]ir.Instr, 0, len(all))
	for i, in := range all {
		if !isLacking(in) {
			p.Instrs = append(p.Instrs, in)
			continue
		}
		b.Source, b.Fast = in.Source, in.Fast
		b.RecycleFormulas()
		decompositions[in.Op.Kind()](b, &all[i])
	}
}

func softMax(b *build.Builder, in *ir.Instr) {
	op, x := in.Op.(ir.SoftMax), in.In[0]
	if op.Gradient {
		softMaxGradient(b, op.Log, in.Out[0], x, in.In[1])
		return
	}
	f := b.Like(x)
	greatest := f.Reduce(ir.Reduce{Fold: ir.MaxFirst}, f.Read(x), 1)
	f = b.Like(x)
	total := f.Sum(f.Apply(ir.Exp, f.Sub(f.Read(x), f.Read(greatest))), 1)
	f = b.Like(x)
	shifted := f.Sub(f.Read(x), f.Read(greatest))
	if op.Log {
		f.Write(in.Out[0], f.Sub(shifted, f.Apply(ir.Log, f.Read(total))))
	} else {
		f.Write(in.Out[0], f.Div(f.Apply(ir.Exp, shifted), f.Read(total)))
	}
}

// softMaxGradient writes the gradient of the operand, given the result y and its gradient.
func softMaxGradient(b *build.Builder, isLog bool, to, y, gradient ir.View) {
	sum, f := b.Like(y), b.Like(y)
	result, g := f.Read(y), f.Read(gradient)
	if isLog {
		total := sum.Sum(sum.Read(gradient), 1)
		f.Write(to, f.Sub(g, f.Mul(f.Apply(ir.Exp, result), f.Read(total))))
	} else {
		dot := sum.Sum(sum.Mul(sum.Read(y), sum.Read(gradient)), 1)
		f.Write(to, f.Mul(f.Sub(g, f.Read(dot)), result))
	}
}

// moments takes two passes. In float32 the variance is only as good as the stored mean, so a norm measures it again.
func moments(b *build.Builder, in *ir.Instr) {
	rows := in.In[0]
	average := func(to, sums ir.View) ir.View {
		to, _ = to.Reshape(sums.Shape)
		f := b.Like(sums)
		f.Write(to, f.Div(f.Read(sums), f.Count(rows.Shape[1])))
		return to
	}
	f := b.Like(rows)
	mean := average(in.Out[0], f.Sum(f.Read(rows), 1))
	f = b.Like(rows)
	distance := f.Sub(f.Read(rows), f.Read(mean))
	average(in.Out[1], f.Sum(f.Mul(distance, distance), 1))
}

// convolve stores the columns whole.
func convolve(b *build.Builder, in *ir.Instr) {
	op := in.Op.(ir.Convolve)
	imagesView, filters, results := op.Operands(in)
	images, columnsShape := *imagesView, op.ColumnsShape(imagesView.Shape)
	columns := func() *build.Factor {
		return &build.Factor{View: b.Unfold(&images, op.Window), Shape: asMatrix(columnsShape)}
	}
	var result ir.View
	switch op.To {
	case ir.ToResults:
		result = b.Product(ir.Gemm, columns(), build.Matrices(*filters, true)).Transposed()
	case ir.ToFilters:
		result = b.Product(ir.Gemm, build.Matrices(*results, false), columns())
	case ir.ToImages:
		product := b.Product(ir.Gemm, build.Matrices(*results, true), build.Matrices(*filters, false))
		product = b.Reshape(&product, columnsShape)
		result = b.Refold(&product, op.Window, images.Shape)
	}
	b.Emit(ir.Copy{}, in.Out, result)
}
