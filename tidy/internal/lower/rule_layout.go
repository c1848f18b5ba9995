package lower

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// The operations here move elements of any type, and most are only views.

func identity(_ *builder, args []*value) (value, error) { return *args[0], nil }

func decodeAt(d decoder) rule {
	coordinates := d.Ints("coordinates")
	return func(_ *builder, args []*value) (value, error) {
		x := args[0]
		outside := len(coordinates) != len(x.Shape)
		v := ir.View{Value: x.Value, Offset: x.Offset}
		for axis := 0; axis < len(coordinates) && !outside; axis++ {
			outside = coordinates[axis] < 0 || coordinates[axis] >= x.Shape[axis]
			v.Offset += coordinates[axis] * x.Strides[axis]
		}
		if outside {
			return value{}, fmt.Errorf("the shape %v has no element %v", tensor.Shape(x.Shape), coordinates)
		}
		return x.viewed(v).asScalar(), nil
	}
}

func decodeSize(d decoder) rule {
	axis := d.Int("axis")
	return func(_ *builder, args []*value) (value, error) {
		x := args[0]
		if !bridge.TypeOf(x.dtype).IsNumber() {
			return value{}, errors.ErrUnsupported
		}
		if len(x.Shape) == 0 {
			return number(1, x.dtype), nil
		}
		if err := hasAxis(x, axis); err != nil {
			return value{}, err
		}
		return number(float64(x.Shape[axis]), x.dtype), nil
	}
}

func decodeRepeat(d decoder) rule {
	axis := d.Int("along")
	return func(b *builder, args []*value) (value, error) {
		if !args[1].isConstant {
			return value{}, errors.ErrUnsupported
		}
		shape := slices.Clone(args[0].Shape)
		for len(shape) <= axis {
			shape = append(shape, 1)
		}
		return b.repeated(b.reshaped(args[0], shape), map[int]int{axis: int(args[1].number)}), nil
	}
}

// repeated repeats each element of x so many times along some axes.
func (b *builder) repeated(x value, times map[int]int) value {
	spread, shape := ir.View{Value: x.Value, Offset: x.Offset}, slices.Clone(x.Shape)
	for axis, length := range x.Shape {
		spread.Shape, spread.Strides = append(spread.Shape, length), append(spread.Strides, x.Strides[axis])
		if n, ok := times[axis]; ok {
			spread.Shape, spread.Strides = append(spread.Shape, n), append(spread.Strides, 0)
			shape[axis] *= n
		}
	}
	x = x.viewed(spread)
	return b.reshaped(&x, shape)
}

func decodeReshape(d decoder) rule {
	shape := d.Ints("to")
	return func(b *builder, args []*value) (value, error) {
		x := args[0]
		if x.Size() != ir.Size(shape) {
			return value{}, fmt.Errorf("cannot reshape %v to %v", tensor.Shape(x.Shape), tensor.Shape(shape))
		}
		inPlace := x.inPlace && !x.isView && x.Dense()
		y := b.reshaped(x, shape)
		y.inPlace = inPlace
		return y, nil
	}
}

func decodeTranspose(d decoder) rule {
	axes := d.Ints("pattern")
	return func(_ *builder, args []*value) (value, error) {
		x := args[0]
		if !slices.Equal(slices.Sorted(slices.Values(axes)), ir.Axes(len(x.Shape))) {
			return value{}, fmt.Errorf("cannot put the axes of %v in the order %v", tensor.Shape(x.Shape), axes)
		}
		return x.viewed(x.Permute(axes)), nil
	}
}

func decodeConcat(d decoder) rule {
	axis := max(d.Int("axis"), 0)
	return func(b *builder, args []*value) (value, error) {
		first := args[0]
		for _, x := range args {
			if err := hasAxis(x, axis); err != nil {
				return value{}, err
			}
			if x.dtype != first.dtype || !slices.Equal(without(x.Shape, axis), without(first.Shape, axis)) {
				return value{}, mismatch(first, x)
			}
		}
		if len(args) == 1 {
			return *first, nil
		}
		parts := make([]ir.View, len(args))
		for i, x := range args {
			parts[i] = b.stored(x).View
		}
		return tensorOf(b.Concat(parts, axis), first.dtype), nil
	}
}

func diagFlat(b *builder, args []*value) (value, error) {
	n := args[0].Size()
	x := b.reshaped(args[0], []int{n})
	matrix := tensorOf(b.Zeros(bridge.TypeOf(x.dtype), []int{n, n}), x.dtype)
	b.Emit(ir.Copy{}, []ir.View{{Value: matrix.Value, Shape: x.Shape, Strides: []int{n + 1}}}, b.stored(&x).View)
	return matrix, nil
}

func decodeUpsample(d decoder) rule {
	scale := d.Int("stride") + 1
	return func(b *builder, args []*value) (value, error) {
		if err := isImages(args[0]); err != nil {
			return value{}, err
		}
		return b.repeated(*args[0], map[int]int{2: scale, 3: scale}), nil
	}
}

func decodeUpsampleGradient(d decoder) rule {
	scale := d.Int("stride") + 1
	return func(b *builder, args []*value) (value, error) {
		if err := floatsOfOneShape(args[1], args[2]); err != nil {
			return value{}, err
		}
		shape := args[0].Shape
		wide := b.converted(args[2], tensor.Float64) // as on stock
		sums := b.fold(ir.SumFromZero, b.reshaped(&wide, []int{shape[0] * shape[1] * shape[2], scale, shape[3], scale}), 1, 3)
		sums = b.reshaped(&sums, shape)
		return b.converted(&sums, args[2].dtype), nil
	}
}

func decodeByIndices(d decoder) rule {
	axis := d.Int("axis")
	return func(b *builder, args []*value) (value, error) {
		x := args[0]
		indices, err := b.indices(x, args[1], axis)
		if err != nil {
			return value{}, err
		}
		shape := ir.WithLength(x.Shape, axis, indices.Size())
		picked := b.compute(ir.Gather{}, x.dtype, around(shape, axis), b.denseAs(x, around(x.Shape, axis)...), indices)
		return b.reshaped(&picked, shape), nil
	}
}

func decodeByIndicesGradient(d decoder) rule {
	axis := d.Int("axis")
	return func(b *builder, args []*value) (value, error) {
		x, grad := args[0], args[1]
		indices, err := b.indices(x, args[2], axis)
		if err == nil {
			err = floats(grad)
		}
		if err != nil {
			return value{}, err
		}
		shape := ir.WithLength(x.Shape, axis, indices.Size())
		if !ir.Congruent(shape, grad.Shape) {
			return value{}, mismatch(x, grad)
		}
		sums := b.compute(ir.Scatter{}, grad.dtype, around(x.Shape, axis), b.denseAs(grad, around(shape, axis)...), indices)
		return b.reshaped(&sums, x.Shape), nil
	}
}

// indices returns positions on an axis of x as a dense vector.
func (b *builder) indices(x, positions *value, axis int) (ir.View, error) {
	if bridge.TypeOf(positions.dtype).Class != ir.Signed {
		return ir.View{}, fmt.Errorf("its indices are of type %v, not int", positions.dtype)
	}
	return b.denseAs(positions, positions.Size()), hasAxis(x, axis)
}
