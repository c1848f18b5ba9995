package lower

import (
	"errors"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Gorgonia makes some mistakes while it builds the graph. Where the nodes show one
// beyond doubt, a rule computes what was meant, or refuses.

// gradientIndex finds the nodes that a gradient belongs to, by one of their operands. A plain
// search would be quadratic, since all the terms of a long sum have the same node for their gradient.
type gradientIndex map[*G.Node]map[*G.Node]G.Nodes

// using returns a short list that includes every node which has the gradient grad and takes operand.
func (s gradientIndex) using(grad, operand *G.Node) G.Nodes {
	all := grad.DerivOf()
	if len(all) < 8 {
		return all // the caller checks their operands anyway
	}
	if s[grad] == nil {
		s[grad] = map[*G.Node]G.Nodes{}
		for _, n := range all {
			for _, child := range slices.Compact(slices.Clone(stock.Children(n))) {
				s[grad][child] = append(s[grad][child], n)
			}
		}
	}
	return s[grad][operand]
}

// correction returns the rule that corrects, shortens or refuses n, with the operands that the rule takes, or nil if n needs none.
func (s gradientIndex) correction(n *G.Node) (rule, G.Nodes) {
	switch stock.OpType(n) {
	case "elemBinOp":
		if r, operands := sumOfNarrowGradients(n); r != nil {
			return r, operands
		}
		if len(firstOperand(n).DerivOf()) > 0 && is(n, "÷") {
			grad, divisor := operandsOf(n, "÷")
			if r, operands := wrongNormGradient(grad, divisor); r != nil {
				return r, operands
			}
			return s.wrongQuotient(n, grad, divisor)
		}
		if r, operands := s.wrongPowGradient(n); r != nil {
			return r, operands
		}
		return spoiledCrossEntropy(n), nil
	case "elemUnaryOp":
		return wrongLogSumExp(n), nil
	case "yoloOp":
		return yoloWithinRange, stock.Children(n)
	case "linAlgBinOp":
		return s.wrongOuterGradient(n)
	}
	return nil, nil
}

// refusal returns a rule that fails.
func refusal(why string) rule {
	return func(*builder, []*value) (value, error) { return value{}, errors.New(why) }
}

// wrongQuotient finds the gradients of InverseSqrt and Log2, which divide where they should multiply.
func (s gradientIndex) wrongQuotient(n, grad, divisor *G.Node) (rule, G.Nodes) {
	var (
		name    string
		operand *G.Node
		right   func(f formula, grad, operand ir.Ref) ir.Ref
	)
	two, cube := operandsOf(divisor, "⊙")
	if y, _ := operandsOf(cube, "cube"); isNumber(two, 2) && is(y, "invSqrt") && y.Deriv() == grad {
		name, operand = "InverseSqrt", y // a Neg follows
		right = func(f formula, grad, y ir.Ref) ir.Ref { return f.Mul(grad, y, y, y, f.Constant(0.5)) }
	}
	x, ln2 := operandsOf(divisor, "÷")
	if isNumber(ln2, math.Ln2) && slices.ContainsFunc(s.using(grad, x), func(y *G.Node) bool { return is(y, "log2") && stock.Children(y)[0] == x }) {
		name, operand = "Log2", x
		right = func(f formula, grad, x ir.Ref) ir.Ref { return f.Div(grad, f.Mul(x, f.Constant(math.Ln2))) }
	}
	switch {
	case right == nil:
		return nil, nil
	case n.Deriv() != nil:
		return refusal("Gorgonia's gradient of " + name + " is wrong, and so is a gradient of that: write it with Sqrt or Log"), nil
	}
	return func(b *builder, args []*value) (value, error) { return b.pairwise(args, right) }, G.Nodes{grad, operand}
}

// wrongOuterGradient finds the gradients of OuterProd(x, y). With G for that of the
// result, they should be Gy and Gᵀx, but Gorgonia builds Gᵀx and Gᵀy. If a vector is used in several
// outer products with one G, Gorgonia adds the same node once for each. That node then gets the mean of the right terms.
func (s gradientIndex) wrongOuterGradient(n *G.Node) (rule, G.Nodes) {
	operatorOf := func(n *G.Node) int {
		if stock.OpType(n) != "linAlgBinOp" {
			return -1
		}
		return stock.FieldsOf(n.Op()).Enum("āBinaryOperator")
	}
	grad, vector := stock.Children(n)[0], stock.Children(n)[1]
	if len(grad.DerivOf()) == 0 || operatorOf(n) != matVecMul || !stock.FieldsOf(n.Op()).Bool("transA") {
		return nil, nil
	}
	operands := G.Nodes{grad}
	var transposed []bool
	for _, outer := range s.using(grad, vector) {
		if operatorOf(outer) != outerProd {
			continue
		}
		for i, child := range stock.Children(outer) {
			if child == vector {
				operands, transposed = append(operands, stock.Children(outer)[1-i]), append(transposed, i == 1)
			}
		}
	}
	switch {
	case transposed == nil:
		return nil, nil
	case n.Deriv() != nil:
		return refusal("Gorgonia's gradient of OuterProd is wrong, and so is a gradient of that: multiply a column by a row"), nil
	}
	return func(b *builder, args []*value) (value, error) {
		if err := floats(args...); err != nil {
			return value{}, err
		}
		f := b.formula(args[0].dtype, []int{vector.Shape().TotalSize()})
		sum := f.Constant(0)
		for i, other := range args[1:] {
			term, err := b.matrixTimesVector(args[0], other, transposed[i])
			if err != nil {
				return value{}, err
			}
			sum = f.Add(sum, f.of(term))
		}
		return f.value(f.Div(sum, f.Count(len(transposed)))), nil
	}, operands
}

// yoloWithinRange keeps float32s within the range in which math32's Exp is right. Every output has levelled off by then.
func yoloWithinRange(b *builder, args []*value) (value, error) {
	if x := args[0]; x.dtype == tensor.Float32 {
		f := b.like(*x)
		y := f.value(f.Apply(ir.Min, f.Apply(ir.Max, f.of(*x), f.Constant(kernel.LeastExp32)), f.Constant(kernel.MostExp32)))
		args = []*value{&y}
	}
	return b.callOperation(args), nil
}

// wrongLogSumExp finds log(Σ exp(x - max x) + max x).
func wrongLogSumExp(n *G.Node) rule {
	inner, _ := operandsOf(n, "ln")
	sum, top := operandsOf(inner, "+")
	shifted, _ := operandsOf(under(sum, "sumOp"), "exp")
	if x, subtracted := operandsOf(shifted, "-"); x == nil || subtracted != top || under(top, "maxOp") != x {
		return nil
	}
	return refusal("gorgonia.LogSumExp adds the maximum inside the logarithm, which is wrong: " +
		"write max + Log(Sum(Exp(x - max))), or for a cross-entropy use nn.CrossEntropy")
}

// spoiledCrossEntropy finds (1 - target) * log(1 - p), where p has become a log-softmax.
func spoiledCrossEntropy(n *G.Node) rule {
	if !stock.IsConstant(firstOperand(firstOperand(n))) {
		return nil
	}
	complement, log := operandsOf(n, "⊙")
	if one, _ := operandsOf(complement, "-"); !isNumber(one, 1) {
		return nil
	}
	difference, _ := operandsOf(log, "ln")
	one, p := operandsOf(difference, "-")
	negated, _ := operandsOf(log, "log1p")
	if q, _ := operandsOf(negated, "neg"); !isLogSoftMax(q) && (!isNumber(one, 1) || !isLogSoftMax(p)) {
		return nil
	}
	return refusal("gorgonia.Log turned a softmax into its logarithm, which spoils BinaryXent: add a small constant to the softmax first")
}
