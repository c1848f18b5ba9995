package engine

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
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

// Holds reports whether d has the elements of v on the host, and no mask.
func Holds(d *tensor.Dense, v ir.View) bool {
	return d.IsNativelyAccessible() && len(d.Mask()) == 0 && v.Span()*int(d.Dtype().Size()) <= len(d.Raw)
}

// movable reports whether kernel.Copy can move d's elements into the pool.
func movable(d *tensor.Dense) bool { return poolable(d.Dtype()) && kernel.Movable(d.Dtype().Size()) }

// isScattered reports whether pack can copy d, and d's data is not its elements in row-major order.
func isScattered(d *tensor.Dense) bool {
	if Plain(d) || !movable(d) {
		return false
	}
	_, ok := ViewOf(d)
	return ok
}

// hasGaps reports whether pack can copy d, and d's data holds more than its elements.
func hasGaps(d *tensor.Dense) bool {
	return d != nil && d.Dims() > 0 && len(d.Raw) > d.Size()*int(d.Dtype().Size()) && isScattered(d)
}

// misleads reports whether d is scattered and yet says that it is contiguous, as a
// slice of a transposed tensor does. Stock then reads its data as it lies.
func misleads(d *tensor.Dense) bool {
	return d != nil && d.Dims() > 0 && !d.RequiresIterator() && d.DataOrder().IsRowMajor() && isScattered(d) && !inOrder(d)
}

func inOrder(d *tensor.Dense) bool {
	v, _ := ViewOf(d)
	return v.Dense() && !hasGaps(d)
}

// misled reports whether any of an elementwise call's tensors misleads.
func misled(o options, a, b tensor.Tensor) bool {
	for _, t := range [...]tensor.Tensor{a, b, o.reuse, o.incr} {
		if d, ok := t.(*tensor.Dense); ok && misleads(d) {
			return true
		}
	}
	return false
}

// unmisled makes a fresh result from copies of such a call's operands, and puts it where the options say.
func unmisled(f family, o options, run func(ts []tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error), operands ...tensor.Tensor) (tensor.Tensor, error) {
	var opts []tensor.FuncOpt
	if f == comparison && (o.same || o.unsafe) {
		opts = append(opts, tensor.AsSameType())
	}
	first := operands[0]
	r, err := onPacked(nil, func(_ options, ts []tensor.Tensor) (tensor.Tensor, error) { return run(ts, opts) }, operands...)
	if err != nil {
		return nil, err
	}
	if o.incr != nil {
		defer Owned(r.(*tensor.Dense)).Dispose()
		return binary(arithmetic, ir.Add, std.Add, o.incr, r, []tensor.FuncOpt{tensor.UseUnsafe()})
	}
	return deliver(o, first, r.(*tensor.Dense))
}

// pack returns a plain, tracked copy of d.
func pack(d *tensor.Dense) (*tensor.Dense, error) {
	from, _ := ViewOf(d)
	r, err := Result(d.Dtype(), from.Shape, true)
	if err == nil {
		kernel.Copy(int(d.Dtype().Size()), r.Raw, ir.Whole(0, from.Shape), d.Raw, from)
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

// deliver puts r, a new plain tensor, where the options say.
func deliver(o options, first tensor.Tensor, r *tensor.Dense) (tensor.Tensor, error) {
	if o.fresh() {
		return r, nil
	}
	defer Owned(r).Dispose()
	if o.incr != nil {
		return std.Add(o.incr, r, tensor.UseUnsafe())
	}
	to, view, err := targetOf(o, first, r.Dtype(), r.Shape())
	if err != nil {
		return nil, err
	}
	kernel.Copy(int(r.Dtype().Size()), to.Raw, view, r.Raw, ir.Whole(0, view.Shape))
	return to, nil
}
