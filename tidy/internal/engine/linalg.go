package engine

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
	"github.com/tensortidy/tensortidy/tracker"
)

// Before any engine is called, package tensor gives a product's WithReuse target row-major
// strides, Outer zeroes all its data, and Norm flattens its operand. What that destroys can only be reported.
var (
	errLostStrides = errors.New("tidy: package tensor has discarded the strides of the product's target: make it again, and add UseUnsafe to WithReuse or use Dot")
	errNormOfGaps  = errors.New("tidy: Norm has discarded the strides of a tensor with gaps: slice it again, and Materialize it first")
	errZeroed      = errors.New("tidy: package tensor has zeroed the gaps of Outer's target, or an operand that it overlaps: give it a separate, contiguous one")
)

// multiply runs a product of the given shape, whose target package tensor has already
// allocated or taken from WithReuse. needsCopy picks the operands that run cannot read.
func multiply(run func(a, b, result tensor.Tensor) error, needsCopy func(*tensor.Dense) bool, a, b, result tensor.Tensor, shape ...int) error {
	to, _ := result.(*tensor.Dense)
	if to != nil {
		attachNew(tracker.Find(Data(to)), to)
	}
	if _, err := begin(nil, result, a, b); err != nil {
		return err
	}
	if to != nil && len(to.Raw) < to.Size()*int(to.Dtype().Size()) {
		return fmt.Errorf("tidy: a product of shape %v does not fit a target of %d elements", to.Shape(), to.DataSize())
	}
	if to = strided(result); to != nil && lostStrides(to, result == a || result == b) {
		return errLostStrides
	}
	_, err := onCopies(needsCopy, nil, func(_ options, ts []tensor.Tensor) (_ struct{}, err error) {
		fits := to != nil && Plain(to) && (slices.Equal(to.Shape(), shape) || len(shape) == 1 && to.Size() == shape[0])
		if to == nil || fits && !overlapsAny(to, ts...) {
			return struct{}{}, run(ts[0], ts[1], result)
		}
		r, err := Result(to.Dtype(), append(tensor.Shape(nil), shape...), false)
		if err != nil {
			return struct{}{}, err
		}
		if err = run(ts[0], ts[1], r); err == nil {
			_, err = deliver(options{reuse: to}, nil, r)
		} else {
			discard(r)
		}
		return struct{}{}, err
	}, a, b)
	return err
}

// lostStrides reports whether a target may have had other strides that matter: those that
// kept a view off its gaps, or those of an operand. Only its data order still tells of them.
func lostStrides(to *tensor.Dense, isOperand bool) bool {
	order := to.DataOrder()
	if to.IsView() || pending(to) || to.Size() == 1 || order.IsContiguous() && !order.IsTransposed() {
		return false
	}
	v, _ := layoutOf(to)
	return v.Span() == v.Size() && (hasGaps(to) || isOperand && order.IsTransposed())
}

func overlapsAny(d *tensor.Dense, operands ...tensor.Tensor) bool {
	return slices.ContainsFunc(operands, func(t tensor.Tensor) bool {
		operand, ok := t.(*tensor.Dense)
		return ok && operand != nil && overlap(d, operand)
	})
}

// misreadByBLAS reports whether d's elements lie elsewhere than stock tells BLAS. It
// goes by the data order and a pending transposition, and never by the strides.
func misreadByBLAS(d *tensor.Dense) bool {
	if rowsOrColumns(d) != nil || !isScattered(d) {
		return false
	}
	v, _ := layoutOf(d)
	if d.Dims() == 2 && pending(d) != d.DataOrder().IsColMajor() {
		v = v.Permute([]int{1, 0})
	}
	return !v.Dense() || hasGaps(d)
}

// MatMul is StdEng's.
func (*Engine) MatMul(a, b, result tensor.Tensor) error {
	if a.Dims() != 2 || b.Dims() != 2 {
		return fmt.Errorf("tidy: MatMul takes matrices, not the shapes %v and %v", a.Shape(), b.Shape())
	}
	needsCopy := func(d *tensor.Dense) bool { return misreadByBLAS(d) || d.DataOrder().IsColMajor() && isScattered(d) }
	return multiply(matMul, needsCopy, a, b, result, a.Shape()[0], b.Shape()[1])
}

func matMul(a, b, result tensor.Tensor) error {
	x, y, z := rowsOrColumns(a), rowsOrColumns(b), contiguousMany(result)
	switch {
	case x == nil || y == nil || !isFloat(z) || x.Dtype() != z.Dtype() || y.Dtype() != z.Dtype():
	case x.Shape()[1] != y.Shape()[0]:
	case z.Dtype() == tensor.Float32:
		return matMulOf[float32](x, y, z)
	case z.Dtype() == tensor.Float64:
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
	if a.Dims() != 2 {
		return fmt.Errorf("tidy: MatVecMul takes a matrix, not the shape %v", a.Shape())
	}
	return multiply(std.MatVecMul, misreadByBLAS, a, b, result, a.Shape()[0])
}

// Outer is StdEng's.
func (*Engine) Outer(a, b, result tensor.Tensor) error {
	if to := strided(result); to != nil && (hasGaps(to) || overlapsAny(to, a, b)) {
		return errZeroed
	}
	return multiply(func(a, b, result tensor.Tensor) error {
		if result.DataOrder().IsColMajor() { // stock then reshapes its operands for a moment
			a, b = private(a), private(b)
		}
		return std.Outer(a, b, result)
	}, hasGaps, a, b, result, a.Size(), b.Size())
}

// private protects an operand that other goroutines may share from a stock
// operation that changes its header.
func private(t tensor.Tensor) tensor.Tensor {
	if d, ok := t.(*tensor.Dense); ok && d != nil {
		return Private(d, Tracked)
	}
	return t
}

// Dot is StdEng's. As there, UseUnsafe changes nothing.
func (e *Engine) Dot(x, y tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	if d := strided(x); x == y && hasGaps(d) && d.Size() > 1 && callerName(2) == inTensor+"(*Dense).Norm" {
		return nil, errNormOfGaps
	}
	return onCopies(hasGaps, opts, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		o.unsafe = false
		a, b := strided(ts[0]), strided(ts[1])
		if !isFloat(a) || !isFloat(b) {
			return dot(o, ts[0], ts[1], opts)
		}
		if a.IsScalar() || b.IsScalar() {
			return e.Mul(a, b, with(opts, tensor.UseSafe())...)
		}
		var r tensor.Tensor
		var err error
		switch to := contiguousMany(o.reuse); {
		case a.Dims() > 2 || b.Dims() > 2:
			r, err = contractLastAxis(a, b)
		case to != nil && !overlapsAny(to, a, b) && (!a.IsVector() || !b.IsVector()):
			return dot(o, a, b, opts)
		default:
			r, err = dot(options{}, a, b, nil)
		}
		if err != nil || o.fresh() {
			return r, err
		}
		if d := r.(*tensor.Dense); isScattered(d) { // a column-major operand gives such a result
			defer discard(d)
			if r, err = checked(pack(d)); err != nil {
				return nil, err
			}
		}
		return deliver(o, nil, r.(*tensor.Dense))
	}, x, y)
}

func dot(o options, a, b tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	return stock(o, func() (tensor.Tensor, error) { return std.Dot(a, private(b), opts...) }, a, b)
}

// contractLastAxis is Dot beyond two axes: it sums over the last axis of a, and the last but
// one of b. Like stock, it copies both into matrices, but it reads any layout and keeps no copy.
func contractLastAxis(a, b *tensor.Dense) (tensor.Tensor, error) {
	last, along := a.Dims()-1, max(b.Dims()-2, 0)
	k := a.Shape()[last]
	if k != b.Shape()[along] {
		return nil, fmt.Errorf("tidy: Dot of the shapes %v and %v: the lengths %d and %d differ", a.Shape(), b.Shape(), k, b.Shape()[along])
	}
	left, _ := layoutOf(a)
	right, _ := layoutOf(b)
	right = right.Permute(slices.Insert(slices.Delete(ir.Axes(b.Dims()), along, along+1), 0, along))
	x, err := gather(a, left, tensor.Shape{a.Size() / k, k})
	if err != nil {
		return nil, err
	}
	defer discard(x)
	y, err := gather(b, right, tensor.Shape{k, b.Size() / k})
	if err != nil {
		return nil, err
	}
	defer discard(y)
	r, err := stock(options{}, func() (tensor.Tensor, error) {
		if k == 1 { // Dot would take the column and the row for two vectors
			return checked(x.MatMul(y))
		}
		return std.Dot(x, y)
	})
	if err != nil {
		return nil, err
	}
	return r, r.Reshape(slices.Concat(left.Shape[:last], right.Shape[1:])...)
}

// Inner is StdEng's.
func (*Engine) Inner(a, b tensor.Tensor) (any, error) {
	return onCopies(hasGaps, nil, func(_ options, ts []tensor.Tensor) (any, error) {
		if a.Size() != b.Size() {
			return nil, fmt.Errorf("tidy: Inner of vectors of %d and %d elements", a.Size(), b.Size())
		}
		return std.Inner(ts[0], ts[1])
	}, a, b)
}

// Trace is StdEng's.
func (*Engine) Trace(t tensor.Tensor) (any, error) {
	lacksStrides := func(d *tensor.Dense) bool { return len(d.Strides()) < d.Dims() && isScattered(d) }
	return onCopies(lacksStrides, nil, func(_ options, ts []tensor.Tensor) (any, error) { return std.Trace(ts[0]) }, t)
}

// Diag is StdEng's.
func (*Engine) Diag(t tensor.Tensor) (tensor.Tensor, error) {
	return onPacked(nil, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		return stock(o, func() (tensor.Tensor, error) { return std.Diag(ts[0]) }, ts[0])
	}, t)
}

// SVD is StdEng's.
func (*Engine) SVD(a tensor.Tensor, uv, full bool) (s, u, v tensor.Tensor, err error) {
	_, err = onPacked(nil, func(_ options, ts []tensor.Tensor) (_ struct{}, err error) {
		s, u, v, err = std.SVD(ts[0], uv, full)
		return struct{}{}, err
	}, a)
	if err == nil {
		err = errors.Join(settle(s), settle(u), settle(v))
	}
	if err != nil {
		return nil, nil, nil, err
	}
	return s, u, v, nil
}
