package engine

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/kernel"
)

// Sum is StdEng's.
func (*Engine) Sum(a tensor.Tensor, along ...int) (tensor.Tensor, error) {
	return reduce(kernel.Sum, std.Sum, a, along)
}

// Max is StdEng's.
func (*Engine) Max(a tensor.Tensor, along ...int) (tensor.Tensor, error) {
	return reduce(kernel.Max, std.Max, a, along)
}

// Min is StdEng's.
func (*Engine) Min(a tensor.Tensor, along ...int) (tensor.Tensor, error) {
	return reduce(kernel.Min, std.Min, a, along)
}

func reduce(op kernel.Op, run func(tensor.Tensor, ...int) (tensor.Tensor, error), a tensor.Tensor, along []int) (tensor.Tensor, error) {
	o, err := begin(nil, a)
	if err != nil {
		return nil, err
	}
	along = slices.Clone(along) // stock sorts it in place, and a graph's operation may be shared
	d, ok := a.(*tensor.Dense)
	if !ok {
		return stock(o, func() (tensor.Tensor, error) { return run(a, along...) }, a)
	}
	return stock(o, func() (tensor.Tensor, error) {
		if d.IsMaterializable() {
			d = d.Materialize().(*tensor.Dense)
			defer Owned(d).Dispose()
		}
		axes := slices.Sorted(slices.Values(along))
		if !isFloat(plain(d)) || len(axes) == 0 || len(axes) >= d.Dims() || axes[0] < 0 || axes[len(axes)-1] >= d.Dims() || len(slices.Compact(axes)) < len(along) {
			return run(d, along...)
		}
		from := d
		for done, axis := range axes {
			r, err := reduceAxis(op, run, from, axis-done)
			if from != d {
				Owned(from).Dispose()
			}
			if err != nil {
				return nil, err
			}
			from = r
		}
		return from, nil
	}, a)
}

func reduceAxis(op kernel.Op, run func(tensor.Tensor, ...int) (tensor.Tensor, error), d *tensor.Dense, axis int) (*tensor.Dense, error) {
	shape := d.Shape()
	last := axis == len(shape)-1
	if axis > 1 && !last {
		// Stock steps through such an axis in a way of its own, and results must equal stock's.
		t, err := run(d, axis)
		if err != nil {
			return nil, err
		}
		return t.(*tensor.Dense), nil
	}
	r, err := Result(d.Dtype(), slices.Delete(slices.Clone(shape), axis, axis+1), true)
	if err != nil {
		return nil, err
	}
	where := kernel.Axis{Size: shape[axis], Inner: shape[axis+1:].TotalSize(), First: axis == 0, Last: last}
	if d.Dtype() == tensor.Float32 {
		kernel.Reduce(op, elements[float32](r.Raw), elements[float32](d.Raw), where)
	} else {
		kernel.Reduce(op, elements[float64](r.Raw), elements[float64](d.Raw), where)
	}
	return r, nil
}

// Reduce is StdEng's.
func (*Engine) Reduce(fn any, a tensor.Tensor, axis int, initial any, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return delegate(opts, func() (tensor.Tensor, error) { return std.Reduce(fn, a, axis, initial, opts...) }, a)
}

// OptimizedReduce is StdEng's.
func (*Engine) OptimizedReduce(a tensor.Tensor, axis int, first, last, middle, initial any, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return delegate(opts, func() (tensor.Tensor, error) {
		return std.OptimizedReduce(a, axis, first, last, middle, initial, opts...)
	}, a)
}

// Argmax is StdEng's.
func (*Engine) Argmax(t tensor.Tensor, axis int) (tensor.Tensor, error) {
	return delegate(nil, func() (tensor.Tensor, error) { return std.Argmax(t, axis) }, t)
}

// Argmin is StdEng's.
func (*Engine) Argmin(t tensor.Tensor, axis int) (tensor.Tensor, error) {
	return delegate(nil, func() (tensor.Tensor, error) { return std.Argmin(t, axis) }, t)
}
