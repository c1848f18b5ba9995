package engine

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/kernel"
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
		gather(d.Raw, scratch, d.Dtype(), d.Shape(), d.Strides())
	})
	return nil
}

func gatherable(d *tensor.Dense) bool {
	size := int(d.Dtype().Size())
	return (size == 4 || size == 8) && poolable(d.Dtype()) && len(d.Mask()) == 0 && !d.IsView() && d.DataOrder().IsRowMajor() &&
		d.Dims() >= 2 && len(d.Strides()) == d.Dims() && len(d.Raw) > 0 && d.Size()*size == len(d.Raw)
}

func gather(dst, src []byte, dt tensor.Dtype, shape, strides []int) {
	if dt.Size() == 4 {
		kernel.Gather(elements[uint32](dst), elements[uint32](src), shape, strides)
	} else {
		kernel.Gather(elements[uint64](dst), elements[uint64](src), shape, strides)
	}
}

// Permuted is tensor.Transpose of a plain tensor in one pass. It returns nil for
// a tensor or axes that it cannot serve.
func Permuted(d *tensor.Dense, axes []int) (*tensor.Dense, error) {
	if plain(d) == nil || !gatherable(d) || d.IsVector() || len(axes) != d.Dims() {
		return nil, nil
	}
	shape, strides := make([]int, len(axes)), make([]int, len(axes))
	for i, axis := range axes {
		if axis < 0 || axis >= len(axes) || slices.Contains(axes[:i], axis) {
			return nil, nil
		}
		shape[i], strides[i] = d.Shape()[axis], d.Strides()[axis]
	}
	r, err := Result(d.Dtype(), shape, true)
	if err != nil {
		return nil, err
	}
	gather(r.Raw, d.Raw, d.Dtype(), shape, strides)
	return r, nil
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
	all := append([]tensor.Tensor{t}, others...)
	o, err := begin(nil, all...)
	if err != nil {
		return nil, err
	}
	var shapes []tensor.Shape
	for _, other := range others {
		shapes = append(shapes, other.Shape())
	}
	if parts := allPlain(all); parts != nil && axis >= 0 {
		if shape, err := t.Shape().Concat(axis, shapes...); err == nil {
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
	o, err := begin(nil, all...)
	if err != nil {
		return nil, err
	}
	var r tensor.Tensor
	if parts := allPlain(all); parts != nil && axis >= 0 && axis <= t.Dims() &&
		!slices.ContainsFunc(parts, func(p *tensor.Dense) bool { return !alike(p, parts[0]) }) {
		shape := slices.Insert(slices.Clone(t.Shape()), axis, len(all))
		r, err = checked(interleave(shape, shape[:axis].TotalSize(), parts))
	} else {
		r, err = stock(o, func() (tensor.Tensor, error) { return std.StackDense(t, axis, others...) }, all...)
	}
	stacked, _ := r.(tensor.DenseTensor)
	return stacked, err
}

// Repeat is StdEng's.
func (*Engine) Repeat(t tensor.Tensor, axis int, repeats ...int) (tensor.Tensor, error) {
	o, err := begin(nil, t)
	if err != nil {
		return nil, err
	}
	d, ok := t.(*tensor.Dense)
	if !ok || !poolable(d.Dtype()) || !Plain(d) || len(repeats) != 1 || repeats[0] < 2 || axis < 0 || axis >= d.Dims() {
		return stock(o, func() (tensor.Tensor, error) { return std.Repeat(t, axis, repeats...) }, t)
	}
	shape := slices.Clone(d.Shape())
	shape[axis] *= repeats[0]
	r, err := Result(d.Dtype(), shape, true)
	if err != nil {
		return nil, err
	}
	switch inner := shape[axis+1:].TotalSize(); d.Dtype().Size() {
	case 4:
		kernel.Repeat(elements[uint32](r.Raw), elements[uint32](d.Raw), inner)
	case 8:
		kernel.Repeat(elements[uint64](r.Raw), elements[uint64](d.Raw), inner)
	default:
		kernel.Repeat(r.Raw, d.Raw, inner*int(d.Dtype().Size()))
	}
	return r, nil
}

// RepeatReuse is StdEng's.
func (*Engine) RepeatReuse(t, reuse tensor.Tensor, axis int, repeats ...int) (tensor.Tensor, error) {
	if _, err := begin(nil, t, reuse); err != nil {
		return nil, err
	}
	if d, ok := t.(*tensor.Dense); ok {
		t = Private(d, Stock) // see denseAround
	}
	return std.RepeatReuse(t, reuse, axis, repeats...)
}

// SelectByIndices is StdEng's.
func (*Engine) SelectByIndices(a, indices tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, a, indices)
	if err != nil {
		return nil, err
	}
	d, at := plain(a), plain(indices)
	if d == nil || at == nil || axis != 0 || !o.fresh() || at.Dtype() != tensor.Int || at.Dims() != 1 ||
		slices.Min(at.Ints()) < 0 || slices.Max(at.Ints()) >= d.Shape()[0] {
		return stock(o, func() (tensor.Tensor, error) { return std.SelectByIndices(a, indices, axis, opts...) }, a)
	}
	shape := slices.Clone(d.Shape())
	shape[0] = at.Size()
	r, err := Result(d.Dtype(), shape, true)
	if err != nil {
		return nil, err
	}
	row := len(d.Raw) / d.Shape()[0]
	for i, index := range at.Ints() {
		copy(r.Raw[i*row:], d.Raw[index*row:(index+1)*row])
	}
	return r, nil
}

// SelectByIndicesB is StdEng's.
func (*Engine) SelectByIndicesB(input, grad, indices tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, input, grad, indices)
	if err != nil {
		return nil, err
	}
	if d := plain(input); d != nil && o.fresh() {
		return into(d.Dtype(), d.Shape(), false, func(target tensor.FuncOpt) (tensor.Tensor, error) {
			return std.SelectByIndicesB(input, grad, indices, axis, target)
		})
	}
	return stock(o, func() (tensor.Tensor, error) { return std.SelectByIndicesB(input, grad, indices, axis, opts...) }, input)
}
