package engine

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

type reduceFunc = func(tensor.Tensor, ...int) (tensor.Tensor, error)

// Sum is StdEng's, on any axis and of any length.
func (*Engine) Sum(a tensor.Tensor, along ...int) (tensor.Tensor, error) {
	return reduce(ir.Sums, std.Sum, a, along)
}

// Max is StdEng's, on any axis.
func (*Engine) Max(a tensor.Tensor, along ...int) (tensor.Tensor, error) {
	return reduce(ir.Maxima, std.Max, a, along)
}

// Min is StdEng's, on any axis.
func (*Engine) Min(a tensor.Tensor, along ...int) (tensor.Tensor, error) {
	return reduce(ir.Minima, std.Min, a, along)
}

func reduce(folds ir.Folds, run reduceFunc, a tensor.Tensor, along []int) (tensor.Tensor, error) {
	along = slices.Clone(along) // stock sorts it in place, and a graph's operation may be shared
	axes := slices.Sorted(slices.Values(along))
	isWhole := len(along) == 0 || len(along) == a.Dims() && slices.IsSorted(along)
	if d, ok := a.(*tensor.Dense); ok && d != nil && isWhole && isLongSum(folds.Last, d, d.Size()) {
		a = unmasked(a) // stock's Sum ignores a mask too
	}
	needsCopy := func(d *tensor.Dense) bool { return isScattered(d) && (!isWhole || d.IsMaterializable() || hasGaps(d)) }
	return onCopies(needsCopy, nil, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		d := strided(ts[0])
		if d != nil && isWhole && hasLoops(d) && (len(along) == 0 || slices.Equal(along, ir.Axes(d.Dims()))) {
			return checked(reduceAll(folds.Last, d))
		}
		if contiguousMany(d) == nil || isWhole || axes[0] < 0 || axes[len(axes)-1] >= d.Dims() || len(slices.Compact(axes)) < len(along) {
			return stock(o, func() (tensor.Tensor, error) { return run(notAView(ts[0]), along...) }, ts[0])
		}
		from := d
		for done, axis := range axes {
			r, err := reduceAxis(folds, run, from, axis-done)
			if from != d {
				Owned(from).Dispose()
			}
			if err != nil {
				return nil, err
			}
			from = r.(*tensor.Dense)
		}
		return from, nil
	}, a)
}

// reduceAll reduces d's data, which has no gaps, to a scalar. Like stock, it takes the elements as they lie.
func reduceAll(fold ir.Fold, d *tensor.Dense) (*tensor.Dense, error) {
	if isFloat(d) {
		return reduceFloats(fold, d, []int{d.Size()}, 0)
	}
	r, err := Result(d.Dtype(), nil, true)
	if err == nil {
		orderedTypes[d.Dtype().Type].total(fold, r.Raw, d.Raw)
	}
	return r, err
}

func reduceAxis(folds ir.Folds, run reduceFunc, d *tensor.Dense, axis int) (tensor.Tensor, error) {
	if !isFloat(d) {
		return alongAnyAxis(d, axis, func(t tensor.Tensor, axis int) (tensor.Tensor, error) { return run(notAView(t), axis) })
	}
	return checked(reduceFloats(folds.Along(axis, d.Dims()), d, d.Shape(), axis))
}

// reduceFloats reduces d's data along one axis of the given shape.
func reduceFloats(fold ir.Fold, d *tensor.Dense, shape []int, axis int) (*tensor.Dense, error) {
	r, err := Result(d.Dtype(), slices.Concat(shape[:axis], shape[axis+1:]), true)
	if err != nil {
		return nil, err
	}
	kept := slices.Clone(shape)
	kept[axis] = 1
	if isLarge(int64(d.Size())) {
		var e ir.Expr
		e.Results = []ir.Ref{e.Input(0)}
		return r, runOnHost(ir.Reduce{Expr: e, Fold: fold}, []*tensor.Dense{r, d}, ir.Whole(0, kept), ir.Whole(1, shape))
	}
	path := kernel.PathOf(ir.Whole(0, kept).Broadcast(shape))
	switch {
	case isLongSum(fold, d, shape[axis]):
		dst := kernel.Elements[float32](r.Raw)
		sums := kernel.StartLongSums(fold, ir.Checked, dst, 0, len(dst), make([]byte, len(dst)*kernel.LongSumBytes))
		sums.Add(&path, 0, kernel.Elements[float32](d.Raw))
		sums.Finish()
	case d.Dtype() == tensor.Float32:
		kernel.Fold(fold, false, kernel.Elements[float32](r.Raw), &path, 0, kernel.Elements[float32](d.Raw))
	case d.Dtype() == tensor.Float64:
		kernel.Fold(fold, false, kernel.Elements[float64](r.Raw), &path, 0, kernel.Elements[float64](d.Raw))
	default:
		panic(noKernel(d))
	}
	return r, nil
}

// isLongSum reports whether stock's sum of so many of d's elements can drift too far.
func isLongSum(fold ir.Fold, d *tensor.Dense, terms int) bool {
	return fold.IsSum() && d.Dtype() == tensor.Float32 && kernel.IsLong[float32](terms, ir.Checked)
}

// alongAnyAxis runs one of stock's reductions. That steps wrongly along an axis
// that is neither one of the first two nor the last, so it gets that as the second of three.
func alongAnyAxis(a tensor.Tensor, axis int, run func(tensor.Tensor, int) (tensor.Tensor, error)) (tensor.Tensor, error) {
	d := contiguousMany(a)
	if d == nil || axis < 2 || axis >= d.Dims()-1 {
		return stock(options{}, func() (tensor.Tensor, error) { return run(a, axis) }, a)
	}
	shape := d.Shape()
	three := Over(d.Dtype(), []int{shape[:axis].TotalSize(), shape[axis], shape[axis+1:].TotalSize()}, d.Raw, Stock)
	r, err := stock(options{}, func() (tensor.Tensor, error) { return run(three, 1) }, three)
	if err != nil {
		return nil, err
	}
	return r, r.Reshape(slices.Delete(shape.Clone(), axis, axis+1)...)
}

// Reduce is StdEng's, on any axis.
func (*Engine) Reduce(fn any, a tensor.Tensor, axis int, initial any, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return reduceBy(a, axis, opts, func(t tensor.Tensor, axis int) (tensor.Tensor, error) { return std.Reduce(fn, t, axis, initial) })
}

// OptimizedReduce is StdEng's, on any axis.
func (*Engine) OptimizedReduce(a tensor.Tensor, axis int, first, last, middle, initial any, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return reduceBy(a, axis, opts, func(t tensor.Tensor, axis int) (tensor.Tensor, error) {
		return std.OptimizedReduce(t, axis, first, last, middle, initial)
	})
}

// reduceBy runs a reduction with the caller's function, and delivers its result.
func reduceBy(a tensor.Tensor, axis int, opts []tensor.FuncOpt, run func(tensor.Tensor, int) (tensor.Tensor, error)) (tensor.Tensor, error) {
	return onPacked(opts, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		if axis < 0 {
			return nil, errNoAxis("Reduce", a.Shape(), axis)
		}
		r, err := alongAnyAxis(ts[0], axis, run)
		if err != nil {
			return nil, err
		}
		o.unsafe = false
		return deliver(o, a, r.(*tensor.Dense))
	}, a)
}

// notAView saves the copy that stock makes of a plain view, and leaves in the scope.
func notAView(t tensor.Tensor) tensor.Tensor {
	if d := contiguous(t); d != nil && d.IsView() {
		return Over(d.Dtype(), d.Shape(), d.Raw, Stock)
	}
	return t
}
