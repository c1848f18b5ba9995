package backendtest

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// reference runs a program in the plainest way. Every value has memory of its own,
// as float64s that are rounded to its type.
type reference struct {
	*ir.Program
	data [][]float64
}

// each visits every index of a shape, in row-major order.
func each(shape []int, visit func(i []int)) {
	index := make([]int, len(shape))
	for position := range ir.Size(shape) {
		for axis, length := range slices.Backward(shape) {
			index[axis], position = position%length, position/length
		}
		visit(index)
	}
}

func (r reference) at(v ir.View, index ...int) *float64 {
	position := v.Offset
	for axis, i := range index {
		position += min(i, v.Shape[axis]-1) * v.Strides[axis]
	}
	return &r.data[v.Value][position]
}

func round(t ir.Type, x float64) float64 {
	switch {
	case t == ir.Float32:
		return float64(float32(x))
	case t.Class == ir.Signed:
		return math.Trunc(x) + 0
	case t == ir.Bool:
		return truth(x != 0)
	}
	return x
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// functions are those that random programs use. They keep finite numbers finite.
var functions = map[ir.Func]func(a, b, c float64) float64{
	ir.Add:    func(a, b, _ float64) float64 { return a + b },
	ir.Sub:    func(a, b, _ float64) float64 { return a - b },
	ir.Mul:    func(a, b, _ float64) float64 { return a * b },
	ir.Min:    func(a, b, _ float64) float64 { return min(a, b) },
	ir.Max:    func(a, b, _ float64) float64 { return max(a, b) },
	ir.Gte:    func(a, b, _ float64) float64 { return truth(a >= b) },
	ir.Lt:     func(a, b, _ float64) float64 { return truth(a < b) },
	ir.Ne:     func(a, b, _ float64) float64 { return truth(a != b) },
	ir.Where:  func(a, b, _ float64) float64 { return truth(a != 0) * b },
	ir.MulAdd: func(a, b, c float64) float64 { return c + a*b },
	ir.Neg:    func(a, _, _ float64) float64 { return -a },
	ir.Abs:    func(a, _, _ float64) float64 { return math.Abs(a) },
	ir.Floor:  func(a, _, _ float64) float64 { return math.Floor(a) },
	ir.Sign:   func(a, _, _ float64) float64 { return truth(a > 0) - truth(a < 0) },
}

func (r reference) evaluate(e ir.Expr, in *ir.Instr, index []int) (results []float64) {
	t, terms := in.Compute, make([]float64, len(e.Terms))
	for i, term := range e.Terms {
		switch term.Func {
		case ir.Input:
			terms[i] = *r.at(in.In[term.Args[0]], index...)
		case ir.Constant:
			terms[i] = round(t, term.Number)
		default:
			terms[i] = round(t, functions[term.Func](terms[term.Args[0]], terms[term.Args[1]], terms[term.Args[2]]))
		}
	}
	for _, result := range e.Results {
		results = append(results, terms[result])
	}
	return results
}

func (r reference) run(in *ir.Instr) {
	out := in.Out[0]
	switch op := in.Op.(type) {
	case ir.Map:
		each(out.Shape, func(i []int) {
			for j, x := range r.evaluate(op.Expr, in, i) {
				*r.at(in.Out[j], i...) = round(r.TypeOf(in.Out[j]), x)
			}
		})
	case ir.Reduce:
		r.reduce(op, in)
	case ir.Copy, ir.Convert:
		for j, to := range in.Out {
			each(to.Shape, func(i []int) { *r.at(to, i...) = round(r.TypeOf(to), *r.at(in.In[j], i...)) })
		}
	case ir.AddParts:
		for j, to := range in.Out {
			each(to.Shape, func(i []int) { *r.at(to, i...) += *r.at(in.In[j], i...) })
		}
	case ir.Product:
		each(append(slices.Clone(out.Shape), in.In[0].Shape[2]), func(i []int) {
			*r.at(out, i[:3]...) += *r.at(in.In[0], i[0], i[1], i[3]) * *r.at(in.In[1], i[0], i[3], i[2])
		})
	case ir.Gather:
		each(out.Shape, func(i []int) { *r.at(out, i...) = *r.at(in.In[0], i[0], int(*r.at(in.In[1], i[1])), i[2]) })
	case ir.Scatter:
		each(in.In[0].Shape, func(i []int) { *r.at(out, i[0], int(*r.at(in.In[1], i[1])), i[2]) += *r.at(in.In[0], i...) })
	case ir.SoftMax:
		r.softMax(op, in)
	case ir.Moments:
		x, n := in.In[0], float64(in.In[0].Shape[1])
		each(x.Shape, func(i []int) { *r.at(out, i[0]) += *r.at(x, i...) / n })
		each(x.Shape, func(i []int) { *r.at(in.Out[1], i[0]) += math.Pow(*r.at(x, i...)-*r.at(out, i[0]), 2) / n })
	default:
		r.slide(in)
	}
}

func (r reference) reduce(op ir.Reduce, in *ir.Instr) {
	started := map[*float64]bool{}
	each(in.In[0].Shape, func(i []int) {
		acc, x := r.at(in.Out[0], i...), r.evaluate(op.Expr, in, i)
		switch {
		case op.Fold.IsSum() || !started[acc]:
			*acc += x[0]
		case op.Fold.IsMax():
			*acc = max(*acc, x[0])
		default:
			*acc = min(*acc, x[0])
		}
		started[acc] = true
	})
}

func (r reference) softMax(op ir.SoftMax, in *ir.Instr) {
	x, grad := in.In[0], in.In[len(in.In)-1]
	each(x.Shape, func(i []int) {
		this, g := *r.at(x, i...), *r.at(grad, i...)
		var exps, grads, products float64
		for k := range x.Shape[1] {
			other, otherGrad := *r.at(x, i[0], k, i[2]), *r.at(grad, i[0], k, i[2])
			exps, grads, products = exps+math.Exp(other-this), grads+otherGrad, products+other*otherGrad
		}
		*r.at(in.Out[0], i...) = map[[2]bool]float64{
			{false, false}: 1 / exps, {true, false}: -math.Log(exps),
			{false, true}: (g - products) * this, {true, true}: g - math.Exp(this)*grads,
		}[[2]bool{op.Log, op.Gradient}]
	})
}

// taps visits each pixel under the window at each of its places. The index is of
// the image, the channel, the place down and across, and the tap down and across.
func (r reference) taps(w ir.Window, images ir.View, visit func(i []int, pixel *float64, position int)) {
	each([]int{images.Shape[0], images.Shape[1], w.Places[0], w.Places[1], w.Size[0], w.Size[1]}, func(i []int) {
		row, column := i[2]*w.Stride[0]-w.Pad[0]+i[4]*w.Dilation[0], i[3]*w.Stride[1]-w.Pad[1]+i[5]*w.Dilation[1]
		if row >= 0 && row < images.Shape[2] && column >= 0 && column < images.Shape[3] {
			visit(i, r.at(images, i[0], i[1], row, column), row*images.Shape[3]+column)
		}
	})
}

func (r reference) slide(in *ir.Instr) {
	from, to := in.In[0], in.Out[0]
	column := func(v ir.View, w ir.Window, i []int) *float64 {
		return r.at(v, i[0], i[2], i[3], (i[1]*w.Size[0]+i[4])*w.Size[1]+i[5])
	}
	switch op := in.Op.(type) {
	case ir.Unfold:
		r.taps(op.Window, from, func(i []int, pixel *float64, _ int) { *column(to, op.Window, i) = *pixel })
	case ir.Refold:
		r.taps(op.Window, to, func(i []int, pixel *float64, _ int) { *pixel += *column(from, op.Window, i) })
	case ir.MeanPool:
		r.taps(op.Window, from, func(i []int, pixel *float64, _ int) { *r.at(to, i[:4]...) += *pixel / float64(op.Size[0]*op.Size[1]) })
	case ir.MeanUnpool:
		r.taps(op.Window, to, func(i []int, pixel *float64, _ int) { *pixel += *r.at(from, i[:4]...) / float64(op.Size[0]*op.Size[1]) })
	case ir.MaxPool:
		started := map[*float64]bool{}
		r.taps(op.Window, from, func(i []int, pixel *float64, position int) {
			if best := r.at(to, i[:4]...); !started[best] || *pixel > *best {
				*best, *r.at(in.Out[1], i[:4]...), started[best] = *pixel, float64(position), true
			}
		})
	case ir.Unpool:
		each(from.Shape, func(i []int) {
			position := int(*r.at(in.In[1], i...))
			*r.at(to, i[0], i[1], position/to.Shape[3], position%to.Shape[3]) += *r.at(from, i...)
		})
	}
}
