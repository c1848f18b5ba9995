package engine

import (
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// deliver puts r, a new plain tensor, where the options say. Since the result is whole
// before its target changes, that may have any layout and overlap any operand.
func deliver(o options, first tensor.Tensor, r *tensor.Dense) (tensor.Tensor, error) {
	if o.fresh() || o.incr == nil && o.reuse == nil && !first.Shape().Eq(r.Shape()) { // UseUnsafe only allows
		return r, nil
	}
	defer Owned(r).Dispose()
	to, err := targetOf(o, first, r.Dtype(), r.Shape())
	if err != nil {
		return nil, err
	}
	if o.incr != nil {
		return alive.Add(to, r, inPlace...)
	}
	copyView(int(r.Dtype().Size()), to.Raw, viewAs(to, r.Shape()), r.Raw, viewAs(r, r.Shape()))
	return to, nil
}

var errAddToBool = errors.New("tidy: WithIncr cannot add to a bool tensor: give it numbers, or use WithReuse")

// targetOf returns the tensor that a call with options writes its result to. As stock does,
// it reshapes a target of the right size, which moves the data of a transposed one.
func targetOf(o options, first tensor.Tensor, dt tensor.Dtype, shape tensor.Shape) (*tensor.Dense, error) {
	d := strided(o.target(first))
	switch {
	case d == nil:
		return nil, errors.New("tidy: the target must be a dense tensor that has elements and no mask")
	case o.incr != nil && d.Dtype() == tensor.Bool:
		return nil, errAddToBool
	case d.Dtype() != dt || d.Size() != shape.TotalSize():
		return nil, fmt.Errorf("tidy: a %v result of shape %v does not fit a %v target of shape %v", dt, shape, d.Dtype(), d.Shape())
	case d.Shape().Eq(shape):
	case hasGaps(d) || misleads(d) || o.incr != nil && d.DataOrder().IsColMajor():
		if d.Size() > 1 {
			return nil, fmt.Errorf("tidy: a target of shape %v and strides %v cannot take the result's shape %v", d.Shape(), d.Strides(), shape)
		}
	default:
		if err := d.Reshape(shape.Clone()...); err != nil && d.Size() > 1 {
			return nil, fmt.Errorf("tidy: a target of shape %v cannot take the result's shape %v: %w", d.Shape(), shape, err)
		}
	}
	return d, nil
}

// viewAs returns the elements of the strided tensor d in a shape that differs from its own only by axes of length 1.
func viewAs(d *tensor.Dense, shape tensor.Shape) ir.View {
	v, _ := layoutOf(d)
	v, _ = v.Reshape(shape)
	return v
}

// discard disposes of a new result that an error has made useless.
func discard(t tensor.Tensor) {
	if d, ok := t.(*tensor.Dense); ok && d != nil {
		Owned(d).Dispose()
	}
}
