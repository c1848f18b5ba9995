package lower

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file names nodes for errors, plans and profiles.

// source is what the instructions for v are attributed to.
func (v *vertex) source() ir.Source { return ir.Source(v.index) }

func (c *Graph) vertexOf(source ir.Source) *vertex { return c.all[source.Index()] }

// Failure wraps err with what the source of an instruction is, and where in the model.
func (c *Graph) Failure(source ir.Source, err error) error {
	v := c.vertexOf(source)
	about := c.whereabouts(v, v.shape())
	if isNamed(v.node) && !v.isLeaf() {
		about = operationName(v.node) + ", " + about
	}
	return fmt.Errorf("graph: node %q: %w (%s)", title(v.node), err, about)
}

// Label names the source of an instruction, so that no other node has the same label.
func (c *Graph) Label(source ir.Source) string {
	v := c.vertexOf(source)
	return c.label(source, v.shape())
}

// BufferLabel is Label for a buffer of so many elements that an instruction writes through a view.
// A gradient that Backprop makes is no node's value, so it is given its own shape.
func (c *Graph) BufferLabel(source ir.Source, written ir.View, length int) string {
	v := c.vertexOf(source)
	if !source.IsBackward() {
		return c.Label(source)
	}
	own := written.Shape
	if written.Size() != length {
		own = []int{length}
	}
	// An instruction may see it with other axes than the node that it is the gradient of.
	nodes := append(slices.Clone(v.operands), v)
	i := slices.IndexFunc(nodes, func(o *vertex) bool { return ir.Congruent(o.shape(), own) })
	if i < 0 {
		i = slices.IndexFunc(nodes, func(o *vertex) bool { return ir.Size(o.shape()) == length })
	}
	if i >= 0 {
		own = nodes[i].shape()
	}
	return c.label(source, own)
}

func (c *Graph) label(source ir.Source, shape tensor.Shape) string {
	v := c.vertexOf(source)
	name := operationName(v.node)
	if isNamed(v.node) {
		name = strconv.Quote(title(v.node))
	}
	if source.IsBackward() {
		name = "backward " + name
	}
	return fmt.Sprintf("%s #%d, %s", name, v.node.ID(), c.whereabouts(v, shape))
}

// shape is that of v's node, or of what a statement reads or sets.
func (v *vertex) shape() tensor.Shape {
	if v.isStatement() {
		return stock.Children(v.node)[0].Shape()
	}
	return v.node.Shape()
}

// whereabouts gives a shape, and the named variable nearest to v, which tells the user the layer.
func (c *Graph) whereabouts(v *vertex, shape tensor.Shape) string {
	c.findingNearest.Do(c.findNearest)
	if near := c.nearest[v.index].node; near != nil && near != v.node {
		return fmt.Sprintf("shape %v, near %q", shape, stock.Name(near))
	}
	return fmt.Sprintf("shape %v", shape)
}

// nearestVariable is the named variable that a vertex is the fewest steps from.
type nearestVariable struct {
	node     *G.Node // nil if there is none
	distance int
}

// findNearest finds that of each vertex. In a tie a variable with a gradient wins. A gradient is as near as its node is.
func (c *Graph) findNearest() {
	c.nearest = make([]nearestVariable, len(c.all))
	for _, v := range c.all {
		best := &c.nearest[v.index]
		if v.role == variable && isNamed(v.node) {
			best.node = v.node
		}
		consider := func(nodes G.Nodes, steps int) {
			for _, n := range nodes {
				o := c.byNode[n]
				if o == nil || c.nearest[o.index].node == nil {
					continue
				}
				other := nearestVariable{c.nearest[o.index].node, c.nearest[o.index].distance + steps}
				if best.node == nil || other.distance < best.distance || other.distance == best.distance && best.node.Deriv() == nil {
					*best = other
				}
			}
		}
		if v.role == computed {
			consider(v.node.DerivOf(), 0)
		}
		if best.node == nil {
			consider(stock.Children(v.node), 1)
		}
	}
}

// isNamed reports whether n's author named it. Gorgonia names constants and statements itself.
func isNamed(n *G.Node) bool {
	r := roleOf(n)
	return stock.Name(n) != "" && r != constant && r != read && r != assign
}

// title is n's name, or else what it does.
func title(n *G.Node) string {
	if isNamed(n) {
		return stock.Name(n)
	}
	return operationName(n)
}

// operationName is the function of Gorgonia's API that builds n.
func operationName(n *G.Node) string {
	op := n.Op()
	if op == nil {
		return "unnamed variable"
	}
	kind := stock.OpType(n)
	name := operationOf(n).name
	if kind == "elemBinOp" || kind == "elemUnaryOp" {
		symbol, _, _ := strings.Cut(op.String(), " ")
		name = elementwiseOps[symbol].name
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
