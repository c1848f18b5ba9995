package lower

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// formula is an elementwise expression that is being written, over operands that
// are broadcast to one shape.
type formula struct {
	ir.Expr
	b      *builder
	dtype  tensor.Dtype
	shape  []int
	inputs []ir.View
}

// formula starts one, which lasts until the next node or instruction is taken up.
func (b *builder) formula(dt tensor.Dtype, shape []int) *formula {
	if b.formulasUsed == len(b.formulas) {
		b.formulas = append(b.formulas, new(formula))
	}
	f := b.formulas[b.formulasUsed]
	b.formulasUsed++
	*f = formula{ir.Expr{Terms: f.Terms[:0]}, b, dt, shape, f.inputs[:0]}
	return f
}

// giving returns the expression for one result, and its inputs, in memory of their own.
func (f *formula) giving(result ir.Ref) (ir.Expr, []ir.View) {
	return ir.Expr{Terms: slices.Clone(f.Terms), Results: []ir.Ref{result}}, slices.Clone(f.inputs)
}

// write adds the instruction that computes result into a view.
func (f *formula) write(to ir.View, result ir.Ref) {
	e, inputs := f.giving(result)
	f.b.emit(ir.Map{Expr: e}, []ir.View{to}, inputs...)
}

// like starts a formula in x's type and shape.
func (b *builder) like(x value) *formula { return b.formula(x.dtype, x.Shape) }

// of returns the term for x, which has the formula's axes, or the same but for
// axes of length 1, or one element.
func (f *formula) of(x value) ir.Ref {
	if x.fixed {
		return f.Constant(x.number)
	}
	if x.Size() == ir.Size(f.shape) {
		x.View, _ = x.Reshape(f.shape)
	} else if x.Size() == 1 {
		x.View = ir.View{Value: x.Value, Offset: x.Offset}
	}
	f.inputs = append(f.inputs, x.Broadcast(f.shape))
	return f.Input(len(f.inputs) - 1)
}

func (f *formula) add(x, y ir.Ref) ir.Ref { return f.Apply(ir.Add, x, y) }
func (f *formula) sub(x, y ir.Ref) ir.Ref { return f.Apply(ir.Sub, x, y) }
func (f *formula) div(x, y ir.Ref) ir.Ref { return f.Apply(ir.Div, x, y) }

// mul multiplies from left to right.
func (f *formula) mul(x ir.Ref, factors ...ir.Ref) ir.Ref {
	for _, y := range factors {
		x = f.Apply(ir.Mul, x, y)
	}
	return x
}

func (f *formula) count(n int) ir.Ref { return f.Constant(float64(n)) }

func (f *formula) inverseSqrt(x ir.Ref) ir.Ref { return f.div(f.Constant(1), f.Apply(ir.Sqrt, x)) }

// value computes result. It does so once along an axis that every input repeats
// along, and in the order in which a transposed input is stored.
func (f *formula) value(result ir.Ref) value {
	shape := f.shape
	for axis, length := range f.shape {
		if length > 1 && !slices.ContainsFunc(f.inputs, func(v ir.View) bool { return v.Strides[axis] != 0 }) {
			shape = with(shape, axis, 1)
		}
	}
	var order []int
	for i := range f.inputs {
		in := &f.inputs[i]
		in.Shape = shape
		if order == nil && !in.Dense() && !in.Repeats() && in.Permute(in.StorageOrder()).Dense() {
			order = in.StorageOrder()
		}
	}
	if order != nil {
		for i, in := range f.inputs {
			f.inputs[i] = in.Permute(order)
		}
		shape = f.inputs[0].Shape
	}
	x := f.b.temp(f.dtype, shape)
	if f.write(x.View, result); order != nil {
		x.View = x.Permute(ir.Inverse(order))
	}
	return x.seenAs(x.Broadcast(f.shape))
}

// fold reduces result along the given axes, which stay with a length of 1.
func (f *formula) fold(fold ir.Fold, result ir.Ref, axes ...int) value {
	return f.reduce(ir.Reduce{Fold: fold}, result, axes)
}

// sum is fold, for a sum from zero with another promise than the usual.
func (f *formula) sum(promise ir.Promise, result ir.Ref, axes ...int) value {
	return f.reduce(ir.Reduce{Fold: ir.SumFromZero, Promise: promise}, result, axes)
}

func (f *formula) reduce(op ir.Reduce, result ir.Ref, axes []int) value {
	if len(f.inputs) == 0 { // an input gives the instruction its shape
		zero := number(0, f.dtype)
		f.of(f.b.stored(&zero))
	}
	shape := slices.Clone(f.shape)
	for _, axis := range axes {
		shape[axis] = 1
	}
	var inputs []ir.View
	op.Expr, inputs = f.giving(result)
	return f.b.compute(op, f.dtype, shape, inputs...)
}

// fold is formula.fold of x itself.
func (b *builder) fold(fold ir.Fold, x value, axes ...int) value {
	f := b.like(x)
	return f.fold(fold, f.of(x), axes...)
}

// over divides x by n.
func (b *builder) over(x value, n int) value {
	f := b.like(x)
	return f.value(f.div(f.of(x), f.count(n)))
}

// converted returns x as another type of number.
func (b *builder) converted(x *value, to tensor.Dtype) value {
	if x.dtype == to {
		return x.seenAs(x.View)
	}
	return b.compute(ir.Convert{}, to, x.Shape, b.dense(x).View)
}
