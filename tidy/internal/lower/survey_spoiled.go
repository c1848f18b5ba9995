package lower

import (
	"cmp"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// G.Grad spoils some gradients in a way that no rule for a single node can correct: every later node is built from the wrong one's shape, or is
// merged with a node of another gradient. Such a gradient, and all that are derived from it, are "rederived": they come from differentiating the program, as under Backprop.

// findSpoiled returns the nodes that G.Grad gave a spoiled gradient, each with its cost, or with nil if that is in doubt.
func (c *Graph) findSpoiled() map[*G.Node]*G.Node {
	var first G.Nodes
	var cuts map[piece]bool
	for _, v := range c.all {
		for _, n := range v.node.DerivOf() {
			switch kind := stock.OpType(n); {
			case !ir.Congruent(v.node.Shape(), n.Shape()):
				first = append(first, n)
			case (kind == "sumOp" || kind == "maxOp") && isSpreadWrongly(n):
				first = append(first, differentiatedOperands(n)...)
			case kind == "concatOp" && slices.Max(n.Shape()) > hashedBounds:
				if cuts == nil {
					cuts = c.piecesOfGradients()
				}
				first = append(first, partsWithoutGradient(n, cuts)...)
			}
		}
	}
	if first == nil {
		return nil
	}
	costs, spoiled := map[*G.Node]*G.Node{}, upstream(differentiatedOperands, first...)
	for n := range spoiled {
		costs[n] = nil
	}
	isTaken := map[*G.Node]bool{}
	for _, cost := range c.costsOfGradients() {
		for n := range upstream(operandsOfTheSameGrad, cost) {
			if isTaken[n] {
				costs[n] = nil
			} else if spoiled[n] {
				costs[n], isTaken[n] = cost, true
			}
		}
	}
	return costs
}

// isSpreadWrongly reports whether G.Grad repeats the gradient of a Sum or a Max along other axes than those that
// were reduced. It goes by the gradient's shape, which for a vector may be that of a row or a column that the vector met.
func isSpreadWrongly(n *G.Node) bool {
	from, to := stock.Children(n)[0].Shape(), n.Shape()
	switch grad := n.Deriv().Shape(); {
	case len(grad) == 0 || from.TotalSize() == to.TotalSize():
		return false
	case len(grad) == len(from):
		return slices.ContainsFunc(stock.FieldsOf(n.Op()).Ints("along"), func(axis int) bool { return axis >= 0 && axis < len(grad) && grad[axis] != 1 })
	default:
		return len(grad) < len(to) || !slices.Equal(grad[:len(to)], to)
	}
}

// piecesOfGradients returns the pieces that the graph's slices take from its gradients.
func (c *Graph) piecesOfGradients() map[piece]bool {
	cuts := map[piece]bool{}
	for _, v := range c.all {
		if p, ok := pieceOf(v.node); ok && len(p.of.DerivOf()) > 0 {
			cuts[p] = true
		}
	}
	return cuts
}

// partsWithoutGradient returns the operands of a Concat whose slice of the Concat's gradient Gorgonia merged with an earlier slice.
func partsWithoutGradient(concat *G.Node, cuts map[piece]bool) (parts G.Nodes) {
	p := piece{of: concat.Deriv(), axis: max(stock.FieldsOf(concat.Op()).Int("axis"), 0)}
	for _, part := range stock.Children(concat) {
		p.start, p.end = p.end, p.end+part.Shape()[p.axis]
		if part.Deriv() != nil && !cuts[p] {
			parts = append(parts, part)
		}
	}
	return parts
}

// costsOfGradients returns the nodes that the graph's gradients were taken of. A subgraph need not have them.
func (c *Graph) costsOfGradients() G.Nodes {
	var all, operands G.Nodes
	for _, v := range c.all {
		for _, n := range v.node.DerivOf() {
			all, operands = append(all, n), append(operands, differentiatedOperands(n)...)
		}
	}
	isOperand := upstream(differentiatedOperands, operands...)
	return slices.DeleteFunc(all, func(n *G.Node) bool { return isOperand[n] })
}

// missing returns the costs of spoiled gradients that a subgraph leaves out.
func (c *Graph) missing(costs map[*G.Node]*G.Node) (missing G.Nodes) {
	for _, cost := range costs {
		if cost != nil && c.byNode[cost] == nil && !slices.Contains(missing, cost) {
			missing = append(missing, cost)
		}
	}
	return missing
}

// replaceSpoiled gives each spoiled gradient a rule that is right.
//
// Gorgonia may have used one node for several gradients that differ, and as a term of others. So the node is given the right gradient of just one owner.
// What Gorgonia built from the node reads a duplicate that has the original rule, and each other sharer gets a duplicate of its own.
func (c *Graph) replaceSpoiled(costs map[*G.Node]*G.Node) {
	if costs == nil {
		return
	}
	isSpoiled := func(n *G.Node) bool { _, is := costs[n]; return is }
	builds, originals := c.gradientBuilders(), map[*vertex]*vertex{}
	var all, duplicates []*vertex
	for _, g := range c.all {
		for i, operand := range g.operands {
			if builds[g.node] && originals[operand] != nil {
				g.operands[i] = originals[operand]
			}
		}
		sharers := g.node.DerivOf()
		if !slices.ContainsFunc(sharers, isSpoiled) || g.role != computed || g.isRefused {
			all = append(all, g)
			continue
		}
		original := &vertex{node: g.node, rule: g.rule, operands: g.operands, foreign: g.foreign, fromGradient: true, isDuplicate: true}
		all, originals[g] = append(all, original, g), original
		give := func(to *vertex, n *G.Node) {
			to.rule, to.operands = identity, []*vertex{original}
			if isSpoiled(n) {
				c.rederive(to, n, costs[n])
			}
		}
		variables := slices.DeleteFunc(slices.Clone(sharers), func(n *G.Node) bool { return !n.IsVar() })
		slices.SortFunc(variables, func(a, b *G.Node) int { return cmp.Compare(a.ID(), b.ID()) })
		owner := slices.Concat(variables, sharers[:1])[0]
		tops := topsOf(sharers)
		other := slices.IndexFunc(variables, func(n *G.Node) bool { return tops[n] != tops[owner] })
		g.isAmbiguous = other >= 0 && slices.ContainsFunc(variables, isSpoiled)
		if g.isAmbiguous {
			g.refuse(fmt.Sprintf("gorgonia.Grad returned this one node for both %q and %q, whose gradients it spoils at a Concat or a Sum: "+
				"read each variable's Grad() after the run, and move them with graph.Step", title(owner), title(variables[other])))
		} else {
			give(g, owner)
		}
		for _, n := range sharers {
			if v := c.byNode[n]; v != nil && (g.isAmbiguous || tops[n] != tops[owner] && (isSpoiled(owner) || isSpoiled(n))) {
				v.ownGradient = &vertex{node: g.node, fromGradient: true, isDuplicate: true, ownGradientOf: v}
				duplicates = append(duplicates, v.ownGradient)
				give(v.ownGradient, n)
			}
		}
		if second := c.byNode[g.node.Deriv()]; second != nil && second.role == computed {
			second.refuse("Gorgonia's gradient of a wide Concat, or of a Sum that meets a row or a column, is wrong, and so is a gradient of that")
		}
	}
	c.setOrder(append(all, duplicates...))
}

// topsOf takes nodes that have one gradient node, in the order in which they got it. It gives each the first of them
// from which that gradient came down through additions alone. Nodes with the same top truly have the same gradient.
func topsOf(sharers G.Nodes) map[*G.Node]*G.Node {
	tops := make(map[*G.Node]*G.Node, len(sharers))
	for _, n := range sharers {
		if tops[n] == nil {
			tops[n] = n
		}
		if first, last := operandsOf(n, "+"); first != nil {
			tops[first], tops[last] = tops[n], tops[n]
		} else if first, _ := operandsOf(n, "-"); first != nil {
			tops[first] = tops[n]
		}
	}
	return tops
}

// gradientBuilders returns the gradients, and the nodes that they are computed from.
func (c *Graph) gradientBuilders() map[*G.Node]bool {
	builds := map[*G.Node]bool{}
	isLeftOver := func(v *vertex) bool { return v.users == 0 && v.keep == notKept && isGradient(v.node) }
	for _, v := range slices.Backward(c.all) {
		if builds[v.node] || len(v.node.DerivOf()) > 0 || isLeftOver(v) {
			builds[v.node] = true
			for _, child := range stock.Children(v.node) {
				builds[child] = true
			}
		}
	}
	return builds
}

// rederive has g compute the gradient of a cost for n.
func (c *Graph) rederive(g *vertex, n, cost *G.Node) {
	if cost == nil || c.hasNestedCosts {
		g.refuse(fmt.Sprintf("Gorgonia's gradient of %q is wrong, and with several costs the graph does not show which was meant: use graph.Backprop", title(n)))
		return
	}
	target := c.byNode[n]
	g.rederives, g.operands = target, []*vertex{c.byNode[cost], c.byNode[cost.Deriv()]}
	g.rule = func(b *builder, args []*value) (value, error) {
		return b.rederived(target, g.operands[0], args[0], args[1])
	}
}
