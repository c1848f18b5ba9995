package lower

import (
	"math"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file corrects the gradients of powers and norms at zero. Gorgonia's formulas multiply 0 by an infinity
// there and give NaN, where the derivative is 0 or by convention is taken to be.

// normOf returns x and p if n is the root that ends G.Norm(x, axis, p), and otherwise nil.
func normOf(n *G.Node) (x *G.Node, p float64) {
	if stock.OpType(firstOperand(n)) != "sumOp" { // a quick test first, since matching a symbol formats a string
		return nil, 0
	}
	if sum, _ := operandsOf(n, "sqrt"); sum != nil {
		x, _ = operandsOf(under(sum, "sumOp"), "square")
		return x, 2
	}
	sum, root := operandsOf(n, "^")
	x, power := operandsOf(under(sum, "sumOp"), "^")
	p, _ = constantOf(power)
	if inverse, _ := constantOf(root); p < 1 || math.Abs(inverse*p-1) > 1e-6 {
		return nil, 0
	}
	return x, p
}

// isSteepNorm reports whether n is a norm whose root has an infinite slope at zero.
func isSteepNorm(n *G.Node) bool {
	x, p := normOf(n)
	return x != nil && p > 1
}

// maskedRoot wraps the rule for the root of such a norm. The value is the same, but under Backprop a sum of 0 gets a gradient of 0.
func maskedRoot(root rule) rule {
	return func(b *builder, args []*value) (value, error) {
		sum := *args[0]
		if floats(&sum) == nil {
			f := b.like(sum)
			term := f.of(sum)
			sum = f.value(f.Apply(ir.Where, term, term)).inFormOf(args[0])
		}
		return root(b, append([]*value{&sum}, args[1:]...))
	}
}

// wrongNormGradient finds the gradient of a Euclidean norm's root, which divides by twice the norm.
func wrongNormGradient(grad, divisor *G.Node) (rule, G.Nodes) {
	if two, norm := operandsOf(divisor, "⊙"); !isNumber(two, 2) || norm.Deriv() != grad || !is(norm, "sqrt") || !isSteepNorm(norm) {
		return nil, nil
	}
	return func(b *builder, args []*value) (value, error) {
		return b.pairwise(args, func(f formula, grad, divisor ir.Ref) ir.Ref { return f.Apply(ir.Where, divisor, f.Div(grad, divisor)) })
	}, G.Nodes{grad, divisor}
}

// wrongPowGradient finds the gradients of z = xʸ, which are (grad * y) * xʸ⁻¹ and (grad * z) * log x.
func (s gradientIndex) wrongPowGradient(n *G.Node) (rule, G.Nodes) {
	if !isGradient(n) || len(firstOperand(firstOperand(n)).DerivOf()) == 0 {
		return nil, nil
	}
	scaled, slope := operandsOf(n, "⊙")
	grad, factor := operandsOf(scaled, "⊙")
	if grad == nil {
		return nil, nil
	}
	if x, _ := operandsOf(factor, "^"); x != nil && factor.Deriv() == grad && (is(slope, "ln") || is(slope, "log1p")) {
		return productWhere(func(_ formula, x, _ ir.Ref) ir.Ref { return x }), G.Nodes{scaled, slope, x}
	}
	x, lessOne := operandsOf(slope, "^")
	if y, one := operandsOf(lessOne, "-"); y != factor || !isNumber(one, 1) {
		return nil, nil
	}
	if root, _ := constantOf(factor); root != 0 { // with a constant exponent, only the root of a norm is wrong
		if !s.isNormRoot(x, factor, grad) {
			return nil, nil
		}
		return productWhere(func(_ formula, sum, _ ir.Ref) ir.Ref { return sum }), G.Nodes{scaled, slope, x}
	}
	return productWhere(func(f formula, y, slope ir.Ref) ir.Ref {
		return f.Add(f.Apply(ir.Abs, y), f.Apply(ir.Lt, f.Apply(ir.Abs, slope), f.Constant(math.Inf(1))))
	}), G.Nodes{scaled, slope, factor}
}

// isNormRoot reports whether grad is the gradient of a steep norm that is the given power of a sum.
func (s gradientIndex) isNormRoot(sum, root, grad *G.Node) bool {
	if under(sum, "sumOp") == nil {
		return false
	}
	for _, n := range s.using(grad, sum) {
		if x, y := operandsOf(n, "^"); x == sum && y == root {
			return isSteepNorm(n)
		}
	}
	return false
}

// productWhere is the rule for the product of two operands where a mask is not zero, and for 0 elsewhere.
// The mask is written from a third operand and the second.
func productWhere(mask func(f formula, third, second ir.Ref) ir.Ref) rule {
	return func(b *builder, args []*value) (value, error) {
		product, err := b.pairwise(args, func(f formula, x, y ir.Ref) ir.Ref { return f.Mul(x, y) })
		if err != nil {
			return product, err
		}
		kept, err := b.pairwise([]*value{args[2], args[1]}, mask)
		if err != nil {
			return kept, err
		}
		return b.pairwise([]*value{&product, &kept}, func(f formula, x, kept ir.Ref) ir.Ref { return f.Apply(ir.Where, kept, x) })
	}
}
