package engine

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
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

// none stands for an operation that has no kernel.
const none = ir.Input

// clash reports whether writing to dst could change an element of src that is still to be read.
func clash(dst, src *tensor.Dense) bool { return Data(dst) != Data(src) && overlap(dst, src) }

func overlap(a, b *tensor.Dense) bool {
	x, y := uintptr(Data(a)), uintptr(Data(b))
	return x < y+uintptr(len(b.Raw)) && y < x+uintptr(len(a.Raw))
}

// direct reports whether a kernel can serve a call on the plain floats a and b.
func direct(f family, op ir.Func, o options, a, b *tensor.Dense) bool {
	switch {
	case op == none || !isFloat(a) || !alike(a, b) || o.reuse != nil:
		return false
	case o.incr != nil:
		to := plain(o.incr)
		return op == ir.Mul && !kernel.MayFuse && alike(a, to) && !clash(to, a) && !clash(to, b)
	case o.unsafe:
		return f == arithmetic && !clash(a, b)
	}
	return f == arithmetic || o.same
}

// compute serves a call that is direct, with a and b as slices: those of x and y, or one scalar.
func compute[T kernel.Float](op ir.Func, o options, x *tensor.Dense, a, b []T) (r *tensor.Dense, err error) {
	switch {
	case o.incr != nil:
		r = o.incr.(*tensor.Dense)
		sum := kernel.Elements[T](r.Raw)
		kernel.MulAdd(sum, a, b, sum)
		return r, nil
	case o.unsafe:
		r = x
	default:
		if r, err = like(x); err != nil {
			return nil, err
		}
	}
	if op.Arity() == 1 {
		kernel.Unary(op, kernel.Elements[T](r.Raw), a)
	} else {
		kernel.Binary(op, kernel.Elements[T](r.Raw), a, b)
	}
	return r, nil
}

func computeTensors(op ir.Func, o options, x, y *tensor.Dense) (tensor.Tensor, error) {
	if x.Dtype() == tensor.Float32 {
		return checked(compute(op, o, x, kernel.Elements[float32](x.Raw), kernel.Elements[float32](y.Raw)))
	}
	return checked(compute(op, o, x, kernel.Elements[float64](x.Raw), kernel.Elements[float64](y.Raw)))
}

func computeScalar[T kernel.Float](op ir.Func, o options, x *tensor.Dense, s T, left bool) (tensor.Tensor, error) {
	a, b := kernel.Elements[T](x.Raw), []T{s}
	if !left {
		a, b = b, a
	}
	return checked(compute(op, o, x, a, b))
}

func binary(f family, op ir.Func, run binaryFunc, a, b tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, a, b)
	if err != nil {
		return nil, err
	}
	x, y := plain(a), plain(b)
	if direct(f, op, o, x, y) {
		return computeTensors(op, o, x, y)
	}
	if r, err := mended(op, o, a, a, b); r != nil || err != nil {
		return r, err
	}
	if misled(o, a, b) {
		return unmisled(f, o, func(ts []tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
			return binary(f, op, run, ts[0], ts[1], opts)
		}, a, b)
	}
	if f != arithmetic && o.fresh() && alike(x, y) {
		return into(resultType(f, o, x), x.Shape(), true, func(target tensor.FuncOpt) (tensor.Tensor, error) {
			return run(a, b, with(opts, target)...)
		})
	}
	return stock(o, func() (tensor.Tensor, error) { return run(a, b, opts...) }, a, b)
}

func withScalar(f family, op ir.Func, run scalarFunc, t tensor.Tensor, s any, left bool, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, t, asTensor(s))
	if err != nil {
		return nil, err
	}
	x := plain(t)
	if direct(f, op, o, x, x) {
		if s, ok := s.(float32); ok && x.Dtype() == tensor.Float32 {
			return computeScalar(op, o, x, s, left)
		}
		if s, ok := s.(float64); ok && x.Dtype() == tensor.Float64 {
			return computeScalar(op, o, x, s, left)
		}
	}
	operands := [...]any{t, s}
	if !left {
		operands = [...]any{s, t}
	}
	if r, err := mended(op, o, t, operands[:]...); r != nil || err != nil {
		return r, err
	}
	if misled(o, t, nil) {
		return unmisled(f, o, func(ts []tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
			return withScalar(f, op, run, ts[0], s, left, opts)
		}, t)
	}
	if f != arithmetic && o.fresh() && x != nil {
		return into(resultType(f, o, x), x.Shape(), true, func(target tensor.FuncOpt) (tensor.Tensor, error) {
			return run(t, s, left, with(opts, target)...)
		})
	}
	return stock(o, func() (tensor.Tensor, error) { return run(t, s, left, opts...) }, t, asTensor(s))
}

func resultType(f family, o options, x *tensor.Dense) tensor.Dtype {
	if f == comparison && !o.same {
		return tensor.Bool
	}
	return x.Dtype()
}

func unary(op ir.Func, run unaryFunc, a tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, a)
	if err != nil {
		return nil, err
	}
	x := plain(a)
	if !isFloat(x) || o.reuse != nil || o.incr != nil {
		if r, err := mended(op, o, a, a); r != nil || err != nil {
			return r, err
		}
		if misled(o, a, nil) {
			return unmisled(arithmetic, o, func(ts []tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
				return unary(op, run, ts[0], opts)
			}, a)
		}
		return stock(o, func() (tensor.Tensor, error) { return run(a, opts...) }, a)
	}
	if op != none {
		return computeTensors(op, o, x, x)
	}
	r := x
	if !o.unsafe {
		if r, err = like(x); err != nil {
			return nil, err
		}
		copy(r.Raw, x.Raw)
	}
	return run(r, tensor.UseUnsafe())
}

// Clamp is StdEng's.
func (*Engine) Clamp(a tensor.Tensor, low, high any, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return unary(none, func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
		return std.Clamp(a, low, high, opts...)
	}, a, opts)
}

// Map is StdEng's.
func (*Engine) Map(fn any, a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return unary(none, func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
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
