package engine

import (
	"errors"
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

var errMaskedOptions = errors.New("tidy: with a masked tensor this operation gets its options wrong: call it without a target, or copy the tensor to one without a mask")

// correctedFunctions are those that a masked tensor takes from the kernels, since stock's are wrong for some inputs.
var correctedFunctions = []ir.Func{ir.Exp, ir.Log, ir.Log2, ir.Log10, ir.Tanh}

// asStock leaves a call to stock, which takes masked and sparse tensors, and says what is wrong
// with operands that do not match. It keeps stock from the faults that it has with a target.
func (c *elementwise) asStock(run stockFunc, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	x, _ := c.a.(*tensor.Dense)
	y, _ := c.b.(*tensor.Dense)
	to, _ := c.target(c.a).(*tensor.Dense)
	if isMasked := hasMask(x) || hasMask(y) || hasMask(to); !isMasked || x == nil || !c.matches(x, y) {
		return stock(c.options, func() (tensor.Tensor, error) { return run(c.a, c.b, c.number, opts) }, c.a, c.b, asTensor(c.number))
	}
	if to != nil && !c.stockObeysOptions(to) {
		return nil, errMaskedOptions
	}
	return stock(c.options, func() (tensor.Tensor, error) {
		a, b := c.a, c.b
		if to != nil && to != x && overlap(to, x) {
			a = x.Clone().(tensor.Tensor)
			defer discard(a)
		}
		if to != nil && y != nil && overlap(to, y) {
			b = y.Clone().(tensor.Tensor)
			defer discard(b)
		}
		switch {
		case !slices.Contains(correctedFunctions, c.kernel) || !isFloat(x):
			return run(a, b, c.number, opts)
		case x.Dtype() == tensor.Float32:
			return applyUnmasked[float32](c, a, opts)
		case x.Dtype() == tensor.Float64:
			return applyUnmasked[float64](c, a, opts)
		}
		panic(noKernel(x))
	}, c.a, c.b, asTensor(c.number))
}

func hasMask(d *tensor.Dense) bool { return d != nil && len(d.Mask()) > 0 }

// applyUnmasked applies one of the correctedFunctions.
// Like stock, it copies a to the result, and then changes the elements that the result does not mask.
func applyUnmasked[T kernel.Float](c *elementwise, a tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	if c.incr != nil {
		opts = nil
	}
	r, err := std.AddScalar(a, T(math.Copysign(0, -1)), true, opts...) // adding -0 changes no number
	if err == nil {
		_, err = std.Map(kernel.Function[T](c.kernel), r, inPlace...)
	}
	if err != nil || c.incr == nil {
		return r, err
	}
	defer discard(r)
	return alive.Add(c.incr, r, inPlace...)
}
