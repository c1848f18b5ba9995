package lower

import (
	"errors"
	"math"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Gorgonia makes some mistakes while it builds the graph. Where the nodes show one
// beyond doubt, a rule computes what was meant, or refuses.

// gradientIndex finds the nodes that have a gradient, by an operand of theirs. A sum of thousands of terms gives them all the same one.
type gradientIndex map[*G.Node]map[*G.Node]G.Nodes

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

// correction returns that rule for n and its operands, or nil.
func (s gradientIndex) correction(n *G.Node) (rule, G.Nodes) {
	switch stock.OpType(n) {
	case "elemBinOp":
		if grad, divisor := operandsOf(n, "÷"); grad != nil {
			if r, operands := wrongNormGradient(grad, divisor); r != nil {
				return r, operands
			}
			return s.wrongQuotient(n, grad, divisor)
		}
		if r, operands := s.wrongPowGradient(n); r != nil {
			return r, operands
		}
		return spoiltCrossEntropy(n), nil
	case "elemUnaryOp":
		return wrongLogSumExp(n), nil
	case "yoloOp":
		return yoloWithinRange, stock.Children(n)
	case "linAlgBinOp":
		return s.wrongOuterGradient(n)
	}
	return nil, nil
}

// is reports whether n is the elementwise operation that prints as symbol.
func is(n *G.Node, symbol string) bool {
	if n == nil {
		return false
	}
	switch stock.OpType(n) {
	case "elemUnaryOp":
		return n.Op().String() == symbol
	case "elemBinOp":
		return strings.HasPrefix(n.Op().String(), symbol+" ")
	}
	return false
}

// operandsOf returns n's first and last operand if it is the given operation, and otherwise nils.
func operandsOf(n *G.Node, symbol string) (first, last *G.Node) {
	if !is(n, symbol) {
		return nil, nil
	}
	children := stock.Children(n)
	return children[0], children[len(children)-1]
}

// firstOperand returns n itself if it has none.
func firstOperand(n *G.Node) *G.Node {
	if children := stock.Children(n); len(children) > 0 {
		return children[0]
	}
	return n
}

// under returns n's first operand if its operation is of the given type, and otherwise nil.
func under(n *G.Node, kind string) *G.Node {
	if n == nil || stock.OpType(n) != kind {
		return nil
	}
	return stock.Children(n)[0]
}

func isNumber(n *G.Node, x float64) bool {
	if n == nil || !stock.IsConstant(n) {
		return false
	}
	return n.Value().Data() == x || n.Value().Data() == float32(x)
}

// isLogSoftMax reports whether n is one, along any of the axes if some are given.
func isLogSoftMax(n *G.Node, axes ...int) bool {
	if n == nil || stock.OpType(n) != "softmaxOp" {
		return false
	}
	f := stock.FieldsOf(n.Op())
	return f.Bool("isLog") && (len(axes) == 0 || slices.Contains(axes, f.Int("axis")))
}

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
// result, they should be Gy and Gᵀx, and Gorgonia builds Gᵀx and Gᵀy. One such node
// stands for each place in which its vector is used, so it gets their mean.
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
	return refusal("gorgonia.LogSumExp adds the maximum inside the logarithm, which is wrong: write max + Log(Sum(Exp(x - max)))")
}

// spoiltCrossEntropy finds (1 - target) * log(1 - p), where p has become a log-softmax.
func spoiltCrossEntropy(n *G.Node) rule {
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
