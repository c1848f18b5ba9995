package lower

import (
	"cmp"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file decides which nodes have a value after a run, which gradients are added up, and so which nodes run at all.

// chooseResults marks the nodes of g whose values its user reads.
func (c *Graph) chooseResults(g, whole *G.ExprGraph) error {
	if c.Slots != nil {
		return cmp.Or(c.checkFunction(), c.chooseFunctionResults(whole))
	}
	var roots G.Nodes
	if whole != g {
		roots = stock.Roots(g)
	}
	for _, n := range slices.Concat(c.Outputs, roots) {
		switch v := c.byNode[n]; {
		case v != nil:
			v.keep = keptInScope
		case n == nil || !stock.IsConstant(n): // a graph holds a copy of a constant, and both have their value
			return notInGraph("Outputs", n)
		}
	}
	for _, n := range c.Duals {
		if n == nil || n.Graph() != whole {
			return notInGraph("BindDualValues", n)
		}
		if v := c.byNode[n]; v != nil {
			v.keep = keptInScope
		}
	}
	for _, v := range c.all {
		if v.isRoot(whole == g) {
			v.keep = keptInScope
		}
	}
	if c.Backprop {
		return c.chooseBackprop(whole)
	}
	return nil
}

// gradientOf returns the vertex that computes v's gradient, or nil.
func (c *Graph) gradientOf(v *vertex) *vertex {
	if v == nil || v.isDuplicate {
		return nil
	}
	return cmp.Or(v.ownGradient, c.byNode[v.node.Deriv()])
}

// chooseGradients decides which of G.Grad's gradients are added to a node's own, and which are only kept on their nodes.
func (c *Graph) chooseGradients() {
	if c.Slots != nil {
		return
	}
	listed := make(map[*G.Node]bool, len(c.Duals))
	for _, n := range c.Duals {
		listed[n] = true
	}
	for _, v := range c.all {
		if c.Trace && !v.isSkipped && (!v.isDuplicate || v.ownGradientOf != nil) {
			v.keep = keptInScope
		}
	}
	var accumulated, kept []*vertex
	isAddedTo := map[*G.Node]bool{}
	for _, v := range c.all {
		gradient := c.gradientOf(v)
		switch {
		case gradient == nil, v.isWrt:
		case c.BindDuals && (listed[v.node] || len(listed) == 0 && (v.isInput() || v.keep != notKept)):
			if gradient.addsTo == nil {
				accumulated = append(accumulated, gradient)
			}
			gradient.addsTo, isAddedTo[v.node] = append(gradient.addsTo, v.node), true
		case v.isInput():
			kept = append(kept, gradient)
		}
	}
	isRead := map[*vertex]bool{} // the user reads its node's value, so InPlace must leave one there
	for _, n := range c.Outputs {
		isRead[c.byNode[n]] = true
		if gradient := c.gradientOf(c.byNode[n]); gradient != nil {
			kept = append(kept, gradient)
			isRead[gradient] = isRead[gradient] || !isAddedTo[n]
		}
	}
	for _, v := range kept {
		v.keep = keptInScope
	}
	for _, v := range accumulated {
		v.keep = keptUnscoped
		if c.InPlace && !c.Trace && !isRead[v] {
			v.keep = onlyAdded
		}
		// If a variable with no gradient of its own reads this node, a solver will overwrite it, so each run gives it a new buffer.
		if !v.isDuplicate && slices.ContainsFunc(v.node.DerivOf(), func(n *G.Node) bool { return n.IsVar() && !isAddedTo[n] }) {
			v.keep = keptInScope
		}
	}
	for _, v := range c.all {
		if v.isAmbiguous && !slices.Contains(c.Outputs, v.node) {
			v.keep = notKept
		}
	}
}

func notInGraph(option string, n *G.Node) error {
	if n == nil {
		return fmt.Errorf("graph: %s was given a nil node", option)
	}
	return fmt.Errorf("graph: %s was given node %q, which is not in this graph", option, title(n))
}

// markNeeded marks the vertices that are kept, and all that they depend on.
func (c *Graph) markNeeded() {
	var todo []*vertex
	for _, v := range c.all {
		if v.keep != notKept {
			todo = append(todo, v)
		}
	}
	for len(todo) > 0 {
		v := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if !v.needed {
			v.needed = true
			if v.rederives != nil {
				v.rederives.isRederived = true
			}
			todo = append(append(todo, v.operands...), v.filledBy...)
		}
	}
}

// chooseBackprop marks the nodes that Backprop was given.
func (c *Graph) chooseBackprop(whole *G.ExprGraph) error {
	cost := c.byNode[c.Cost]
	if cost == nil {
		return notInGraph("Backprop", c.Cost)
	}
	if !isFloat(c.Cost) {
		return fmt.Errorf("graph: Backprop needs a cost that is one float, and %q is not of floats", title(c.Cost))
	}
	if c.Cost.Shape().TotalSize() > 1 {
		return fmt.Errorf("graph: Backprop needs a cost that is one float, and %q has the shape %v: take its Sum or Mean", title(c.Cost), c.Cost.Shape())
	}
	cost.keep = keptInScope
	for _, v := range c.all {
		v.isWrt = len(c.Wrt) == 0 && v.role == variable && isFloat(v.node)
		if v.isWrt {
			c.wrt = append(c.wrt, v.node)
		}
	}
	seen := make(map[*G.Node]bool, len(c.Wrt))
	for _, n := range c.Wrt {
		v := c.byNode[n]
		switch {
		case n == nil || n.Graph() != whole && !stock.IsConstant(n) || v == nil && !n.IsVar():
			return notInGraph("Backprop", n)
		case !isFloat(n) || stock.IsConstant(n):
			return fmt.Errorf("graph: Backprop was given %q, which has no gradient: it is a constant, or not of floats", title(n))
		case seen[n]:
			continue
		case v != nil:
			v.isWrt, v.keep = true, keptInScope
		}
		c.wrt, seen[n] = append(c.wrt, n), true
	}
	return nil
}

func isFloat(n *G.Node) bool {
	if r := roleOf(n); r == read || r == assign {
		return false
	}
	return n.Dtype() == tensor.Float32 || n.Dtype() == tensor.Float64
}
