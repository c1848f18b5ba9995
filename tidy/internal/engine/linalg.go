package engine

import (
	"errors"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
	"github.com/tensortidy/tensortidy/internal/product"
	"github.com/tensortidy/tensortidy/tracker"
)

// multiply runs a matrix product whose result tensor has already allocated.
func multiply(run func(a, b, result tensor.Tensor) error, a, b, result tensor.Tensor) error {
	if d, ok := result.(*tensor.Dense); ok {
		attachNew(tracker.Find(Data(d)), d)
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
func (*Engine) MatMul(a, b, result tensor.Tensor) error { return multiply(matMul, a, b, result) }

func matMul(a, b, result tensor.Tensor) error {
	x, y, z := rowsOrColumns(a), rowsOrColumns(b), plain(result)
	switch {
	case x == nil || y == nil || !isFloat(z) || x.Dtype() != z.Dtype() || y.Dtype() != z.Dtype() || overlap(z, x) || overlap(z, y):
	case x.Shape()[1] != y.Shape()[0] || !slices.Equal(z.Shape(), tensor.Shape{x.Shape()[0], y.Shape()[1]}):
	case z.Dtype() == tensor.Float32:
		return matMulOf[float32](x, y, z)
	default:
		return matMulOf[float64](x, y, z)
	}
	return std.MatMul(a, b, result)
}

// rowsOrColumns returns t if it is a plain matrix or the lazy transpose of one, and otherwise nil.
func rowsOrColumns(t tensor.Tensor) *tensor.Dense {
	d, ok := t.(*tensor.Dense)
	if !ok || d == nil || d.Dims() != 2 || !d.DataOrder().IsRowMajor() {
		return nil
	}
	rows, size := d.Shape()[0], d.Size()*int(d.Dtype().Size())
	if Plain(d) || Flipped(d) && slices.Equal(d.Strides(), []int{1, rows}) && len(d.Raw) == size && len(d.Mask()) == 0 {
		return d
	}
	return nil
}

func matMulOf[T kernel.Float](a, b, c *tensor.Dense) error {
	matrix := func(d *tensor.Dense) product.Matrix[T] {
		return product.Matrix[T]{Data: kernel.Elements[T](d.Raw), Row: d.Strides()[0], Col: d.Strides()[1]}
	}
	p := product.Product[T]{
		Product: ir.Product{TransA: Flipped(a), TransB: Flipped(b)}, Batch: 1, M: c.Shape()[0], N: c.Shape()[1], K: a.Shape()[1],
		A: matrix(a), B: matrix(b), C: kernel.Elements[T](c.Raw),
	}
	p.Run(tensor.WhichBLAS())
	return nil
}

// MatVecMul is StdEng's.
func (*Engine) MatVecMul(a, b, result tensor.Tensor) error {
	return multiply(std.MatVecMul, a, b, result)
}

// Outer is StdEng's.
func (*Engine) Outer(a, b, result tensor.Tensor) error {
	return multiply(func(a, b, result tensor.Tensor) error {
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
