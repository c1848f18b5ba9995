package nn

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/layer"
	"github.com/tensortidy/tensortidy/tidy/internal/nnop"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// call checks the arguments of one call of this package's functions, and then builds its node. It keeps the first error.
type call struct {
	function string
	operands []nnop.Operand
	names    []string // of the operands
	graph    *G.ExprGraph
	dtype    tensor.Dtype // of the result, and of every operand of floats
	err      error
}

// require records an error unless ok. It reports whether there has been none so far, so that a check can guard those that rely on it.
func (c *call) require(ok bool, format string, args ...any) bool {
	if !ok && c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
	return c.err == nil
}

// operand adds the layer's next operand, and returns its shape. It returns nil if that was left out, or after an error.
func (c *call) operand(name string, n *G.Node, use nnop.Use) []int {
	c.operands, c.names = append(c.operands, nnop.Operand{Node: n, Use: use}), append(c.names, name)
	if n == nil || !c.require(hasValue(n), "%s is a statement, which has no value", name) {
		return nil
	}
	if !stock.IsConstant(n) {
		c.graph = cmp.Or(c.graph, n.Graph())
		c.require(n.Graph() == c.graph, "%s is of another graph", name)
	}
	shape := []int(n.Shape())
	c.require(len(shape) > 0 || !n.IsVar() || n.IsScalar(), "%s has no shape: give it gorgonia.WithShape", name)
	if !c.require(!slices.ContainsFunc(shape, func(length int) bool { return length < 1 }), "%s has an empty axis", name) {
		return nil
	}
	return shape
}

func hasValue(n *G.Node) bool {
	kind := stock.OpType(n)
	return n.Type() != nil && kind != "readOp" && kind != "letOp"
}

// optionalFloats is operand for one of floats, which may be nil.
func (c *call) optionalFloats(name string, n *G.Node, use nnop.Use) []int {
	shape := c.operand(name, n, use)
	if n != nil && c.err == nil {
		c.require(n.Dtype() == tensor.Float32 || n.Dtype() == tensor.Float64, "%s must be of float32 or float64", name)
		c.dtype = cmp.Or(c.dtype, n.Dtype())
		c.require(n.Dtype() == c.dtype, "%s must be of %v, as %s is", name, c.dtype, c.names[0])
	}
	return shape
}

// floats adds an operand of floats that has a gradient.
func (c *call) floats(name string, n *G.Node) []int {
	c.require(n != nil, "%s is nil", name)
	return c.optionalFloats(name, n, nnop.Differentiable)
}

// integers adds an operand of integers.
func (c *call) integers(name string, n *G.Node) []int {
	shape := c.operand(name, n, nnop.ReadOnly)
	if c.require(n != nil, "%s is nil", name) {
		c.require(isInteger(n.Dtype()), "%s must be of Int, Int32 or Int64", name)
	}
	return shape
}

func isInteger(dt tensor.Dtype) bool {
	return dt == tensor.Int || dt == tensor.Int32 || dt == tensor.Int64
}

// vector adds an operand of floats with one axis of the given length. It may be nil.
func (c *call) vector(name string, n *G.Node, length int) {
	shape := c.optionalFloats(name, n, nnop.Differentiable)
	c.require(n == nil || slices.Equal(shape, []int{length}), "%s must have the shape (%d)", name, length)
}

// variable adds an operand of floats that a run writes to.
func (c *call) variable(name string, n *G.Node, use nnop.Use) []int {
	if c.require(n != nil, "%s is nil", name) {
		c.require(n.IsVar(), "%s must be a variable", name)
	}
	for i, earlier := range c.operands {
		c.require(earlier.Node != n, "%s and %s are one node: Gorgonia merges variables of one shape unless their names differ", c.names[i], name)
	}
	return c.optionalFloats(name, n, use)
}

// axis returns the position of an axis in a shape, where a negative one counts from the end.
func (c *call) axis(shape []int, axis int) int {
	if !c.require(axis >= -len(shape) && axis < len(shape), "there is no axis %d", axis) {
		return 0
	}
	return (axis + len(shape)) % len(shape)
}

// node returns the node of the layer, whose result has the given shape, or else the error.
func (c *call) node(l layer.Layer, shape []int) (*G.Node, error) {
	size := 1.0
	for _, length := range shape {
		size *= float64(length)
	}
	c.require(size <= math.MaxInt/16, "a result of the shape %v is too large", tensor.Shape(shape))
	if !c.require(c.graph != nil, "all of its operands are constants, which belong to no graph") {
		return nil, c.failure()
	}
	return nnop.Apply(c.graph, c.function, l, c.dtype, shape, c.operands...), nil
}

// failure returns the error, with the function's name and the type and shape of each operand.
func (c *call) failure() error {
	var given []string
	for i, o := range c.operands {
		if o.Node != nil && hasValue(o.Node) {
			given = append(given, fmt.Sprintf("%s is %v %v", c.names[i], o.Node.Dtype(), o.Node.Shape()))
		}
	}
	text := fmt.Sprintf("nn: %s: %v", c.function, c.err)
	if given != nil {
		text += "; " + strings.Join(given, ", ")
	}
	return errors.New(text)
}

// lengthOf returns the length of an axis, counting from the end if it is negative, or 0 if the shape has no such axis.
func lengthOf(shape []int, axis int) int {
	if axis < -len(shape) || axis >= len(shape) {
		return 0
	}
	return shape[(axis+len(shape))%len(shape)]
}

// broadcast returns the shape to which NumPy broadcasts two others, and whether there is one.
func broadcast(a, b []int) (shape []int, ok bool) {
	shape = make([]int, max(len(a), len(b)))
	for axis := -len(shape); axis < 0; axis++ {
		x, y := lengthOf(a, axis), lengthOf(b, axis)
		if x > 1 && y > 1 && x != y {
			return nil, false
		}
		shape[len(shape)+axis] = max(x, y)
	}
	return shape, true
}
