package engine

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// softmax serves floats, and leaves the rest to run. As on stock, a mask changes nothing.
func softmax(op ir.SoftMax, axis int, opts []tensor.FuncOpt, run func() (tensor.Tensor, error), operands ...tensor.Tensor) (tensor.Tensor, error) {
	first := operands[0]
	for i, t := range operands {
		operands[i] = unmasked(t)
	}
	return onPacked(opts, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		x, _ := ts[0].(*tensor.Dense)
		grad, _ := ts[len(ts)-1].(*tensor.Dense)
		if x != nil && x.Dims() == 0 {
			return nil, errNoAxis("SoftMax", x.Shape(), axis)
		}
		if !isFloat(x) || !isFloat(grad) || !Plain(x) || !Plain(grad) || x.Dtype() != grad.Dtype() || !x.Shape().Eq(grad.Shape()) {
			return stock(o, run, ts...)
		}
		r := contiguous(o.target(first))
		isDirect := o.incr == nil && alike(x, r) && !clash(r, x) && !clash(r, grad)
		if !isDirect {
			var err error
			if r, err = Result(x.Dtype(), x.Shape(), true); err != nil {
				return nil, err
			}
		}
		axis = (axis%x.Dims() + x.Dims()) % x.Dims()
		op.Rows = axis == x.Dims()-1
		switch x.Dtype() {
		case tensor.Float32:
			softmaxOf[float32](op, r, x, grad, axis)
		case tensor.Float64:
			softmaxOf[float64](op, r, x, grad, axis)
		default:
			panic(noKernel(x))
		}
		if isDirect {
			return r, nil
		}
		return deliver(o, first, r)
	}, operands...)
}

func softmaxOf[T kernel.Float](op ir.SoftMax, r, x, grad *tensor.Dense, axis int) {
	dst, in, grads := kernel.Elements[T](r.Raw), kernel.Elements[T](x.Raw), kernel.Elements[T](grad.Raw)
	size, inner, first := x.Shape()[axis], x.Shape()[axis+1:].TotalSize(), in[0]
	cycles := 6 * int64(len(dst))
	if !isLarge(cycles) {
		kernel.SoftMax(op, false, dst, in, grads, size, inner, first)
		return
	}
	share(len(dst)/(size*inner), cycles, func(from, to int) {
		from, to = from*size*inner, to*size*inner
		kernel.SoftMax(op, false, dst[from:to], in[from:to], grads[from:to], size, inner, first)
	})
}

// SoftMax is StdEng's, and does not overflow.
func (*Engine) SoftMax(x tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(ir.SoftMax{}, axis, opts, func() (tensor.Tensor, error) { return std.SoftMax(x, axis, opts...) }, x)
}

// LogSoftMax is StdEng's, and does not overflow.
func (*Engine) LogSoftMax(x tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(ir.SoftMax{Log: true}, axis, opts, func() (tensor.Tensor, error) { return std.LogSoftMax(x, axis, opts...) }, x)
}

// SoftMaxB is StdEng's.
func (*Engine) SoftMaxB(out, grad tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(ir.SoftMax{Gradient: true}, axis, opts, func() (tensor.Tensor, error) { return std.SoftMaxB(out, grad, axis, opts...) }, out, grad)
}

// LogSoftMaxB is StdEng's.
func (*Engine) LogSoftMaxB(out, grad tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
	return softmax(ir.SoftMax{Log: true, Gradient: true}, axis, opts, func() (tensor.Tensor, error) { return std.LogSoftMaxB(out, grad, axis, opts...) }, out, grad)
}

// unmasked returns t, or a header over its data that has no mask.
func unmasked(t tensor.Tensor) tensor.Tensor {
	if d, ok := t.(*tensor.Dense); ok && hasMask(d) && denseErr(d) == nil {
		d = Private(d, Tracked)
		headerOf(d).mask = nil
		return d
	}
	return t
}
