package engine

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/backend/host"
	"github.com/tensortidy/tensortidy/internal/ir"
)

// mended serves the elementwise operations that stock gets wrong for some floats,
// on any layout and with any options. An operand is a tensor or a number, and first
// is the tensor that the result is like. It returns nils for a call that is stock's.
func mended(op ir.Func, o options, first tensor.Tensor, operands ...any) (tensor.Tensor, error) {
	x, _ := first.(*tensor.Dense)
	if !isFloat(x) {
		return nil, nil
	}
	switch op {
	case ir.Div, ir.Pow, ir.Exp, ir.Log, ir.Log10:
	case ir.Add, ir.Sub, ir.Mul:
		if o.incr == nil || x.Size() != 1 || len(operands) != 2 { // or else stock overwrites the first operand
			return nil, nil
		}
	default:
		return nil, nil
	}
	m := mapping{dtype: x.Dtype(), shape: x.Shape()}
	var args []ir.Ref
	for _, operand := range operands {
		term, ok := m.operand(operand)
		if !ok {
			return nil, nil
		}
		args = append(args, term)
	}
	if o.fresh() {
		r, err := resultLike(x)
		if err != nil {
			return nil, err
		}
		o.reuse = r
	}
	to, view, err := targetOf(o, first, m.dtype, m.shape)
	if err != nil {
		return nil, nil //nolint:nilerr // stock takes it, or says what is wrong
	}
	out, result := m.bind(to, view), m.Apply(op, args...)
	if o.incr != nil {
		result = m.Apply(ir.Add, m.input(out), result)
	}
	return checked(to, m.run(result, out))
}

// resultLike returns a dirty tensor that is laid out as stock's result would be, but for gaps.
func resultLike(x *tensor.Dense) (*tensor.Dense, error) {
	if Plain(x) || hasGaps(x) {
		return Result(x.Dtype(), x.Shape(), true)
	}
	r := Private(x, Tracked)
	headerOf(r).viewOf = 0
	return r, back(r, int64(len(x.Raw)), true)
}

// targetOf returns the tensor that a call with options writes its result to, and its elements in the result's shape.
func targetOf(o options, first tensor.Tensor, dt tensor.Dtype, shape tensor.Shape) (*tensor.Dense, ir.View, error) {
	target := first
	if o.incr != nil {
		target = o.incr
	} else if o.reuse != nil {
		target = o.reuse
	}
	if d, ok := target.(*tensor.Dense); ok && d != nil && d.Dtype() == dt && d.Size() == shape.TotalSize() {
		if !d.Shape().Eq(shape) && Plain(d) && !shape.IsScalar() {
			if err := d.Reshape(shape.Clone()...); err != nil { // as stock does
				return nil, ir.View{}, err
			}
		}
		if v, ok := ViewOf(d); ok && (d.Shape().Eq(shape) || d.Size() == 1) {
			v, _ = v.Reshape(shape)
			return d, v, nil
		}
	}
	return nil, ir.View{}, fmt.Errorf("tidy: a %v result of shape %v does not fit its target", dt, shape)
}

// mapping is one ir.Map over tensors.
type mapping struct {
	ir.Expr
	dtype   tensor.Dtype
	shape   tensor.Shape
	inputs  []ir.View
	tensors []*tensor.Dense // by value
}

func (m *mapping) bind(d *tensor.Dense, v ir.View) ir.View {
	v.Value, m.tensors = ir.ID(len(m.tensors)), append(m.tensors, d)
	return v
}

func (m *mapping) input(v ir.View) ir.Ref {
	m.inputs = append(m.inputs, v)
	return m.Input(len(m.inputs) - 1)
}

func (m *mapping) operand(operand any) (ir.Ref, bool) {
	switch x := operand.(type) {
	case float32:
		return m.Constant(float64(x)), m.dtype == tensor.Float32
	case float64:
		return m.Constant(x), m.dtype == tensor.Float64
	case *tensor.Dense:
		if x == nil || x.Dtype() != m.dtype {
			return 0, false
		}
		v, ok := ViewOf(x)
		if ok && x.Shape().Eq(m.shape) {
			v, _ = v.Reshape(m.shape)
		} else if ok = ok && x.IsScalar(); ok {
			v = v.Broadcast(m.shape)
		}
		return m.input(m.bind(x, v)), ok
	}
	return 0, false
}

func (m *mapping) run(result ir.Ref, out ir.View) error {
	m.Results = []ir.Ref{result}
	values, memory := make([]ir.Value, len(m.tensors)), make([]backend.Memory, len(m.tensors))
	for i, d := range m.tensors {
		values[i].Type, memory[i].Bytes = ir.Type{Class: ir.Float, Size: uint8(m.dtype.Size())}, d.Raw
	}
	k, err := host.Backend{}.Prepare(values, &ir.Instr{Op: ir.Map{Expr: m.Expr}, In: m.inputs, Out: []ir.View{out}})
	if err != nil {
		return err
	}
	return k.Run(memory)
}
