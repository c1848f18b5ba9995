package engine

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
	"github.com/tensortidy/tensortidy/tracker"
)

// Transpose moves the data of a lazily transposed tensor. Most callers ignore
// its error, so its scratch memory must not be refusable.
func (*Engine) Transpose(a tensor.Tensor, strides []int) error {
	if _, err := begin(nil, a); err != nil {
		return err
	}
	d, ok := a.(*tensor.Dense)
	if !ok || !gatherable(d) {
		return std.Transpose(a, strides)
	}
	tracker.Scratch(int64(len(d.Raw)), func(scratch []byte) {
		copy(scratch, d.Raw)
		kernel.Copy(int(d.Dtype().Size()), d.Raw, ir.Whole(0, d.Shape()), scratch, ir.View{Shape: d.Shape(), Strides: d.Strides()})
	})
	return nil
}

func gatherable(d *tensor.Dense) bool {
	size := int(d.Dtype().Size())
	return (size == 4 || size == 8) && poolable(d.Dtype()) && len(d.Mask()) == 0 && !d.IsView() && d.DataOrder().IsRowMajor() &&
		d.Dims() >= 2 && len(d.Strides()) == d.Dims() && len(d.Raw) > 0 && d.Size()*size == len(d.Raw)
}

// interleave fills a new tensor with outer rounds of one chunk from each part.
func interleave(shape tensor.Shape, outer int, parts []*tensor.Dense) (*tensor.Dense, error) {
	r, err := Result(parts[0].Dtype(), shape, true)
	if err != nil {
		return nil, err
	}
	rest := r.Raw
	for i := range outer {
		for _, p := range parts {
			chunk := len(p.Raw) / outer
			rest = rest[copy(rest, p.Raw[i*chunk:(i+1)*chunk]):]
		}
	}
	return r, nil
}

// allPlain returns the tensors if all are plain and of one dtype, or else nil.
func allPlain(ts []tensor.Tensor) []*tensor.Dense {
	parts := make([]*tensor.Dense, len(ts))
	for i, t := range ts {
		if parts[i] = plain(t); parts[i] == nil || t.Dtype() != ts[0].Dtype() {
			return nil
		}
	}
	return parts
}

// Concat is StdEng's, but leaves its operands' shapes and masks as they were.
func (*Engine) Concat(t tensor.Tensor, axis int, others ...tensor.Tensor) (tensor.Tensor, error) {
	return onCopies(misleads, nil, func(o options, all []tensor.Tensor) (tensor.Tensor, error) {
		return concat(o, axis, all)
	}, append([]tensor.Tensor{t}, others...)...)
}

func concat(o options, axis int, all []tensor.Tensor) (tensor.Tensor, error) {
	var shapes []tensor.Shape
	for _, other := range all[1:] {
		shapes = append(shapes, other.Shape())
	}
	if parts := allPlain(all); parts != nil && axis >= 0 {
		if shape, err := all[0].Shape().Concat(axis, shapes...); err == nil {
			return checked(interleave(shape, shape[:axis].TotalSize(), parts))
		}
	}
	for i := range all {
		all[i] = private(all[i])
	}
	return stock(o, func() (tensor.Tensor, error) { return std.Concat(all[0], axis, all[1:]...) })
}

// StackDense is StdEng's.
func (*Engine) StackDense(t tensor.DenseTensor, axis int, others ...tensor.DenseTensor) (tensor.DenseTensor, error) {
	all := []tensor.Tensor{t}
	for _, other := range others {
		all = append(all, other)
	}
	r, err := onCopies(misleads, nil, func(o options, all []tensor.Tensor) (tensor.Tensor, error) { return stack(o, axis, all) }, all...)
	stacked, _ := r.(tensor.DenseTensor)
	return stacked, err
}

func stack(o options, axis int, all []tensor.Tensor) (tensor.Tensor, error) {
	if parts := allPlain(all); parts != nil && axis >= 0 && axis <= all[0].Dims() &&
		!slices.ContainsFunc(parts, func(p *tensor.Dense) bool { return !alike(p, parts[0]) }) {
		shape := slices.Insert(slices.Clone(all[0].Shape()), axis, len(all))
		return checked(interleave(shape, shape[:axis].TotalSize(), parts))
	}
	dense := make([]tensor.DenseTensor, len(all))
	for i, t := range all {
		dense[i] = t.(tensor.DenseTensor)
	}
	return stock(o, func() (tensor.Tensor, error) { return std.StackDense(dense[0], axis, dense[1:]...) }, all...)
}

// Repeat is StdEng's.
func (*Engine) Repeat(t tensor.Tensor, axis int, repeats ...int) (tensor.Tensor, error) {
	return onPacked(nil, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		d, ok := ts[0].(*tensor.Dense)
		if !ok || !movable(d) || !Plain(d) || len(repeats) != 1 || repeats[0] < 2 || axis < 0 || axis >= d.Dims() {
			return stock(o, func() (tensor.Tensor, error) { return std.Repeat(ts[0], axis, repeats...) }, ts[0])
		}
		shape := slices.Clone(d.Shape())
		shape[axis] *= repeats[0]
		r, err := Result(d.Dtype(), shape, true)
		if err != nil {
			return nil, err
		}
		inner := shape[axis+1:].TotalSize()
		from := ir.View{Shape: []int{d.Size() / inner, repeats[0], inner}, Strides: []int{inner, 0, 1}}
		kernel.Copy(int(d.Dtype().Size()), r.Raw, ir.Whole(0, from.Shape), d.Raw, from)
		return r, nil
	}, t)
}

// RepeatReuse is StdEng's.
func (*Engine) RepeatReuse(t, reuse tensor.Tensor, axis int, repeats ...int) (tensor.Tensor, error) {
	return onPacked([]tensor.FuncOpt{tensor.WithReuse(reuse)}, func(_ options, ts []tensor.Tensor) (tensor.Tensor, error) {
		if d, ok := ts[0].(*tensor.Dense); ok {
			ts[0] = Private(d, Stock) // see denseAround
		}
		return std.RepeatReuse(ts[0], reuse, axis, repeats...)
	}, t)
}
