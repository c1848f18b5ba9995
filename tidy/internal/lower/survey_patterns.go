package lower

import (
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file matches patterns of nodes. Most of its functions take nil, and give nil or false for it, so that they can be chained.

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

// firstOperand returns n's first operand, or n itself if it has none.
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

// isNumber reports whether n is the constant x, as nearly as its type can hold that.
func isNumber(n *G.Node, x float64) bool {
	return n != nil && stock.IsConstant(n) && (n.Value().Data() == x || n.Value().Data() == float32(x))
}

// isLogSoftMax reports whether n is a log-softmax. If axes are given, it must be along one of them.
func isLogSoftMax(n *G.Node, axes ...int) bool {
	if n == nil || stock.OpType(n) != "softmaxOp" {
		return false
	}
	f := stock.FieldsOf(n.Op())
	return f.Bool("isLog") && (len(axes) == 0 || slices.Contains(axes, f.Int("axis")))
}

// constantOf returns the number that n is, if it is a constant float.
func constantOf(n *G.Node) (float64, bool) {
	if n != nil && stock.IsConstant(n) {
		switch x := n.Value().Data().(type) {
		case float32:
			return float64(x), true
		case float64:
			return x, true
		}
	}
	return 0, false
}

var comparisons = []string{"<", "<=", ">", ">=", "==", "!="}

func isComparison(n *G.Node) bool {
	return slices.ContainsFunc(comparisons, func(symbol string) bool { return is(n, symbol) })
}

// isView reports whether n only shows some of its first operand's elements.
func isView(n *G.Node) bool {
	switch stock.OpType(n) {
	case "sliceOp", "reshapeOp", "transposeOp", "atOp":
		return true
	}
	return isNarrow(n.Op())
}

// beforeBroadcast returns what n is a broadcast of.
func beforeBroadcast(n *G.Node) *G.Node {
	for n != nil && (stock.OpType(n) == "repeatOp" || stock.OpType(n) == "reshapeOp") {
		n = stock.Children(n)[0]
	}
	return n
}
