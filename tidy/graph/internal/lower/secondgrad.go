package lower

import (
	"cmp"
	"slices"

	G "gorgonia.org/gorgonia"
)

// G.Grad passes over a node that an earlier call gave a gradient, and so drops all that would have gone through
// it. For a variable it returns the earlier gradient. That is harmless if the later call was for other variables
// only, which the graph does not always show. So it is refused where it is certain, and otherwise warned of.

const secondGradRemedy = "give each cost a machine of its own with graph.Backprop, or a graph of its own"

// findSecondGrad sets secondGrad to a node that was passed over, if that bears on the gradient of a variable.
func (c *Graph) findSecondGrad() {
	var doubtful, certain G.Nodes
	note := func(operand *G.Node, isCertain bool) {
		if doubtful = append(doubtful, operand); isCertain && !operand.IsVar() {
			certain = append(certain, operand)
		}
	}
	costs := 0
	for _, g := range c.all {
		for i, n := range g.node.DerivOf() {
			if v := c.byNode[n]; v != nil {
				v.turn = int32(i)
			}
		}
	}
	for _, v := range c.all {
		if v.role != computed || v.node.Deriv() == nil {
			continue
		}
		if !v.feedsOn {
			costs++
		}
		isEarlier := func(child *G.Node) bool { return child.Deriv() != nil && c.compareTurns(child, v.node) < 0 }
		if !slices.ContainsFunc(*childrenOf(v.node), isEarlier) || typeName(v.node.Op()) == "" { // a user's gradient need not depend on the result's
			continue
		}
		operands := differentiatedOperands(v.node)
		// It was on the way to some variable, so one of its operands was too.
		hasNoOther := !slices.ContainsFunc(operands, func(n *G.Node) bool { return n.IsVar() || !isEarlier(n) })
		for _, operand := range operands {
			if isEarlier(operand) {
				note(operand, hasNoOther)
			}
		}
	}
	if costs > 1 {
		c.findMissingTerms(note)
	}
	if doubtful == nil {
		return
	}
	c.secondGrad, c.doubted = doubtful[0], c.gradientsUpstream(doubtful)
	why := "gorgonia.Grad was called again, and passed over the nodes that already had a gradient, so this one is wrong for the later cost: " + secondGradRemedy
	for _, g := range slices.Concat(c.gradientsUpstream(certain), c.laterGradientsUpstream(doubtful)) {
		g.refuse(why)
	}
}

// compareTurns orders two nodes by when they were given their gradients. In one call, a node comes before its operands.
func (c *Graph) compareTurns(a, b *G.Node) int {
	if a.Deriv() == b.Deriv() && c.byNode[a.Deriv()] != nil {
		return cmp.Compare(c.byNode[a].turn, c.byNode[b].turn)
	}
	return cmp.Compare(rank(a.Deriv()), rank(b.Deriv()))
}

// findMissingTerms notes the operands of costs whose gradient is the sum of fewer terms than they have users.
// The order of turns cannot show those, since every cost has the same constant for its gradient.
func (c *Graph) findMissingTerms(note func(operand *G.Node, isCertain bool)) {
	type users struct {
		count            int
		hasCost, hasFork bool // one has a leaf for its gradient; one has other operands
	}
	var operands G.Nodes
	of := map[*G.Node]users{}
	for _, v := range c.all {
		if v.node.Deriv() == nil || v.role != computed {
			continue
		}
		all := differentiatedOperands(v.node)
		for _, n := range all {
			u := of[n]
			if u.count == 0 {
				operands = append(operands, n)
			}
			of[n] = users{u.count + 1, u.hasCost || rank(v.node.Deriv()) < 0, u.hasFork || len(all) > 1}
		}
	}
	for _, n := range operands {
		u, terms := of[n], 1
		for sum := n.Deriv(); terms < u.count && is(sum, "+"); sum = (*childrenOf(sum))[0] {
			terms++
		}
		if u.hasCost && terms < u.count {
			note(n, !u.hasFork)
		}
	}
}

// gradientsUpstream returns the gradients of the variables that some nodes depend on, if they are computed in this graph.
func (c *Graph) gradientsUpstream(nodes G.Nodes) (gradients []*vertex) {
	for n := range upstream(nodes...) {
		if g := c.byNode[n.Deriv()]; n.IsVar() && g != nil && g.role == computed {
			gradients = append(gradients, g)
		}
	}
	return gradients
}

// laterGradientsUpstream returns those of them that the later call made, which lack what it dropped.
// They are newer than a gradient that it dropped, which a discriminator's are after its generator's.
func (c *Graph) laterGradientsUpstream(passedOver G.Nodes) []*vertex {
	isPassedOver := map[*G.Node]bool{}
	for _, n := range passedOver {
		isPassedOver[n] = !n.IsVar()
	}
	var inner G.Nodes
	var newest int64
	for _, v := range c.all {
		for _, child := range *childrenOf(v.node) {
			if isPassedOver[child] && v.node.Deriv() != nil && rank(child.Deriv()) < rank(v.node.Deriv()) {
				inner, newest = append(inner, child), max(newest, rank(v.node.Deriv()))
			}
		}
	}
	return slices.DeleteFunc(c.gradientsUpstream(inner), func(g *vertex) bool { return rank(g.node) < newest })
}
