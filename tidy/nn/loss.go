package nn

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/layer"
)

// CrossEntropy returns the mean of -log(softmax(logits)[label]), as a scalar. logits has the shape (..., classes), and labels
// has an integer for each row of those, in the shape (...). There may be 2²⁴ classes in float32.
//
// A row whose label is negative does not count. If none counts, the loss and its gradient are 0. A label past the last class fails the run.
func CrossEntropy(logits, labels *G.Node) (*G.Node, error) {
	c := call{function: "CrossEntropy"}
	shape := c.floats("logits", logits)
	c.require(len(shape) > 0, "logits must have the shape (..., classes)")
	c.labels(labels, shape, lengthOf(shape, -1))
	return c.node(layer.CrossEntropy{}, nil)
}

// LinearCrossEntropy is the [CrossEntropy] of Linear(x, w, nil). It computes those logits a block
// at a time, and again for the gradients, so it never stores them whole. x is (..., width), and w is (classes, width).
func LinearCrossEntropy(x, w, labels *G.Node) (*G.Node, error) {
	c := call{function: "LinearCrossEntropy"}
	shape, classes := c.projection(x, w)
	c.labels(labels, shape, classes)
	return c.node(layer.LinearCrossEntropy{}, nil)
}

// labels adds the operand that has a label for each row of the given shape.
func (c *call) labels(labels *G.Node, rows []int, classes int) {
	if shape := c.integers("labels", labels); c.err == nil {
		rows = rows[:len(rows)-1]
		c.require(slices.Equal(shape, rows), "labels must have the shape %v", tensor.Shape(rows))
		c.require(classes <= 1<<24 || c.dtype == tensor.Float64, "float32 cannot tell over 2²⁴ classes apart")
	}
}
