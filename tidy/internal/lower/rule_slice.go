package lower

import (
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// slicing is a G.Slice along one axis. G.UnsafeLet can replace its slice between runs.
type slicing struct {
	op   interface{ IsSlice() tensor.Slice }
	axis int
}

// bounds are what a slice selects at one moment.
type bounds struct {
	start, end, step int
	all              bool
}

func decodeSlicing(d decoder) slicing {
	c := slicing{axis: d.Int("along")}
	var ok bool
	if c.op, ok = d.op.(interface{ IsSlice() tensor.Slice }); !ok {
		d.Missing = true
	}
	return c
}

func (c slicing) bounds() bounds {
	s := c.op.IsSlice()
	if s == nil {
		return bounds{all: true}
	}
	return bounds{start: s.Start(), end: s.End(), step: s.Step()}
}

// apply returns the part of x that the slice selects, and has the program assume its bounds. If it selects one position, the axis is dropped.
func (c slicing) apply(b *builder, x *value) (ir.View, error) {
	s := c.bounds()
	b.assume(func() bool { return c.bounds() == s })
	if err := hasAxis(x, c.axis); err != nil || s.all {
		return x.View, err
	}
	length := min(s.end, x.Shape[c.axis]) - s.start
	if s.start < 0 || length < 1 || s.step < 1 && length > 1 {
		return x.View, fmt.Errorf("the slice %d:%d:%d picks nothing from an axis of length %d", s.start, s.end, s.step, x.Shape[c.axis])
	}
	step := max(s.step, 1)
	count := (length + step - 1) / step
	// Gorgonia infers one position fewer. That loses an element on the first axis, and may lose an axis on any.
	if length%step != 0 && (count == 2 || count > 2 && c.axis == 0) {
		return x.View, errors.New("gorgonia.Slice infers the wrong shape when the step does not divide the length: use ByIndices, or a slice that spans a whole number of steps within the axis")
	}
	v := x.Slice(c.axis, s.start, count, step)
	if count == 1 {
		v.Shape, v.Strides = without(v.Shape, c.axis), without(v.Strides, c.axis)
	}
	return v, nil
}

func decodeSlice(d decoder) rule {
	c := decodeSlicing(d)
	return func(b *builder, args []*value) (value, error) {
		v, err := c.apply(b, args[0])
		y := args[0].viewed(v)
		if y.Size() == 1 {
			y.stockShape = nil
		}
		return y.asScalar(), err
	}
}

func decodeSliceGradient(d decoder) rule {
	c := decodeSlicing(d)
	return func(b *builder, args []*value) (value, error) {
		grad := *args[1]
		grad.retype(args[0].dtype)
		if err := floats(args[0], &grad); err != nil {
			return value{}, err
		}
		whole := tensorOf(b.Zeros(bridge.TypeOf(grad.dtype), args[0].Shape), grad.dtype)
		part, err := c.apply(b, &whole)
		if err != nil {
			return value{}, err
		}
		if len(grad.Shape) > 0 && !ir.Congruent(grad.Shape, part.Shape) {
			return value{}, fmt.Errorf("its gradient has the shape %v, and its slice %v", tensor.Shape(grad.Shape), tensor.Shape(part.Shape))
		}
		f := b.formula(grad.dtype, part.Shape)
		f.Write(part, f.Add(f.Constant(0), f.of(grad)))
		return whole, nil
	}
}
