package lower

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// formula is an elementwise expression under construction, whose operands and result are nodes' values.
type formula struct {
	*build.Formula
	dtype tensor.Dtype
}

// formula starts one, which is valid until the next node is lowered.
func (b *builder) formula(dt tensor.Dtype, shape []int) formula {
	return formula{b.Formula(bridge.TypeOf(dt), shape), dt}
}

// like starts a formula in x's type and shape.
func (b *builder) like(x value) formula { return b.formula(x.dtype, x.Shape) }

// of returns the term for x, on the terms of [build.Formula.Read].
func (f formula) of(x value) ir.Ref {
	if x.isConstant {
		return f.Constant(x.number)
	}
	return f.Read(x.View)
}

// value computes a term.
func (f formula) value(term ir.Ref) value { return tensorOf(f.Value(term), f.dtype) }

// fold reduces a term along the given axes, which stay with a length of 1.
func (f formula) fold(fold ir.Fold, term ir.Ref, axes ...int) value {
	return tensorOf(f.Reduce(ir.Reduce{Fold: fold}, term, axes...), f.dtype)
}

// sum is fold for a sum from zero, with the given accuracy.
func (f formula) sum(accuracy ir.Accuracy, term ir.Ref, axes ...int) value {
	return tensorOf(f.Reduce(ir.Reduce{Fold: ir.SumFromZero, Accuracy: accuracy}, term, axes...), f.dtype)
}

// fold reduces x along the given axes, which stay with a length of 1.
func (b *builder) fold(fold ir.Fold, x value, axes ...int) value {
	f := b.like(x)
	return f.fold(fold, f.of(x), axes...)
}

// divided returns x / n.
func (b *builder) divided(x value, n int) value {
	f := b.like(x)
	return f.value(f.Div(f.of(x), f.Count(n)))
}
