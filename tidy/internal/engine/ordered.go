package engine

import (
	"reflect"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// orderedLoops are the loops for one type of real number, on tensors' data.
type orderedLoops struct {
	search func(s kernel.Search, dst []int, x []byte, first int)
	total  func(f ir.Fold, dst, x []byte) // reduces integers to one; floats need reduceFloats
}

var orderedTypes = map[reflect.Type]orderedLoops{
	tensor.Float32.Type: floatLoops[float32](),
	tensor.Float64.Type: floatLoops[float64](),
	tensor.Int.Type:     integerLoops[int](),
	tensor.Int8.Type:    integerLoops[int8](),
	tensor.Int16.Type:   integerLoops[int16](),
	tensor.Int32.Type:   integerLoops[int32](),
	tensor.Int64.Type:   integerLoops[int64](),
	tensor.Uint.Type:    integerLoops[uint](),
	tensor.Uint8.Type:   integerLoops[uint8](),
	tensor.Uint16.Type:  integerLoops[uint16](),
	tensor.Uint32.Type:  integerLoops[uint32](),
	tensor.Uint64.Type:  integerLoops[uint64](),
}

func floatLoops[T kernel.Float]() orderedLoops {
	return orderedLoops{
		search: func(s kernel.Search, dst []int, x []byte, first int) {
			kernel.FindFloats(s, dst, kernel.Elements[T](x), first)
		},
	}
}

func integerLoops[T kernel.Integer]() orderedLoops {
	return orderedLoops{
		search: func(s kernel.Search, dst []int, x []byte, first int) {
			kernel.FindIntegers(s, dst, kernel.Elements[T](x), first)
		},
		total: func(f ir.Fold, dst, x []byte) {
			kernel.Elements[T](dst)[0] = kernel.FoldIntegers(f, kernel.Elements[T](x))
		},
	}
}

// hasLoops reports whether orderedTypes has the type of d's elements.
func hasLoops(d *tensor.Dense) bool { return orderedTypes[d.Dtype().Type].search != nil }

// Argmax is StdEng's.
func (*Engine) Argmax(t tensor.Tensor, axis int) (tensor.Tensor, error) {
	return position(true, std.Argmax, t, axis)
}

// Argmin is StdEng's.
func (*Engine) Argmin(t tensor.Tensor, axis int) (tensor.Tensor, error) {
	return position(false, std.Argmin, t, axis)
}

// position serves real numbers, and leaves masks, single elements, other types and wrong axes to run.
func position(isMax bool, run func(tensor.Tensor, int) (tensor.Tensor, error), t tensor.Tensor, axis int) (tensor.Tensor, error) {
	return onPacked(nil, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		d := contiguousMany(ts[0])
		if d == nil || !hasLoops(d) || axis < tensor.AllAxes || axis >= d.Dims() {
			return stock(o, func() (tensor.Tensor, error) { return run(ts[0], axis) }, ts[0])
		}
		return checked(search(isMax, d, axis))
	}, t)
}

// search returns the positions of the extreme elements of the plain tensor d.
func search(isMax bool, d *tensor.Dense, axis int) (*tensor.Dense, error) {
	s := kernel.Search{IsMax: isMax, Size: d.Size(), Inner: 1}
	var shape tensor.Shape
	if axis != tensor.AllAxes {
		s.Size, s.Inner = d.Shape()[axis], ir.Size(d.Shape()[axis+1:])
		shape = slices.Concat(d.Shape()[:axis], d.Shape()[axis+1:])
	}
	r, err := Result(tensor.Int, shape, true)
	if err != nil {
		return nil, err
	}
	find, dst := orderedTypes[d.Dtype().Type].search, kernel.Elements[int](r.Raw)
	if cycles := int64(d.Size()); isLarge(cycles) {
		share(len(dst), cycles, func(from, to int) { find(s, dst[from:to], d.Raw, from) })
	} else {
		find(s, dst, d.Raw, 0)
	}
	return r, nil
}
