package engine

import "gorgonia.org/tensor"

// softmax gives stock a target, which it honours only together with UseUnsafe.
func softmax(opts []tensor.FuncOpt, run func(...tensor.FuncOpt) (tensor.Tensor, error), operands ...tensor.Tensor) (tensor.Tensor, error) {
	o, err := begin(opts, operands...)
	if err != nil {
		return nil, err
	}
	if x := plain(operands[0]); isFloat(x) && o.fresh() {
		return into(x.Dtype(), x.Shape(), false, func(target tensor.FuncOpt) (tensor.Tensor, error) {
			return run(target, tensor.UseUnsafe())
		})
	}
	return stock(o, func() (tensor.Tensor, error) { return run(opts...) }, operands...)
}

// SoftMax is StdEng's.
func (*Engine) SoftMax(x tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(opts, func(opts ...tensor.FuncOpt) (tensor.Tensor, error) { return std.SoftMax(x, axis, opts...) }, x)
}

// LogSoftMax is StdEng's.
func (*Engine) LogSoftMax(x tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(opts, func(opts ...tensor.FuncOpt) (tensor.Tensor, error) { return std.LogSoftMax(x, axis, opts...) }, x)
}

// SoftMaxB is StdEng's.
func (*Engine) SoftMaxB(out, grad tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(opts, func(opts ...tensor.FuncOpt) (tensor.Tensor, error) { return std.SoftMaxB(out, grad, axis, opts...) }, out, grad)
}

// LogSoftMaxB is StdEng's.
func (*Engine) LogSoftMaxB(out, grad tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(opts, func(opts ...tensor.FuncOpt) (tensor.Tensor, error) { return std.LogSoftMaxB(out, grad, axis, opts...) }, out, grad)
}
