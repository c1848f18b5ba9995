package lower

import (
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file tells the nodes that a graph's author made from those that G.Grad made. A node's group is not enough: Gorgonia
// puts only some of its own nodes in the groups for gradients, and also any of the author's that it happens to build again.

// isGradient reports whether n is in one of those groups.
func isGradient(n *G.Node) bool {
	group := stock.Group(n)
	return group == "gradients" || group == "undifferentiated nodes"
}

// isDerivative reports whether n computes the gradient of some node. It is false for a leaf: the constant 1 is the gradient of a cost, but has other uses too.
func isDerivative(n *G.Node) bool { return len(n.DerivOf()) > 0 && len(stock.Children(n)) > 0 }

// findOrigins sets fromGradient, byAuthor and usedByAuthor. A call of G.Grad makes its nodes one after another. Such a run
// is taken to begin at a node that depends on a gradient, and to end before the next node that has a gradient of its own.
func (c *Graph) findOrigins() {
	inGrad := false
	for _, v := range c.all {
		for _, child := range stock.Children(v.node) {
			operand := c.byNode[child]
			// G.Grad's 1 - y, x + 1 and p - 1 share the constant 1 with the cost's gradient, but do not depend on that.
			v.fromGradient = v.fromGradient || operand != nil && operand.fromGradient ||
				len(child.DerivOf()) > 0 && isGradient(v.node) && !is(v.node, "+") && !is(v.node, "-")
		}
		v.fromGradient = v.fromGradient || isDerivative(v.node)
		inGrad = v.fromGradient || inGrad && v.node.Deriv() == nil
		v.byAuthor = !inGrad
		if v.byAuthor {
			for _, operand := range v.operands {
				operand.usedByAuthor = true
			}
		}
	}
}

// isRoot reports whether v is a result of the graph as its author wrote it. A subgraph may lack some users of a node.
func (v *vertex) isRoot(hasAllUsers bool) bool {
	switch {
	case v.isSkipped:
		return false
	case hasAllUsers && v.role == computed && v.byAuthor && !v.usedByAuthor && !isComparison(v.node): // the gradient of a Max begins with one
		return true // though G.Grad may have made it again, as it makes a Sigmoid for a Softplus
	case v.users == 0: // G.Grad leaves behind the gradients of operands that nobody asked about
		return len(v.node.DerivOf()) > 0 || !isGradient(v.node)
	}
	isCost := v.node.Deriv() != nil && !v.hasDifferentiatedUser
	return isCost || v.users == 1 && v.lastUser.role == read
}

// training finds the statements that train: each G.Set of a value that depends on a gradient.
// It caches whether each node depends on a gradient. The outer key is the one leaf that counts as a gradient, or nil.
type training map[*G.Node]map[*G.Node]bool

// includes reports whether a G.Set trains.
func (t training) includes(set *G.Node) bool {
	target, value := stock.Children(set)[0], stock.Children(set)[1]
	seed := target.Deriv() // a scalar that is only added to the cost has the constant 1
	if seed != nil && len(stock.Children(seed)) > 0 {
		seed = nil
	}
	if t[seed] == nil {
		t[seed] = map[*G.Node]bool{}
	}
	depends := t[seed]
	for todo := (G.Nodes{value}); len(todo) > 0; {
		n, waiting := todo[len(todo)-1], len(todo)
		isAGradient := n == seed || isDerivative(n)
		for _, child := range stock.Children(n) {
			if _, known := depends[child]; !known && !isAGradient {
				todo = append(todo, child)
			}
		}
		if len(todo) == waiting {
			depends[n] = isAGradient || slices.ContainsFunc(stock.Children(n), func(child *G.Node) bool { return depends[child] })
			todo = todo[:waiting-1]
		}
	}
	return depends[value]
}

// differentiatedOperands returns the operands of n that G.Grad takes a gradient back to, and that have one.
func differentiatedOperands(n *G.Node) (operands G.Nodes) {
	op, ok := n.Op().(G.SDOp)
	children := stock.Children(n)
	if !ok || len(children) == 0 {
		return nil
	}
	passes := op.DiffWRT(len(children))
	for i, child := range children {
		if i < len(passes) && passes[i] && child.Deriv() != nil {
			operands = append(operands, child)
		}
	}
	return operands
}

// upstream returns the given nodes and all that they depend on, following only the operands that the function lists.
func upstream(operands func(*G.Node) G.Nodes, nodes ...*G.Node) map[*G.Node]bool {
	found := map[*G.Node]bool{}
	for todo := slices.Clone(nodes); len(todo) > 0; {
		n := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if !found[n] {
			found[n], todo = true, append(todo, operands(n)...)
		}
	}
	return found
}
