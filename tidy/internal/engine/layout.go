package engine

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// ViewOf returns where d's elements lie in d.Raw. The view shares nothing with d.
// It reports false for a tensor that is masked, empty or not on the host.
func ViewOf(d *tensor.Dense) (ir.View, bool) {
	v, strides := ir.Whole(0, append([]int(nil), d.Shape()...)), d.Strides()
	for axis, length := range v.Shape {
		switch {
		case length < 1:
			return v, false
		case length == 1:
		case len(strides) == len(v.Shape):
			v.Strides[axis] = strides[axis]
		case len(strides) == 1 && length == v.Size(): // a column-major vector has one stride
			v.Strides[axis] = strides[0]
		default:
			return v, false
		}
		if v.Strides[axis] < 1 {
			return v, false
		}
	}
	return v, Holds(d, v)
}

// layoutOf is ViewOf for a moment's use: the view may share d's shape and strides.
func layoutOf(d *tensor.Dense) (ir.View, bool) {
	v := ir.View{Shape: d.Shape(), Strides: d.Strides()}
	if len(v.Strides) != len(v.Shape) || len(v.Shape) > 0 && min(slices.Min(v.Shape), slices.Min(v.Strides)) < 1 {
		return ViewOf(d)
	}
	return v, Holds(d, v)
}

// Holds reports whether d has the elements of v on the host, and no mask.
func Holds(d *tensor.Dense, v ir.View) bool {
	return d.IsNativelyAccessible() && len(d.Mask()) == 0 && v.Span()*int(d.Dtype().Size()) <= len(d.Raw)
}

// movable reports whether kernel.Copy can move d's elements into the pool.
func movable(d *tensor.Dense) bool { return poolable(d.Dtype()) && kernel.Movable(d.Dtype().Size()) }

// strided returns t if strides describe it and pack can copy it, and otherwise nil. That
// leaves out sparse, masked and empty tensors, and elements that hold pointers.
func strided(t tensor.Tensor) *tensor.Dense {
	if d, ok := t.(*tensor.Dense); ok && d != nil && movable(d) && d.IsNativelyAccessible() && (Plain(d) || isScattered(d)) {
		return d
	}
	return nil
}

// isScattered reports whether pack can copy d, and d's data is not its elements in row-major order.
func isScattered(d *tensor.Dense) bool {
	if Plain(d) || !movable(d) {
		return false
	}
	_, ok := layoutOf(d)
	return ok
}

// hasGaps reports whether pack can copy d, and d's data holds more than its elements.
func hasGaps(d *tensor.Dense) bool {
	return d != nil && len(d.Raw) > d.Size()*int(d.Dtype().Size()) && isScattered(d)
}

// misleads reports whether d is scattered and yet says that it is contiguous, as a
// slice of a transposed tensor does. Stock then reads its data as it lies.
func misleads(d *tensor.Dense) bool {
	return d != nil && d.Dims() > 0 && !d.RequiresIterator() && d.DataOrder().IsRowMajor() && isScattered(d) && !inOrder(d)
}

func inOrder(d *tensor.Dense) bool {
	v, _ := layoutOf(d)
	return v.Dense() && !hasGaps(d)
}

// overlap reports whether the data of a and b, gaps included, share a byte.
func overlap(a, b *tensor.Dense) bool {
	x, y := uintptr(Data(a)), uintptr(Data(b))
	return x < y+uintptr(len(b.Raw)) && y < x+uintptr(len(a.Raw))
}

// clash reports whether writing to the plain tensor dst, in order, could change an
// element of the plain tensor src that is still to be read.
func clash(dst, src *tensor.Dense) bool {
	return (Data(dst) != Data(src) || len(dst.Raw) != len(src.Raw)) && overlap(dst, src)
}

// pack returns a plain, tracked copy of d.
func pack(d *tensor.Dense) (*tensor.Dense, error) {
	from, _ := layoutOf(d)
	return gather(d, from, from.Shape)
}

// gather returns a plain, tracked tensor of a shape, with the elements of a view of d's data in their order.
func gather(d *tensor.Dense, from ir.View, shape tensor.Shape) (*tensor.Dense, error) {
	r, err := Result(d.Dtype(), shape, true)
	if err == nil {
		copyView(int(d.Dtype().Size()), r.Raw, ir.Whole(0, from.Shape), d.Raw, from)
	}
	return r, err
}

// onPacked is for an operation that reads its operands' data as if they had no strides.
func onPacked[T any](opts []tensor.FuncOpt, run func(options, []tensor.Tensor) (T, error), operands ...tensor.Tensor) (T, error) {
	return onCopies(isScattered, opts, run, operands...)
}

// onCopies begins a call, and runs it with a plain copy of each operand that needs one.
func onCopies[T any](needsCopy func(*tensor.Dense) bool, opts []tensor.FuncOpt, run func(options, []tensor.Tensor) (T, error), operands ...tensor.Tensor) (result T, err error) {
	o, err := begin(opts, operands...)
	if err != nil {
		return result, err
	}
	for i, t := range operands {
		d, ok := t.(*tensor.Dense)
		if !ok || d == nil || !needsCopy(d) {
			continue
		}
		c, err := pack(d)
		if err != nil {
			return result, err
		}
		operands[i] = c
		defer func() {
			if r, ok := any(result).(*tensor.Dense); !ok || r == nil || Data(r) != Data(c) {
				Owned(c).Dispose()
			}
		}()
	}
	return run(o, operands)
}
