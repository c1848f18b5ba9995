package nn

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/layer"
)

// Add adds a and b element by element, with NumPy's broadcasting.
func Add(a, b *G.Node) (*G.Node, error) {
	c := call{function: "Add"}
	shape := c.pair(a, b)
	return c.node(layer.Add{Shape: shape}, shape)
}

// Mul multiplies a and b element by element, with NumPy's broadcasting. For a matrix product, see [MatMul].
func Mul(a, b *G.Node) (*G.Node, error) {
	c := call{function: "Mul"}
	shape := c.pair(a, b)
	return c.node(layer.Mul{Shape: shape}, shape)
}

// pair adds two operands, and returns the shape that they are broadcast to.
func (c *call) pair(a, b *G.Node) []int {
	shape, ok := broadcast(c.floats("a", a), c.floats("b", b))
	c.require(ok, "a and b cannot be broadcast to one shape")
	return shape
}

// GELU returns x times the chance that a standard normal number is below x. This is the exact form, with erf, which BERT uses.
func GELU(x *G.Node) (*G.Node, error) {
	c := call{function: "GELU"}
	return c.node(layer.GELU, c.floats("x", x))
}

// GELUTanh is the approximation of [GELU] that GPT-2 uses: x/2 × (1 + tanh(√(2/π) × (x + 0.044715x³))).
func GELUTanh(x *G.Node) (*G.Node, error) {
	c := call{function: "GELUTanh"}
	return c.node(layer.GELUTanh, c.floats("x", x))
}

// SiLU returns x times its sigmoid.
func SiLU(x *G.Node) (*G.Node, error) {
	c := call{function: "SiLU"}
	return c.node(layer.SiLU, c.floats("x", x))
}

// Clamp limits x to the range from low to high. Either may be infinite, and low must not be above high.
// The gradient passes between the bounds and not at them, so a Clamp from 0 to +Inf is a ReLU. A NaN stays one.
func Clamp(x *G.Node, low, high float64) (*G.Node, error) {
	c := call{function: "Clamp"}
	shape := c.floats("x", x)
	c.require(low <= high, "there is no range from %v to %v", low, high)
	return c.node(layer.Clamp(low, high), shape)
}
