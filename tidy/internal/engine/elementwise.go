package engine

import (
	"reflect"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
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
	applied                  // it materializes the operand if it can, and otherwise clones it
	comparison               // it allocates bools, or with AsSameType numbers
	extremum                 // it allocates
)

// none stands for an operation that has no kernel.
const none = ir.Input

// operation describes an elementwise operation.
type operation struct {
	family     family
	kernel     ir.Func // computes it on floats; with one operand, a kernel of two takes that twice
	reciprocal bool    // the result is one over the kernel's
	divides    bool    // its last operand is a divisor
}

// form says what the operands of an elementwise call are.
type form uint8

const (
	oneTensor form = iota
	twoTensors
	numberSecond
	numberFirst
)

// elementwise is one call of an elementwise operation. It takes the first route that fits:
//
//   - onSlices, if it has a kernel and all its tensors are plain and do not clash.
//   - onPlain, which is stock's loop, on the same terms and with options that stock gets right, unless it is large and has a kernel.
//   - asStock, if a tensor is masked, sparse or empty, or the operands do not match.
//   - mapStrided, if it has a kernel.
//   - stock's loop over strides, for arithmetic in place, which so needs no copy.
//   - staged, which is onPlain on copies, and then deliver.
type elementwise struct {
	operation
	options
	form   form
	a, b   tensor.Tensor // b is nil unless there are two tensors
	number any           // a Go value, or a tensor of one element
}

// stockFunc is stock's method for an elementwise call. It ignores the operands that the form lacks.
type stockFunc func(a, b tensor.Tensor, number any, opts []tensor.FuncOpt) (tensor.Tensor, error)

func binary(op operation, run binaryFunc, runScalar scalarFunc, a, b tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, a, b)
	switch {
	case err != nil:
		return nil, err
	case b.IsScalar() && !a.IsScalar():
		return withScalar(op, runScalar, a, b, true, opts)
	case a.IsScalar() && !b.IsScalar():
		return withScalar(op, runScalar, b, a, false, opts)
	}
	c := elementwise{operation: op, options: o, form: twoTensors, a: a, b: b}
	return c.evaluate(func(a, b tensor.Tensor, _ any, opts []tensor.FuncOpt) (tensor.Tensor, error) {
		return run(a, b, opts...)
	}, opts)
}

func withScalar(op operation, run scalarFunc, t tensor.Tensor, s any, left bool, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, t, asTensor(s))
	if err != nil {
		return nil, err
	}
	c := elementwise{operation: op, options: o, form: numberSecond, a: t, number: numberOf(s, o.target(t))}
	if !left && op.family != extremum { // of a tie or a NaN, stock keeps the tensor's element on either side
		c.form = numberFirst
	}
	return c.evaluate(func(a, _ tensor.Tensor, number any, opts []tensor.FuncOpt) (tensor.Tensor, error) {
		return run(a, number, left, opts...)
	}, opts)
}

// numberOf returns the value of a scalar operand, or else a plain tensor that holds it and that the call leaves alone.
func numberOf(s any, target tensor.Tensor) any {
	switch s := s.(type) {
	case float32, float64: // the usual ones are found without a search for their methods
	case tensor.Tensor:
		d := strided(s)
		to, _ := target.(*tensor.Dense)
		if d != nil && d.Size() == 1 && (!Plain(d) || to != nil && overlap(to, d)) {
			return d.Get(0)
		}
	case interface{ Data() any }: // one of Gorgonia's scalars
		return s.Data()
	}
	return s
}

func unary(op operation, run unaryFunc, a tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	o, err := begin(opts, a)
	if err != nil {
		return nil, err
	}
	c := elementwise{operation: op, options: o, form: oneTensor, a: a}
	return c.evaluate(func(a, _ tensor.Tensor, _ any, opts []tensor.FuncOpt) (tensor.Tensor, error) {
		return run(a, opts...)
	}, opts)
}

func (c *elementwise) evaluate(run stockFunc, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	if x, y, to, ok := c.plainTensors(); ok {
		hasKernel := c.kernel != none && isFloat(x)
		switch {
		case hasKernel && (c.family != comparison || c.resultType() == x.Dtype()) && !c.fuses():
			return checked(c.onSlices(x, y, to))
		case hasKernel && isLarge(c.cycles(x.Size())): // mapStrided has vector code for bools, and threads
		case c.suitsStock(y, to):
			return c.onPlain(run, x, to, opts)
		}
	}
	x, to := strided(c.a), strided(c.target(c.a))
	if x == nil || to == nil && !c.fresh() || !c.matches(x, strided(c.b)) {
		return c.asStock(run, opts)
	}
	hasKernel := c.kernel != none && isFloat(x)
	if !c.fresh() {
		if hasKernel && (Plain(to) || to.Shape().Eq(x.Shape())) { // to reshape any other could move an operand
			return c.mapStrided()
		}
		if !hasKernel && c.suitsStockInPlace(x) {
			return stock(c.options, func() (tensor.Tensor, error) { return run(x, c.b, c.number, opts) }, x, c.b)
		}
		return c.staged(run)
	}
	if !hasKernel && !c.keepsLayout(x) {
		return c.staged(run)
	}
	r, err := c.newResult(x)
	if err != nil {
		return nil, err
	}
	c.reuse = r
	if hasKernel {
		_, err = c.mapStrided()
	} else {
		_, err = c.staged(run)
	}
	if err != nil {
		discard(r)
	}
	return checked(r, err)
}

// plainTensors returns the operands and the target, if one loop over their data can serve the call.
// Without a second tensor y is x, and for a fresh call to is nil.
func (c *elementwise) plainTensors() (x, y, to *tensor.Dense, ok bool) {
	x = contiguous(c.a)
	y = x
	if c.form == twoTensors {
		y = contiguous(c.b)
	}
	if x == nil || !c.matches(x, y) {
		return nil, nil, nil, false
	}
	if c.fresh() {
		return x, y, nil, true
	}
	to = contiguous(c.target(x))
	return x, y, to, to != nil && to.Dtype() == c.resultType() && to.Shape().Eq(x.Shape()) && !clash(to, x) && !clash(to, y)
}

// matches reports whether the other operand, which is y or the number, goes with x.
func (c *elementwise) matches(x, y *tensor.Dense) bool {
	switch c.form {
	case oneTensor:
		return true
	case twoTensors:
		return y != nil && hasType(x, &headerOf(y).dtype) && (slices.Equal(x.Shape(), y.Shape()) || x.Shape().Eq(y.Shape()))
	}
	if d := contiguous(asTensor(c.number)); d != nil {
		return d.Dtype() == x.Dtype() && single(d)
	}
	return reflect.TypeOf(c.number) == x.Dtype().Type
}

// resultType is the operands' type, but for a comparison that has no cause to give numbers.
func (c *elementwise) resultType() tensor.Dtype {
	dt := c.a.Dtype()
	if c.family != comparison || c.same {
		return dt
	}
	if to, ok := c.target(c.a).(*tensor.Dense); ok && to.Dtype() == dt {
		return dt
	}
	return tensor.Bool
}

// keepsLayout reports whether a fresh result has the strides of x, as it has on stock, and not row-major ones.
func (c *elementwise) keepsLayout(x *tensor.Dense) bool {
	clones := c.family == arithmetic || c.family == applied && !x.IsMaterializable()
	return clones && !Plain(x) && !hasGaps(x) && !misleads(x)
}

// newResult returns a dirty tensor for a fresh result.
func (c *elementwise) newResult(x *tensor.Dense) (*tensor.Dense, error) {
	if !c.keepsLayout(x) {
		return Result(c.resultType(), x.Shape(), true)
	}
	r := Private(x, Tracked)
	headerOf(r).viewOf = 0
	return r, back(r, int64(len(x.Raw)), true)
}

// Clamp is StdEng's.
func (*Engine) Clamp(a tensor.Tensor, low, high any, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return unary(operation{family: arithmetic}, func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
		return std.Clamp(a, low, high, opts...)
	}, a, opts)
}

// Map is StdEng's.
func (*Engine) Map(fn any, a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return unary(operation{family: applied}, func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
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
