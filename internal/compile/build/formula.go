package build

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Formula is an elementwise expression under construction, whose operands are broadcast to one shape.
// It ends with one call of Value, Write, Emit or Reduce, which adds its instruction.
type Formula struct {
	ir.Expr
	Shape []int

	builder         *Builder
	compute         ir.Type
	inputs, outputs []ir.View
}

// Formula starts a formula that computes in the type t. It is valid until the next [Builder.RecycleFormulas].
func (b *Builder) Formula(t ir.Type, shape []int) *Formula {
	if b.formulasUsed == len(b.formulas) {
		b.formulas = append(b.formulas, new(Formula))
	}
	f := b.formulas[b.formulasUsed]
	b.formulasUsed++
	*f = Formula{ir.Expr{Terms: f.Terms[:0], Results: f.Results[:0]}, shape, b, t, f.inputs[:0], f.outputs[:0]}
	return f
}

// Like starts a formula in v's type and shape.
func (b *Builder) Like(v ir.View) *Formula { return b.Formula(b.TypeOf(v), v.Shape) }

// RecycleFormulas lets new formulas reuse the memory of all earlier ones, which saves most of the garbage of building a program.
func (b *Builder) RecycleFormulas() { b.formulasUsed = 0 }

// Read returns the term for v's elements. v has the formula's axes, where any may have length 1 and is then
// broadcast. It may also have the formula's shape but for axes of length 1, or just one element.
func (f *Formula) Read(v ir.View) ir.Ref {
	if size := v.Size(); size == ir.Size(f.Shape) {
		v, _ = v.Reshape(f.Shape)
	} else if size == 1 {
		v = ir.View{Value: v.Value, Offset: v.Offset}
	}
	f.inputs = append(f.inputs, v.Broadcast(f.Shape))
	return f.Input(len(f.inputs) - 1)
}

// ViewOf returns the view that a term reads, if the term does nothing more.
func (f *Formula) ViewOf(term ir.Ref) (ir.View, bool) {
	if t := f.Terms[term]; t.Func == ir.Input {
		return f.inputs[t.Args[0]], true
	}
	return ir.View{}, false
}

// Add returns the term x + y.
func (f *Formula) Add(x, y ir.Ref) ir.Ref { return f.Apply(ir.Add, x, y) }

// Sub returns the term x - y.
func (f *Formula) Sub(x, y ir.Ref) ir.Ref { return f.Apply(ir.Sub, x, y) }

// Div returns the term x / y.
func (f *Formula) Div(x, y ir.Ref) ir.Ref { return f.Apply(ir.Div, x, y) }

// Mul returns the product of the terms, taken from left to right.
func (f *Formula) Mul(x ir.Ref, factors ...ir.Ref) ir.Ref {
	for _, y := range factors {
		x = f.Apply(ir.Mul, x, y)
	}
	return x
}

// Count returns the constant n.
func (f *Formula) Count(n int) ir.Ref { return f.Constant(float64(n)) }

// InverseSqrt returns the term 1 / √x.
func (f *Formula) InverseSqrt(x ir.Ref) ir.Ref { return f.Div(f.Constant(1), f.Apply(ir.Sqrt, x)) }

// Store has [Formula.Emit] write a term to a view, and returns the term.
func (f *Formula) Store(to ir.View, term ir.Ref) ir.Ref {
	f.outputs, f.Results = append(f.outputs, to), append(f.Results, term)
	return term
}

// Emit adds the Map that writes every term that was stored.
func (f *Formula) Emit() { f.builder.emit(ir.Map{Expr: f.finished()}, f.compute, f.outputs, f.inputs) }

// Write adds the Map that writes one term to a view.
func (f *Formula) Write(to ir.View, term ir.Ref) {
	f.Store(to, term)
	f.Emit()
}

// finished returns a copy of the expression, which outlives the formula.
func (f *Formula) finished() ir.Expr {
	return ir.Expr{Terms: f.builder.terms.concat(f.Terms, nil), Results: f.builder.refs.concat(f.Results, nil)}
}

// PermuteInputs reorders the axes of every input, so that the Map visits the elements in another order.
func (f *Formula) PermuteInputs(axes []int) {
	for i, in := range f.inputs {
		f.inputs[i] = in.Permute(axes)
	}
}

// Value computes a term into a new temporary, and returns a view of that in the formula's shape. An axis along which every input is
// broadcast is computed once and stays a broadcast. If an input is transposed, the result is stored in the same order, so that both stream.
func (f *Formula) Value(term ir.Ref) ir.View {
	shape := f.Shape
	for axis, length := range f.Shape {
		if length > 1 && !slices.ContainsFunc(f.inputs, func(v ir.View) bool { return v.Strides[axis] != 0 }) {
			shape = ir.WithLength(shape, axis, 1)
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
		f.PermuteInputs(order)
		shape = f.inputs[0].Shape
	}
	result := f.builder.Temp(f.compute, shape)
	f.Write(result, term)
	if order != nil {
		result = result.Permute(ir.Inverse(order))
	}
	return result.Broadcast(f.Shape)
}

// Reduce folds a term along the given axes, which stay in the result with a length of 1. The fold and its accuracy are those of op.
func (f *Formula) Reduce(op ir.Reduce, term ir.Ref, axes ...int) ir.View {
	if len(f.inputs) == 0 { // a Reduce takes its shape from an input
		zero := f.builder.Formula(f.compute, nil)
		f.Read(zero.Value(zero.Constant(0)))
	}
	shape := slices.Clone(f.Shape)
	for _, axis := range axes {
		shape[axis] = 1
	}
	result := f.builder.Temp(f.compute, shape)
	f.Store(result, term)
	op.Expr = f.finished()
	f.builder.emit(op, f.compute, f.outputs, f.inputs)
	return result
}

// Sum is Reduce for a sum from zero, with the usual accuracy.
func (f *Formula) Sum(term ir.Ref, axes ...int) ir.View {
	return f.Reduce(ir.Reduce{Fold: ir.SumFromZero}, term, axes...)
}
