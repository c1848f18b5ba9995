package engine

import (
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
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
		return selection{}, errNoAxis("ByIndices", d.Shape(), axis)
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

// SelectByIndicesB is StdEng's, on any axis. As there, it adds to a tensor that is given for reuse, and UseUnsafe changes nothing.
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
		if o.unsafe = false; o.incr == nil {
			o = options{incr: o.reuse}
		}
		var r *tensor.Dense
		to := strided(o.incr)
		// Stock adds each row to the target in turn, which is accurate unless the sums are long.
		isLong := g.Dtype() == tensor.Float32 && kernel.IsLong[float32](len(s.indices), ir.Checked)
		adds := to != nil && to.Dtype() == g.Dtype() && to.Shape().Eq(input.Shape()) && !isLong
		if adds {
			o = options{reuse: to}
			r, err = pack(to)
		} else {
			r, err = Result(input.Dtype(), input.Shape(), false)
		}
		if err != nil {
			return nil, err
		}
		if err := s.scatter(r, g, adds); err != nil {
			Owned(r).Dispose()
			return nil, err
		}
		return deliver(o, input, r)
	}, input, grad, indices)
}

// scatter adds the rows of grad to those of r, which holds zeros unless adds is set.
func (s selection) scatter(r, grad *tensor.Dense, adds bool) error {
	switch r.Dtype() {
	case tensor.Float32:
		scatterFloats(s, kernel.Elements[float32](r.Raw), kernel.Elements[float32](grad.Raw), adds)
	case tensor.Float64:
		scatterFloats(s, kernel.Elements[float64](r.Raw), kernel.Elements[float64](grad.Raw), adds)
	default:
		width := s.inner * int(r.Dtype().Size())
		row := func(d *tensor.Dense, i int) *tensor.Dense {
			return Over(d.Dtype(), []int{s.inner}, d.Raw[i*width:][:width:width], Stock)
		}
		for i := range grad.Size() / s.inner {
			if _, err := std.Add(row(r, s.source(i)), row(grad, i), inPlace...); err != nil {
				return err
			}
		}
	}
	return nil
}

func scatterFloats[T kernel.Float](s selection, r, grad []T, adds bool) {
	if !adds {
		scratch := make([]byte, kernel.ScatterBytes[T](false, len(s.indices), s.length, s.inner))
		kernel.Scatter(false, r, grad, s.indices, s.length, s.inner, scratch)
		return
	}
	for i := range len(grad) / s.inner {
		row := r[s.source(i)*s.inner:][:s.inner]
		kernel.Binary(ir.Add, row, row, grad[i*s.inner:][:s.inner])
	}
}

// source returns the row of the operand that row i of the result was taken from.
func (s selection) source(i int) int { return i/len(s.indices)*s.length + s.indices[i%len(s.indices)] }
