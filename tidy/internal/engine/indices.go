package engine

import (
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/kernel"
)

// selection is a ByIndices call on plain operands.
type selection struct {
	indices       []int
	length, inner int          // of the axis, and the elements in one step along it
	picked        tensor.Shape // the result's
}

// selectionOf returns a selection with no indices for a call that is stock's.
func selectionOf(a, indices tensor.Tensor, axis int) (selection, error) {
	d, _ := a.(*tensor.Dense)
	at, _ := indices.(*tensor.Dense)
	if d == nil || at == nil || !movable(d) || !Plain(d) || !Plain(at) || at.Dtype() != tensor.Int || !at.Shape().IsVectorLike() {
		return selection{}, nil
	}
	if axis < 0 || axis >= d.Dims() {
		return selection{}, fmt.Errorf("tidy: ByIndices: the shape %v has no axis %d", d.Shape(), axis)
	}
	s := selection{kernel.Elements[int](at.Raw), d.Shape()[axis], d.Shape()[axis+1:].TotalSize(), slices.Clone(d.Shape())}
	s.picked[axis] = len(s.indices)
	if err := kernel.CheckIndices(s.indices, s.length); err != nil {
		return s, fmt.Errorf("tidy: ByIndices: %w", err)
	}
	return s, nil
}

// SelectByIndices is StdEng's, on any axis.
func (*Engine) SelectByIndices(a, indices tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return onPacked(opts, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		s, err := selectionOf(ts[0], ts[1], axis)
		if err != nil {
			return nil, err
		}
		if s.indices == nil {
			return stock(o, func() (tensor.Tensor, error) { return std.SelectByIndices(a, indices, axis, opts...) }, a)
		}
		r, err := Result(a.Dtype(), s.picked, true)
		if err != nil {
			return nil, err
		}
		kernel.Gather(r.Raw, ts[0].(*tensor.Dense).Raw, s.indices, s.length, s.inner*int(a.Dtype().Size()))
		return deliver(o, a, r)
	}, a, indices)
}

// SelectByIndicesB is StdEng's, on any axis. As there, it adds to a tensor that is given for reuse.
func (*Engine) SelectByIndicesB(input, grad, indices tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return onPacked(opts, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		s, err := selectionOf(ts[0], ts[2], axis)
		if err != nil {
			return nil, err
		}
		g, _ := ts[1].(*tensor.Dense)
		if s.indices == nil || g == nil || !Plain(g) {
			return stock(o, func() (tensor.Tensor, error) { return std.SelectByIndicesB(input, grad, indices, axis, opts...) }, input)
		}
		if g.Dtype() != input.Dtype() || g.Size() != s.picked.TotalSize() {
			return nil, fmt.Errorf("tidy: ByIndicesB: the gradient is a %v of shape %v, not a %v of shape %v", g.Dtype(), g.Shape(), input.Dtype(), s.picked)
		}
		r, err := Result(input.Dtype(), input.Shape(), false)
		if err != nil {
			return nil, err
		}
		if err := s.scatter(r, g); err != nil {
			Owned(r).Dispose()
			return nil, err
		}
		if o.incr == nil {
			o = options{incr: o.reuse}
		}
		return deliver(o, input, r)
	}, input, grad, indices)
}

// scatter adds the rows of grad to those of the zeros in r.
func (s selection) scatter(r, grad *tensor.Dense) error {
	switch r.Dtype() {
	case tensor.Float32:
		scratch := make([]byte, kernel.ScatterBytes[float32](false, len(s.indices), s.length, s.inner))
		kernel.Scatter(false, kernel.Elements[float32](r.Raw), kernel.Elements[float32](grad.Raw), s.indices, s.length, s.inner, scratch)
	case tensor.Float64:
		kernel.Scatter(false, kernel.Elements[float64](r.Raw), kernel.Elements[float64](grad.Raw), s.indices, s.length, s.inner, nil)
	default:
		width := s.inner * int(r.Dtype().Size())
		row := func(d *tensor.Dense, i int) *tensor.Dense {
			return Over(d.Dtype(), []int{s.inner}, d.Raw[i*width:][:width:width], Stock)
		}
		for i := range grad.Size() / s.inner {
			to := i/len(s.indices)*s.length + s.indices[i%len(s.indices)]
			if _, err := std.Add(row(r, to), row(grad, i), tensor.UseUnsafe()); err != nil {
				return err
			}
		}
	}
	return nil
}
