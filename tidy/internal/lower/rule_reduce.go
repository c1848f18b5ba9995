package lower

import (
	"fmt"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

func decodeSum(d decoder) rule { return reduction(d.Ints("along"), ir.Sums) }
func decodeMax(d decoder) rule { return reduction(d.Ints("along"), ir.Maxima) }

// reduction takes one axis at a time, as stock does, unless it is given all in order.
func reduction(along []int, how ir.Folds) rule {
	axes := slices.Sorted(slices.Values(along))
	return func(b *builder, args []*value) (value, error) {
		x := *args[0]
		if err := floats(&x); err != nil {
			return value{}, err
		}
		for i, axis := range axes {
			if err := hasAxis(&x, axis); err != nil {
				return value{}, err
			}
			if i > 0 && axis == axes[i-1] {
				return value{}, fmt.Errorf("it is to reduce axis %d twice", axis)
			}
		}
		if len(along) == 0 || len(along) == len(x.Shape) && slices.IsSorted(along) {
			x = b.fold(how.Last, x, ir.Axes(len(x.Shape))...)
			return b.reshaped(&x, nil).asScalar(), nil
		}
		for done, axis := range axes {
			axis -= done
			shape := without(x.Shape, axis)
			x = b.fold(how.Along(axis, len(x.Shape)), x, axis)
			x = b.reshaped(&x, shape)
		}
		return x.asScalar(), nil
	}
}

func globalAveragePool(b *builder, args []*value) (value, error) {
	x := args[0]
	if err := floatImages(x); err != nil {
		return value{}, err
	}
	return b.divided(b.fold(ir.SumFromZero, *x, 2, 3), x.Shape[2]*x.Shape[3]), nil
}

// decodeSoftMax serves the gradient too, whose operands are the input, the result and its gradient.
func decodeSoftMax(d decoder) rule {
	along, log := d.Int("axis"), d.Bool("isLog")
	return func(b *builder, args []*value) (value, error) {
		x, operands := args[0], args[len(args)/2:]
		if err := floatsOfOneShape(args...); err != nil {
			return value{}, err
		}
		axis := along
		if along == -1 && len(x.Shape) == 2 && x.Shape[1] == 1 {
			axis = 0 // Gorgonia takes a column for a vector
		} else if along < 0 {
			axis += len(x.Shape)
		}
		if err := hasAxis(x, axis); err != nil {
			return value{}, err
		}
		shape := around(x.Shape, axis)
		var in []ir.View
		for _, operand := range operands {
			in = append(in, b.denseAs(operand, shape...))
		}
		y := b.compute(ir.SoftMax{Log: log, Gradient: len(args) > 1, Rows: axis == len(x.Shape)-1}, x.dtype, shape, in...)
		y = b.reshaped(&y, x.Shape)
		y.stockShape = x.stockShape
		return y, nil
	}
}
