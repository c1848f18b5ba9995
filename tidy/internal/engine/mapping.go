package engine

import (
	"runtime"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// mapStrided serves a call that has a kernel and a target, on any layout. It copies only
// an operand that the target overlaps in another way than element for element.
func (c elementwise) mapStrided() (tensor.Tensor, error) {
	shape := c.a.Shape()
	if to := c.target(c.a); shape.IsScalar() && to.Shape().TotalSize() == 1 && c.keepsTargetsShape() {
		shape = to.Shape()
	}
	to, err := targetOf(c.options, c.a, c.resultType(), shape)
	if err != nil {
		return nil, err
	}
	out := viewAs(to, shape)
	isOverwritten := func(d *tensor.Dense) bool {
		return overlap(to, d) && (Data(to) != Data(d) || to.Dtype() != d.Dtype() || !out.Equal(viewAs(d, shape)))
	}
	return onCopies(isOverwritten, nil, func(_ options, ts []tensor.Tensor) (tensor.Tensor, error) {
		var m mapping
		a := m.input(ts[0].(*tensor.Dense), shape)
		b := a
		switch c.form {
		case twoTensors:
			b = m.input(ts[1].(*tensor.Dense), shape)
		case numberSecond:
			b = m.Constant(floatOf[float64](c.number))
		case numberFirst:
			a = m.Constant(floatOf[float64](c.number))
		}
		var result ir.Ref
		switch {
		case c.fuses():
			result = m.Apply(ir.MulAdd, a, b, m.input(to, shape))
		case c.incr != nil:
			result = m.Apply(ir.Add, m.input(to, shape), m.apply(c.operation, a, b))
		default:
			result = m.apply(c.operation, a, b)
		}
		return checked(to, m.run(result, m.bind(to, out)))
	}, c.a, c.b)
}

// keepsTargetsShape reports whether a scalar result leaves the axes of a target of one element. Stock takes them
// away, but programs rely on these calls, which it gets wrong, leaving them.
func (c *elementwise) keepsTargetsShape() bool {
	switch c.kernel {
	case ir.Div, ir.Pow, ir.Exp, ir.Log, ir.Log10:
		return true
	case ir.Add, ir.Sub, ir.Mul:
		return c.incr != nil && c.form != oneTensor
	}
	return false
}

// fuses reports whether the call adds a product to its target with one rounding, as stock's loop then does.
func (c *elementwise) fuses() bool {
	if !kernel.MayFuse || c.incr == nil || c.kernel != ir.Mul || c.form == oneTensor || c.a.Size() == 1 {
		return false
	}
	return runtime.GOARCH != "amd64" || c.form != twoTensors // there it folds the second load into the product instead
}

// mapping is one ir.Map over tensors.
type mapping struct {
	ir.Expr
	inputs  []ir.View
	tensors []*tensor.Dense // by value
}

func (m *mapping) bind(d *tensor.Dense, v ir.View) ir.View {
	v.Value, m.tensors = ir.ID(len(m.tensors)), append(m.tensors, d)
	return v
}

func (m *mapping) input(d *tensor.Dense, shape tensor.Shape) ir.Ref {
	m.inputs = append(m.inputs, m.bind(d, viewAs(d, shape)))
	return m.Input(len(m.inputs) - 1)
}

func (m *mapping) apply(op operation, a, b ir.Ref) ir.Ref {
	result := m.Apply(op.kernel, []ir.Ref{a, b}[:op.kernel.Arity()]...)
	if op.reciprocal {
		return m.Apply(ir.Div, m.Constant(1), result)
	}
	return result
}

func (m *mapping) run(result ir.Ref, out ir.View) error {
	m.Results = []ir.Ref{result}
	return runOnHost(ir.Map{Expr: m.Expr}, m.tensors, out, m.inputs...)
}
