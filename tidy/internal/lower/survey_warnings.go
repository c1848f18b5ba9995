package lower

import (
	"fmt"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Warning is a pattern in a graph that is probably a mistake of Gorgonia's builder. It is no
// error, since a right program can have the same pattern.
type Warning struct {
	Kind string
	Text string // what was found, and the remedy
}

func (c *Graph) warn(kind string, about *vertex, format string, args ...any) {
	c.Warnings = append(c.Warnings, Warning{kind, c.Label(about.source()) + ": " + fmt.Sprintf(format, args...)})
}

// findWarnings looks at the nodes that a run needs.
func (c *Graph) findWarnings(whole *G.ExprGraph) {
	c.warnOfMergedSlices(whole)
	c.warnOfTwins(whole)
	if i := slices.IndexFunc(c.all, c.hasDoubtfulGradient); i >= 0 {
		c.warn("second-grad", c.all[i], "gorgonia.Grad was called again, and passed over the nodes that already had a gradient, "+
			"so this variable keeps the first cost's. If the later call was for it too, %s", secondGradRemedy)
	}
	for _, v := range c.all {
		if !v.needed || v.fromGradient {
			continue
		}
		switch kind := stock.OpType(v.node); {
		case merges[kind] != "" && c.isMadeMoreOftenThanItsOperand(whole, v.node):
			c.warnOfMerged(v)
		case kind == "elemBinOp" && len(v.operands) == 2 && v.operands[0] == v.operands[1]:
			if o := v.operands[0]; merges[stock.OpType(o.node)] != "" && !c.isMadeMoreOftenThanItsOperand(whole, o.node) {
				c.warnOfMerged(o)
			}
		case kind == "elemBinOp" && isOddNormOfSigned(v.node):
			c.warn("odd-norm", v, "gorgonia.Norm omits the absolute value for an odd p, so negative elements cancel: write Norm(Abs(x), ...)")
		case kind == "elemBinOp" && hasDefaultScale(v.node):
			c.warn("batch-norm-defaults", v, "gorgonia.BatchNorm's default scale and bias are for each element of the batch, not for each channel: "+
				"use nn.BatchNorm, or pass your own, with a length of 1 on every other axis")
		}
	}
}

func (c *Graph) hasDoubtfulGradient(v *vertex) bool {
	return c.doubtful[v.node] && v.role == variable && c.Computes(v.node.Deriv())
}

// merges names the operations whose hash leaves out something that tells two of them apart.
var merges = map[string]string{
	"softmaxOp":   "SoftMax and LogSoftMax of one node, and Log of a SoftMax,",
	"dropoutOp":   "two Dropouts of one node, and so their masks,",
	"sparsemaxOp": "two Sparsemax of one node, whatever their axes,",
	"ctcLossOp":   "two CTCLoss of one node, whatever their reductions,",
}

func (c *Graph) warnOfMerged(v *vertex) {
	kind, remedy := stock.OpType(v.node), "give the second x2 := G.Reshape(x, x.Shape())"
	if kind == "softmaxOp" {
		remedy += ", or compute a cross-entropy with nn.CrossEntropy"
	}
	c.warn("merged-nodes", v, "Gorgonia takes %s for one node, and this seems to have been made twice. "+
		"If the two were meant to differ, %s", merges[kind], remedy)
}

// isAffordable reports whether a list of the whole graph's nodes is short enough to search.
// The time to survey a subgraph must not grow with the graph around it.
func (c *Graph) isAffordable(nodes G.Nodes) bool { return len(nodes) <= 16*len(c.all) }

// timesMade returns how often a computed node was built, or fewer: G.Grad and a tape machine make the graph forget the repeats.
func (c *Graph) timesMade(whole *G.ExprGraph, n *G.Node) int {
	children := stock.Children(n)
	if len(children) == 0 {
		return 1
	}
	users := stock.Users(whole, children[0])
	if !c.isAffordable(users) {
		return 1
	}
	return max(count(users, n)/count(children, children[0]), 1)
}

func count(nodes G.Nodes, n *G.Node) (times int) {
	for _, o := range nodes {
		if o == n {
			times++
		}
	}
	return times
}

// isMadeMoreOftenThanItsOperand reports whether Gorgonia seems to have merged two calls into n.
// It is false for a model that was built twice over, or once for each subgraph, since the operand is then repeated too.
func (c *Graph) isMadeMoreOftenThanItsOperand(whole *G.ExprGraph, n *G.Node) bool {
	operand := stock.Children(n)[0]
	for stock.OpType(n) == "sliceOp" && under(operand, "sliceOp") != nil { // one call of G.Slice makes a node for each axis
		operand = under(operand, "sliceOp")
	}
	if len(stock.Children(operand)) == 0 && len(c.all) < len(whole.AllNodes()) {
		return false
	}
	times := c.timesMade(whole, n)
	return times > 1 && times > c.timesMade(whole, operand)
}

// warnOfTwins finds the variables and random nodes that were made twice and became one. A name may be
// repeated on purpose, for a state that starts as zeros, but hardly for a weight.
func (c *Graph) warnOfTwins(whole *G.ExprGraph) {
	made := map[*G.Node]int{}
	for _, v := range c.all {
		if v.needed && v.isInput() && (stock.Name(v.node) == "" || v.node.Deriv() != nil || v.isWrt && len(c.Wrt) > 0) {
			made[v.node] = 0
		}
	}
	if len(made) == 0 || !c.isAffordable(stock.Leaves(whole)) {
		return
	}
	for _, n := range stock.Leaves(whole) {
		times, isSuspect := made[n]
		if !isSuspect {
			continue
		}
		made[n]++
		if times != 1 { // only the second time warns
			continue
		}
		if stock.Name(n) == "" {
			c.warn("unnamed-twins", c.byNode[n], "Gorgonia took two unnamed variables or random nodes of one shape for one node: "+
				"give each variable a name, and random nodes different shapes")
		} else {
			c.warn("named-twins", c.byNode[n], "Gorgonia took two weights of this name and shape for one node: "+
				"give each a name of its own, or to tie them make it once")
		}
	}
}

// isOddNormOfSigned reports whether n is the root of a norm with an odd p, whose operand is not plainly positive.
func isOddNormOfSigned(n *G.Node) bool {
	x, p := normOf(n)
	if x == nil || int(p)%2 == 0 || stock.OpType(x) == "softmaxOp" || isRectified(x) {
		return false
	}
	return !slices.ContainsFunc([]string{"abs", "square", "sqrt", "exp", "sigmoid", "softplus"}, func(f string) bool { return is(x, f) })
}

// isRectified reports whether n is a Rectify.
func isRectified(n *G.Node) bool {
	_, mask := operandsOf(n, "⊙")
	return is(mask, ">=")
}

// hasDefaultScale reports whether n multiplies a batch norm by the scale that G.BatchNorm makes, where that is not one for each channel.
func hasDefaultScale(n *G.Node) bool {
	first, last := stock.Children(n)[0], stock.Children(n)[1]
	for _, pair := range [][2]*G.Node{{first, last}, {last, first}} {
		x, scale := under(beforeBroadcast(pair[0]), "BatchNormOp"), beforeBroadcast(pair[1])
		if x != nil && is(n, "⊙") && scale.IsVar() && strings.HasSuffix(stock.Name(scale), "_γ") && len(x.Shape()) > 1 && scale.Shape().TotalSize() > x.Shape()[1] {
			return true
		}
	}
	return false
}
