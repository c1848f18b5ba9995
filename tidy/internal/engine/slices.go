package engine

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// onSlices runs the call's kernel on the data of the tensors that plainTensors returns.
func (c *elementwise) onSlices(x, y, to *tensor.Dense) (_ *tensor.Dense, err error) {
	if to == nil {
		if to, err = like(x); err != nil {
			return nil, err
		}
	}
	switch x.Dtype() {
	case tensor.Float32:
		onSlicesOf[float32](c, x, y, to)
	case tensor.Float64:
		onSlicesOf[float64](c, x, y, to)
	default:
		panic(noKernel(x))
	}
	return to, nil
}

// isWorthThreads picks the long calls of a slow kernel that write to a target. mapStrided shares those out.
func (c *elementwise) isWorthThreads() bool {
	const long = 1 << 12
	switch c.kernel {
	case ir.Div, ir.Pow, ir.Exp, ir.Log, ir.Log10:
		return (c.reuse != nil || c.incr != nil) && c.a.Size() >= long
	}
	return false
}

func onSlicesOf[T kernel.Float](c *elementwise, x, y, to *tensor.Dense) {
	dst, a, b := kernel.Elements[T](to.Raw), kernel.Elements[T](x.Raw), kernel.Elements[T](y.Raw)
	switch c.form {
	case numberSecond:
		b = []T{floatOf[T](c.number)}
	case numberFirst:
		a = []T{floatOf[T](c.number)}
	}
	if c.incr == nil {
		compute(c.operation, dst, a, b)
	} else {
		accumulate(c.operation, dst, a, b)
	}
}

// compute sets dst to op of a and b, either of which may be one number.
func compute[T kernel.Float](op operation, dst, a, b []T) {
	if op.kernel.Arity() == 1 {
		kernel.Unary(op.kernel, dst, a)
	} else {
		kernel.Binary(op.kernel, dst, a, b)
	}
	if op.reciprocal {
		kernel.Binary(ir.Div, dst, []T{1}, dst)
	}
}

// accumulate is compute, but adds to dst.
func accumulate[T kernel.Float](op operation, dst, a, b []T) {
	var block [512]T
	for from := 0; from < len(dst); from += len(block) {
		end := min(from+len(block), len(dst))
		part := func(operand []T) []T {
			if len(operand) < len(dst) {
				return operand
			}
			return operand[from:end]
		}
		compute(op, block[:end-from], part(a), part(b))
		kernel.Binary(ir.Add, dst[from:end], dst[from:end], block[:end-from])
	}
}

// floatOf returns the value of a float, or of a plain tensor of one.
func floatOf[T kernel.Float](number any) T {
	switch x := number.(type) {
	case float32:
		return T(x)
	case float64:
		return T(x)
	}
	switch d := number.(*tensor.Dense); d.Dtype() {
	case tensor.Float32:
		return T(d.GetF32(0))
	case tensor.Float64:
		return T(d.GetF64(0))
	default:
		panic(noKernel(d))
	}
}
