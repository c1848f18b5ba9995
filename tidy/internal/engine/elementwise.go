package engine

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/kernel"
)

type (
	binaryFunc = func(a, b tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error)
	scalarFunc = func(t tensor.Tensor, s any, leftTensor bool, opts ...tensor.FuncOpt) (tensor.Tensor, error)
	unaryFunc  = func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error)
)

// family says how stock makes the result of an elementwise operation.
type family uint8

const (
	arithmetic family = iota // it clones the first operand
	comparison               // it allocates bools, or with AsSameType numbers
	extremum                 // it allocates
)

func isFloat(d *tensor.Dense) bool {
	return d != nil && (d.Dtype() == tensor.Float32 || d.Dtype() == tensor.Float64)
}

func alike(a, b *tensor.Dense) bool {
	return a != nil && b != nil && a.Dtype() == b.Dtype() && slices.Equal(a.Shape(), b.Shape())
}

func isSpent(d *tensor.Dense) bool { return d.Engine() == modes[Spent].engine }

// clash reports whether writing to dst could change an element of src that is still to be read.
func clash(dst, src *tensor.Dense) bool {
	d, s, n := uintptr(Data(dst)), uintptr(Data(src)), uintptr(len(dst.Raw))
	return d != s && d < s+n && s < d+n
}

// direct reports whether a kernel can serve a call on the plain floats a and b.
func direct(f family, op kernel.Op, o options, a, b *tensor.Dense) bool {
	switch {
	case op == kernel.None || !isFloat(a) || !alike(a, b) || o.reuse != nil:
		return false
	case o.incr != nil:
		to := plain(o.incr)
		return op == kernel.Mul && !kernel.MayFuse && alike(a, to) && !clash(to, a) && !clash(to, b)
	case o.unsafe:
		return f == arithmetic && !clash(a, b)
	}
	return f == arithmetic || o.same
}

// target returns the tensor that a direct call writes to, and the kernel for it.
func target(op kernel.Op, o options, a, b *tensor.Dense) (*tensor.Dense, kernel.Op, error) {
	switch {
	case o.incr != nil:
		return o.incr.(*tensor.Dense), kernel.MulAdd, nil
	case o.unsafe, isSpent(a):
		return a, op, nil
	case isSpent(b):
		return b, op, nil
	}
	r, err := like(a)
	return r, op, err
}

func binary(f family, op kernel.Op, run binaryFunc, a, b tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, a, b)
	if err != nil {
		return nil, err
	}
	x, y := plain(a), plain(b)
	if op == kernel.Div && x != nil && isSpent(x) && direct(f, op, o, x, y) {
		// Stock's division of two tensors gives +Inf for every zero divisor,
		// unless it has a target. The tape machine gives it one in just this case.
		return run(a, b, tensor.WithReuse(a))
	}
	if op != kernel.Div && direct(f, op, o, x, y) {
		r, op, err := target(op, o, x, y)
		if err != nil {
			return nil, err
		}
		if x.Dtype() == tensor.Float32 {
			kernel.Vectors(op, elements[float32](r.Raw), elements[float32](x.Raw), elements[float32](y.Raw))
		} else {
			kernel.Vectors(op, elements[float64](r.Raw), elements[float64](x.Raw), elements[float64](y.Raw))
		}
		return r, nil
	}
	if f != arithmetic && o.fresh() && alike(x, y) {
		return into(resultType(f, o, x), x.Shape(), true, func(target tensor.FuncOpt) (tensor.Tensor, error) {
			return run(a, b, with(opts, target)...)
		})
	}
	return stock(o, func() (tensor.Tensor, error) { return run(a, b, opts...) }, a, b)
}

func withScalar(f family, op kernel.Op, run scalarFunc, t tensor.Tensor, s any, left bool, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, t, asTensor(s))
	if err != nil {
		return nil, err
	}
	x := plain(t)
	if op == kernel.Div && !left && o.fresh() && x != nil && !isSpent(x) {
		op = kernel.None // stock makes this a division of two tensors
	}
	if direct(f, op, o, x, x) {
		if s, ok := s.(float32); ok && x.Dtype() == tensor.Float32 {
			return scalarKernel(op, o, x, s, left)
		}
		if s, ok := s.(float64); ok && x.Dtype() == tensor.Float64 {
			return scalarKernel(op, o, x, s, left)
		}
	}
	if f != arithmetic && o.fresh() && x != nil {
		return into(resultType(f, o, x), x.Shape(), true, func(target tensor.FuncOpt) (tensor.Tensor, error) {
			return run(t, s, left, with(opts, target)...)
		})
	}
	return stock(o, func() (tensor.Tensor, error) { return run(t, s, left, opts...) }, t, asTensor(s))
}

func scalarKernel[T kernel.Float](op kernel.Op, o options, x *tensor.Dense, s T, left bool) (tensor.Tensor, error) {
	r, op, err := target(op, o, x, x)
	if err != nil {
		return nil, err
	}
	kernel.Scalar(op, elements[T](r.Raw), elements[T](x.Raw), s, left)
	return r, nil
}

func resultType(f family, o options, x *tensor.Dense) tensor.Dtype {
	if f == comparison && !o.same {
		return tensor.Bool
	}
	return x.Dtype()
}

func unary(op kernel.Op, run unaryFunc, a tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, a)
	if err != nil {
		return nil, err
	}
	x := plain(a)
	if !isFloat(x) || o.reuse != nil || o.incr != nil {
		return stock(o, func() (tensor.Tensor, error) { return run(a, opts...) }, a)
	}
	r, _, err := target(op, o, x, x)
	switch {
	case err != nil:
		return nil, err
	case op == kernel.None:
		if r != x {
			copy(r.Raw, x.Raw)
		}
		return run(r, tensor.UseUnsafe())
	case x.Dtype() == tensor.Float32:
		kernel.Unary(op, elements[float32](r.Raw), elements[float32](x.Raw))
	default:
		kernel.Unary(op, elements[float64](r.Raw), elements[float64](x.Raw))
	}
	return r, nil
}

// Clamp is StdEng's.
func (*Engine) Clamp(a tensor.Tensor, low, high any, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return unary(kernel.None, func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
		return std.Clamp(a, low, high, opts...)
	}, a, opts)
}

// Map is StdEng's.
func (*Engine) Map(fn any, a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return unary(kernel.None, func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
		return std.Map(fn, a, opts...)
	}, a, opts)
}

// FMA is StdEng's.
func (e *Engine) FMA(a, x, y tensor.Tensor) (tensor.Tensor, error) {
	return e.Mul(a, x, tensor.WithIncr(y))
}

// FMAScalar is StdEng's.
func (e *Engine) FMAScalar(a tensor.Tensor, x any, y tensor.Tensor) (tensor.Tensor, error) {
	return e.MulScalar(a, x, true, tensor.WithIncr(y))
}
