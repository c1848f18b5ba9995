package engine

import (
	"errors"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tracker"
)

// product runs a matrix product whose result tensor has already allocated.
func product(run func(a, b, result tensor.Tensor) error, a, b, result tensor.Tensor) error {
	if d, ok := result.(*tensor.Dense); ok {
		attach(tracker.Find(Data(d)), d)
	}
	if _, err := begin(nil, result); err != nil {
		return err
	}
	_, err := onCopies(hasGaps, nil, func(_ options, ts []tensor.Tensor) (struct{}, error) {
		return struct{}{}, run(ts[0], ts[1], result)
	}, a, b)
	return err
}

// MatMul is StdEng's.
func (*Engine) MatMul(a, b, result tensor.Tensor) error { return product(std.MatMul, a, b, result) }

// MatVecMul is StdEng's.
func (*Engine) MatVecMul(a, b, result tensor.Tensor) error {
	return product(std.MatVecMul, a, b, result)
}

// Outer is StdEng's.
func (*Engine) Outer(a, b, result tensor.Tensor) error {
	return product(func(a, b, result tensor.Tensor) error {
		if result.DataOrder().IsColMajor() { // stock then reshapes its operands for a moment
			a, b = private(a), private(b)
		}
		return std.Outer(a, b, result)
	}, a, b, result)
}

// private protects an operand that other goroutines may share from a stock
// operation that changes its header.
func private(t tensor.Tensor) tensor.Tensor {
	if d, ok := t.(*tensor.Dense); ok && d != nil {
		return Private(d, Tracked)
	}
	return t
}

// Dot is StdEng's.
func (*Engine) Dot(x, y tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return onCopies(hasGaps, opts, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		return stock(o, func() (tensor.Tensor, error) { return std.Dot(ts[0], private(ts[1]), opts...) }, ts...)
	}, x, y)
}

// Inner is StdEng's.
func (*Engine) Inner(a, b tensor.Tensor) (any, error) {
	return onCopies(hasGaps, nil, func(_ options, ts []tensor.Tensor) (any, error) { return std.Inner(ts[0], ts[1]) }, a, b)
}

// Trace is StdEng's.
func (*Engine) Trace(t tensor.Tensor) (any, error) {
	if _, err := begin(nil, t); err != nil {
		return nil, err
	}
	return std.Trace(t)
}

// Diag is StdEng's.
func (*Engine) Diag(t tensor.Tensor) (tensor.Tensor, error) {
	return delegate(nil, func() (tensor.Tensor, error) { return std.Diag(t) }, t)
}

// SVD is StdEng's.
func (*Engine) SVD(a tensor.Tensor, uv, full bool) (s, u, v tensor.Tensor, err error) {
	if _, err = begin(nil, a); err == nil {
		s, u, v, err = std.SVD(a, uv, full)
	}
	if err == nil {
		err = errors.Join(settle(s), settle(u), settle(v))
	}
	if err != nil {
		return nil, nil, nil, err
	}
	return s, u, v, nil
}
