package nn

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/layer"
)

// MatMul multiplies a, of the shape (..., m, k), by b, of (..., k, n), to give (..., m, n).
// Each has two or more axes, and those before the last two are broadcast as in NumPy.
func MatMul(a, b *G.Node) (*G.Node, error) {
	c := call{function: "MatMul"}
	left, right := c.floats("a", a), c.floats("b", b)
	if !c.require(len(left) >= 2 && len(right) >= 2, "a and b must have two or more axes") {
		return nil, c.failure()
	}
	c.require(lengthOf(left, -1) == lengthOf(right, -2), "the last axis of a must be as long as the last but one of b")
	batch, ok := broadcast(left[:len(left)-2], right[:len(right)-2])
	c.require(ok, "the axes of a and b before their last two cannot be broadcast to one shape")
	shape := append(batch, lengthOf(left, -2), lengthOf(right, -1)) //nolint:gocritic // batch is not used again
	return c.node(layer.MatMul{Shape: shape}, shape)
}

// Linear returns x × wᵀ + b, of the shape (..., out). x is (..., in), w is (out, in), and b is (out) or nil.
func Linear(x, w, b *G.Node) (*G.Node, error) {
	c := call{function: "Linear"}
	shape, outputs := c.projection(x, w)
	c.vector("b", b, outputs)
	if c.err != nil {
		return nil, c.failure()
	}
	return c.node(layer.Linear{}, ir.WithLength(shape, len(shape)-1, outputs))
}

// projection adds the operands of x × wᵀ. It returns the shape of x, and the rows of w.
func (c *call) projection(x, w *G.Node) (shape []int, outputs int) {
	shape, weight := c.floats("x", x), c.floats("w", w)
	c.require(len(weight) == 2 && weight[1] == lengthOf(shape, -1), "x must have the shape (..., in), and w the shape (out, in)")
	return shape, lengthOf(weight, 0)
}
