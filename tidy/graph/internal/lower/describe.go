package lower

import (
	"fmt"
	"strconv"
	"strings"

	G "gorgonia.org/gorgonia"
)

// Failure wraps err with what the source of an instruction is, and where in the model.
func (c *Graph) Failure(source int32, err error) error {
	v := c.all[source]
	about := c.whereabouts(v)
	if isNamed(v.node) && !v.isGiven() {
		about = append([]string{operationName(v.node)}, about...)
	}
	return fmt.Errorf("graph: node %q: %w (%s)", title(v.node), err, strings.Join(about, ", "))
}

// Label names the source of an instruction, so that no other has the same label.
func (c *Graph) Label(source int32) string {
	v := c.all[source]
	name := operationName(v.node)
	if isNamed(v.node) {
		name = strconv.Quote(title(v.node))
	}
	return fmt.Sprintf("%s #%d, %s", name, v.node.ID(), strings.Join(c.whereabouts(v), ", "))
}

func (c *Graph) whereabouts(v *vertex) []string {
	n := v.node
	if v.isStatement() {
		n = (*childrenOf(n))[0]
	}
	about := []string{fmt.Sprintf("shape %v", n.Shape())}
	c.findNearest()
	if v.near != nil && v.near != v {
		about = append(about, fmt.Sprintf("near %q", *nameOf(v.near.node)))
	}
	return about
}

// findNearest gives each vertex the named variable that it is the fewest steps
// from, and of two the one with a gradient. A gradient lies where its node does.
func (c *Graph) findNearest() {
	if c.described {
		return
	}
	c.described = true
	for _, v := range c.all {
		if v.role == variable && isNamed(v.node) {
			v.near = v
		}
		consider := func(nodes G.Nodes, steps int32) {
			for _, n := range nodes {
				o := c.byNode[n]
				if o == nil || o.near == nil {
					continue
				}
				if d := o.distance + steps; v.near == nil || d < v.distance || d == v.distance && v.near.node.Deriv() == nil {
					v.near, v.distance = o.near, d
				}
			}
		}
		if v.role == computed {
			consider(v.node.DerivOf(), 0)
		}
		if v.near == nil {
			consider(*childrenOf(v.node), 1)
		}
	}
}

// isNamed reports whether n's author named it. Gorgonia names constants and statements itself.
func isNamed(n *G.Node) bool {
	r := roleOf(n)
	return *nameOf(n) != "" && r != constant && r != read && r != assign
}

// title is n's name, or else what it does.
func title(n *G.Node) string {
	if isNamed(n) {
		return *nameOf(n)
	}
	return operationName(n)
}

// operationName is the function of Gorgonia's API that builds n.
func operationName(n *G.Node) string {
	op := n.Op()
	if op == nil {
		return "unnamed variable"
	}
	kind := typeName(op)
	name := operations[kind].name
	switch kind {
	case "elemBinOp":
		symbol, _, _ := strings.Cut(op.String(), " ")
		name = binaries[symbol].name
	case "elemUnaryOp":
		name = unaries[op.String()].name
	}
	if name == "" {
		quoted := strconv.QuoteToGraphic(fmt.Sprintf("%.60s", op.String()))
		name = quoted[1 : len(quoted)-1]
	}
	if isGradient(n) && roleOf(n) == computed {
		return "backward " + name
	}
	return name
}
