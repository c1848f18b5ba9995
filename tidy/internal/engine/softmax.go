package engine

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/kernel"
)

// softmax gives stock a target, which it honours only together with UseUnsafe.
// Along the last axis a kernel serves instead, where stock starts a goroutine
// for each row.
func softmax(op kernel.Op, axis int, opts []tensor.FuncOpt, run func(...tensor.FuncOpt) (tensor.Tensor, error), operands ...tensor.Tensor) (tensor.Tensor, error) {
	o, err := begin(opts, operands...)
	if err != nil {
		return nil, err
	}
	if op == kernel.SoftMaxB && kernel.MayFuse {
		op = kernel.None
	}
	x, grad, r := plain(operands[0]), plain(operands[len(operands)-1]), plain(o.reuse)
	hasTarget := o.unsafe && o.incr == nil && alike(x, r) && apart(r, x) && apart(r, grad)
	if op != kernel.None && isFloat(x) && alike(x, grad) && (axis == -1 || axis == x.Dims()-1) && (o.fresh() || hasTarget) {
		if !hasTarget {
			if r, err = Result(x.Dtype(), x.Shape(), true); err != nil {
				return nil, err
			}
		}
		if width := x.Shape()[x.Dims()-1]; x.Dtype() == tensor.Float32 {
			kernel.Rows(op, elements[float32](r.Raw), elements[float32](x.Raw), elements[float32](grad.Raw), width)
		} else {
			kernel.Rows(op, elements[float64](r.Raw), elements[float64](x.Raw), elements[float64](grad.Raw), width)
		}
		return r, nil
	}
	if isFloat(x) && o.fresh() {
		return into(x.Dtype(), x.Shape(), false, func(target tensor.FuncOpt) (tensor.Tensor, error) {
			return run(target, tensor.UseUnsafe())
		})
	}
	return stock(o, func() (tensor.Tensor, error) { return run(opts...) }, operands...)
}

func apart(a, b *tensor.Dense) bool { return b != nil && Data(a) != Data(b) && !clash(a, b) }

// SoftMax is StdEng's.
func (*Engine) SoftMax(x tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(kernel.SoftMax, axis, opts, func(opts ...tensor.FuncOpt) (tensor.Tensor, error) { return std.SoftMax(x, axis, opts...) }, x)
}

// LogSoftMax is StdEng's.
func (*Engine) LogSoftMax(x tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(kernel.None, axis, opts, func(opts ...tensor.FuncOpt) (tensor.Tensor, error) { return std.LogSoftMax(x, axis, opts...) }, x)
}

// SoftMaxB is StdEng's.
func (*Engine) SoftMaxB(out, grad tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(kernel.SoftMaxB, axis, opts, func(opts ...tensor.FuncOpt) (tensor.Tensor, error) { return std.SoftMaxB(out, grad, axis, opts...) }, out, grad)
}

// LogSoftMaxB is StdEng's.
func (*Engine) LogSoftMaxB(out, grad tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(kernel.None, axis, opts, func(opts ...tensor.FuncOpt) (tensor.Tensor, error) { return std.LogSoftMaxB(out, grad, axis, opts...) }, out, grad)
}
