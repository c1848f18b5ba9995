package engine

import (
	"errors"
	"reflect"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// suitsStock reports whether onPlain is right for the call, given what plainTensors returns.
func (c *elementwise) suitsStock(y, to *tensor.Dense) bool {
	switch {
	case to == nil:
		return true
	case c.form == oneTensor:
		return c.incr == nil
	case single(to) && (c.incr != nil || c.form == numberFirst): // stock then computes in the first operand
		return false
	case c.family != arithmetic && c.form == twoTensors && c.reuse != nil && overlap(to, y): // it overwrites y with x first
		return false
	}
	return c.stockObeysOptions(to)
}

// suitsStockInPlace reports whether the call overwrites its first operand x, and stock's loop over strides does that rightly.
func (c *elementwise) suitsStockInPlace(x *tensor.Dense) bool {
	if c.family != arithmetic || c.divides || c.reuse != nil || c.incr != nil || x.Size() == 1 || misleads(x) || x.DataOrder().IsColMajor() {
		return false
	}
	y := strided(c.b)
	return y == nil || !overlap(x, y) && !misleads(y) && !y.DataOrder().IsColMajor()
}

// stockObeysOptions reports whether stock does what the options say with a target that overlaps no operand.
func (c *elementwise) stockObeysOptions(to *tensor.Dense) bool {
	switch {
	case c.family == arithmetic:
		return true
	case c.incr != nil: // the other families do not add their result to it
		return false
	case c.reuse == nil:
		return c.family != extremum
	case c.family == applied: // it applies the function to the target
		return c.reuse == c.a
	case c.family == comparison && to.Dtype() == tensor.Bool:
		return true
	}
	return !c.unsafe && (c.same || c.family == extremum) // or else it writes bools over numbers, or panics
}

// onPlain runs stock's loop on a call that suits it. x is the first operand, and to the target or nil.
func (c *elementwise) onPlain(run stockFunc, x, to *tensor.Dense, opts []tensor.FuncOpt) (t tensor.Tensor, err error) {
	if c.dividesByZero(x) {
		return nil, errZeroDivisor
	}
	if c.form != oneTensor && (to != nil || c.family == arithmetic) {
		return stock(c.options, func() (tensor.Tensor, error) { return run(x, c.b, c.number, opts) }, x, c.b)
	}
	if to == nil {
		if c.form == oneTensor {
			to, err = like(x)
		} else {
			to, err = Result(c.resultType(), x.Shape(), true)
		}
		if err != nil {
			return nil, err
		}
	}
	if c.form == oneTensor {
		if Data(to) != Data(x) {
			copy(to.Raw, x.Raw)
		}
		t, err = run(to, nil, nil, inPlace)
	} else {
		t, err = run(x, c.b, c.number, with(opts, tensor.WithReuse(to)))
	}
	if err != nil && c.fresh() {
		discard(to)
	}
	return checked(t, err)
}

var errZeroDivisor = errors.New("tidy: an integer is divided by zero")

func isInteger(kind reflect.Kind) bool {
	switch kind {
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64,
		reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		return true
	}
	return false
}

// dividesByZero looks for an integer divisor of zero where stock would panic, or give 0.
// It leaves a Div of several elements to stock, whose error lists the places.
func (c *elementwise) dividesByZero(x *tensor.Dense) bool {
	if !c.divides || !isInteger(x.Dtype().Kind()) || c.kernel == ir.Div && !single(x) {
		return false
	}
	divisor := any(x)
	switch c.form {
	case twoTensors:
		divisor = c.b
	case numberSecond:
		divisor = c.number
	}
	d, isTensor := divisor.(*tensor.Dense)
	if !isTensor {
		return reflect.ValueOf(divisor).IsZero()
	}
	switch d.Dtype().Size() {
	case 1:
		return slices.Contains(d.Raw, 0)
	case 2:
		return slices.Contains(kernel.Elements[uint16](d.Raw), 0)
	case 4:
		return slices.Contains(kernel.Elements[uint32](d.Raw), 0)
	}
	return slices.Contains(kernel.Elements[uint64](d.Raw), 0)
}

// staged serves a call on any strided tensors: it makes a fresh result from plain operands, and delivers that.
func (c *elementwise) staged(run stockFunc) (tensor.Tensor, error) {
	fresh := *c
	fresh.options = options{same: c.resultType() == c.a.Dtype()}
	var opts []tensor.FuncOpt
	if fresh.same {
		opts = sameType
	}
	r, err := onPacked(nil, func(_ options, ts []tensor.Tensor) (tensor.Tensor, error) {
		fresh.a, fresh.b = ts[0], ts[1]
		return fresh.evaluate(run, opts)
	}, c.a, c.b)
	if err != nil {
		discard(r)
		return nil, err
	}
	return deliver(c.options, c.a, r.(*tensor.Dense))
}
