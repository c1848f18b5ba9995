package lower

import (
	"cmp"
	"maps"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// G.Grad skips a node that an earlier call gave a gradient, and so drops all that would have gone through
// it. For a variable it returns the earlier gradient. That is harmless if the later call was for other variables
// only, which the graph does not always show. So it is refused where it is certain, and otherwise warned of.

const secondGradRemedy = "give each cost a machine of its own with graph.Backprop, or a graph of its own"

// secondGrad is what a later call has skipped.
type secondGrad struct {
	doubtful map[*G.Node]bool // the nodes whose gradient is the earlier cost's, though the later depends on them too
	wrong    G.Nodes          // the variables that the later call was surely for
}

// checkSecondGrad refuses the gradients that are surely wrong, and notes those that may be.
func (c *Graph) checkSecondGrad(isWhole bool) {
	searched := c
	isCost := func(v *vertex) bool {
		return v.node.Deriv() != nil && rank(v.node.Deriv()) < 0 && !v.hasDifferentiatedUser
	}
	if !isWhole && !slices.ContainsFunc(c.all, isCost) {
		// A subgraph of gradients alone does not say which cost they are meant for, so all count.
		if costs := c.costsOfGradients(); len(costs) > 0 {
			searched = new(Graph)
			searched.collect(costs)
		}
	}
	found := searched.findSecondGrad()
	c.doubtful = found.doubtful
	for n := range c.doubtful {
		c.hasNestedCosts = c.hasNestedCosts || !n.IsVar() && rank(n.Deriv()) < 0
	}
	for _, n := range found.wrong {
		if g := c.byNode[n.Deriv()]; g != nil && g.role == computed {
			g.refuse("gorgonia.Grad was called again, and passed over the nodes that already had a gradient, so this one is wrong for the later cost: " + secondGradRemedy)
		}
	}
}

// findSecondGrad looks for operands that were given their gradient before their user was.
func (c *Graph) findSecondGrad() secondGrad {
	var doubtful, certain G.Nodes
	note := func(operand *G.Node, isCertain bool) {
		doubtful = append(doubtful, operand)
		if isCertain && !operand.IsVar() {
			certain = append(certain, operand)
		}
	}
	costs := 0
	isNumbered := map[*G.Node]bool{}
	for _, v := range c.all {
		if g := v.node.Deriv(); g != nil && len(g.DerivOf()) > 1 && !isNumbered[g] {
			isNumbered[g] = true
			for i, n := range g.DerivOf() {
				if sharer := c.byNode[n]; sharer != nil {
					sharer.gradientOrder = int32(i)
				}
			}
		}
	}
	for _, v := range c.all {
		if v.role != computed || v.node.Deriv() == nil {
			continue
		}
		if !v.hasDifferentiatedUser {
			costs++
		}
		isEarlier := func(child *G.Node) bool { return child.Deriv() != nil && c.isEarlier(child, v.node) }
		if !slices.ContainsFunc(stock.Children(v.node), isEarlier) || isUsers(v.node) { // a user's gradient need not depend on the result's
			continue
		}
		operands := differentiatedOperands(v.node)
		// The later call reached this node on its way to some variable. If no other operand leads to one, it was meant to go through these.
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
		return secondGrad{}
	}
	return secondGrad{upstream(differentiatedOperands, doubtful...), append(variablesUpstream(certain), c.laterVariablesUpstream(doubtful)...)}
}

// isEarlier reports whether an operand was given its gradient before its user was, which one call never does.
func (c *Graph) isEarlier(operand, user *G.Node) bool {
	if operand.Deriv() == user.Deriv() {
		return c.byNode[operand].gradientOrder < c.byNode[user].gradientOrder
	}
	return hasOlderGradient(operand, user)
}

// hasOlderGradient reports whether an operand's gradient is older than any node that its user's can pass on to it.
func hasOlderGradient(operand, user *G.Node) bool {
	return rank(operand.Deriv()) < rank(oldestPassed(user, operand))
}

// oldestPassed returns the oldest node that a user's gradient can pass on to an operand. That is
// the gradient itself, unless the user negates a negation, since Gorgonia builds -(-g) as g.
func oldestPassed(user, operand *G.Node) *G.Node {
	if negated, _ := operandsOf(user.Deriv(), "neg"); negated != nil {
		if _, subtracted := operandsOf(user, "-"); subtracted == operand || is(user, "neg") {
			return negated
		}
	}
	return user.Deriv()
}

// hasSeed reports whether n's gradient is a leaf, as a cost's is, or the negation of one.
func hasSeed(n *G.Node) bool {
	negated, _ := operandsOf(n.Deriv(), "neg")
	return rank(cmp.Or(negated, n.Deriv())) < 0
}

// operandsOfTheSameGrad leaves out of n's differentiated operands those whose gradient is plainly an earlier call's.
func operandsOfTheSameGrad(n *G.Node) G.Nodes {
	return slices.DeleteFunc(differentiatedOperands(n), func(operand *G.Node) bool {
		return !isUsers(n) && hasOlderGradient(operand, n)
	})
}

// findMissingTerms notes the operands of costs whose gradient is the sum of fewer terms than they have users.
// gradientOrder cannot show those, since every cost has the same constant for its gradient.
func (c *Graph) findMissingTerms(note func(operand *G.Node, isCertain bool)) {
	type users struct {
		count   int
		hasCost bool // some user has a leaf for its gradient
		hasFork bool // some user has other differentiated operands
	}
	var operands G.Nodes
	of := map[*G.Node]users{}
	isInherited := map[[2]*G.Node]bool{} // the pairs of an operand and the gradient of one of its users
	for _, v := range c.all {
		if v.node.Deriv() == nil || v.role != computed {
			continue
		}
		all := differentiatedOperands(v.node)
		for _, n := range all {
			u := of[n]
			isInherited[[2]*G.Node{n, v.node.Deriv()}] = true
			if u.count == 0 {
				operands = append(operands, n)
			}
			of[n] = users{u.count + 1, u.hasCost || hasSeed(v.node), u.hasFork || len(all) > 1}
		}
	}
	for _, n := range operands {
		u, terms := of[n], 1
		for sum := n.Deriv(); terms < u.count && is(sum, "+") && !isInherited[[2]*G.Node{n, sum}]; sum = stock.Children(sum)[0] {
			terms++
		}
		if u.hasCost && terms < u.count {
			note(n, !u.hasFork)
		}
	}
}

// variablesUpstream returns the variables with gradients that some nodes depend on.
func variablesUpstream(nodes G.Nodes) G.Nodes {
	return slices.DeleteFunc(slices.Collect(maps.Keys(upstream(differentiatedOperands, nodes...))), func(n *G.Node) bool { return !n.IsVar() })
}

// laterVariablesUpstream returns the variables behind the skipped nodes whose gradients the later call made, and which therefore lack a term.
// Their gradients are newer than the term that was dropped, as a discriminator's are after its generator's.
func (c *Graph) laterVariablesUpstream(skipped G.Nodes) G.Nodes {
	isSkipped := map[*G.Node]bool{}
	for _, n := range skipped {
		isSkipped[n] = !n.IsVar()
	}
	var inner G.Nodes
	var newest int64
	for _, v := range c.all {
		for _, child := range stock.Children(v.node) {
			if isSkipped[child] && v.node.Deriv() != nil && hasOlderGradient(child, v.node) {
				inner, newest = append(inner, child), max(newest, rank(oldestPassed(v.node, child)))
			}
		}
	}
	return slices.DeleteFunc(variablesUpstream(inner), func(n *G.Node) bool { return rank(n.Deriv()) < newest })
}
