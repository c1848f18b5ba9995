package nn

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/layer"
	"github.com/tensortidy/tensortidy/tidy/internal/nnop"
)

// Embedding looks up a row of table, of the shape (rows, width), for each of the integers ids. Those may have any
// shape, to which the result adds an axis of the width. An id that is negative or past the last row fails the run.
//
// With graph.Backprop or graph.InPlace, the gradient touches only the rows that were used.
func Embedding(table, ids *G.Node) (*G.Node, error) {
	c := call{function: "Embedding"}
	rows, shape := c.floats("table", table), c.integers("ids", ids)
	c.require(len(rows) == 2, "table must have the shape (rows, width)")
	return c.node(layer.Embedding{}, append(shape, lengthOf(rows, 1)))
}

// Narrow returns length positions of x along an axis, from start on, and keeps that axis. A negative
// start counts from the end. x may be of floats or of integers. Nothing is copied.
func Narrow(x *G.Node, axis, start, length int) (*G.Node, error) {
	c := call{function: "Narrow"}
	shape := c.numbers(x)
	axis = c.axis(shape, axis)
	whole, first := lengthOf(shape, axis), start
	if start < 0 {
		first += whole
	}
	if !c.require(first >= 0 && length >= 1 && length <= whole-first, "axis %d has no %d positions from %d on", axis, length, start) {
		return nil, c.failure()
	}
	return c.node(layer.Narrow{Axis: axis, Start: first, Length: length}, ir.WithLength(shape, axis, length))
}

// Split cuts x along an axis into so many parts of equal length, each as [Narrow] would give it. parts must divide the axis's length.
func Split(x *G.Node, axis, parts int) (G.Nodes, error) {
	c := call{function: "Split"}
	shape := c.numbers(x)
	axis = c.axis(shape, axis)
	if !c.require(parts >= 1 && lengthOf(shape, axis)%parts == 0, "axis %d cannot be cut into %d equal parts", axis, parts) {
		return nil, c.failure()
	}
	nodes, length := make(G.Nodes, parts), shape[axis]/parts
	for i := range nodes {
		var err error
		if nodes[i], err = c.node(layer.Narrow{Axis: axis, Start: i * length, Length: length}, ir.WithLength(shape, axis, length)); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

// numbers adds an operand of floats or of integers, whose type the result has too.
func (c *call) numbers(x *G.Node) []int {
	if x == nil || !hasValue(x) || !isInteger(x.Dtype()) {
		return c.floats("x", x)
	}
	c.dtype = x.Dtype()
	return c.operand("x", x, nnop.ReadOnly)
}
