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
	switch {
	case hasType(x, &tensor.Float32):
		onSlicesOf[float32](c, x, y, to)
	case hasType(x, &tensor.Float64):
		onSlicesOf[float64](c, x, y, to)
	default:
		panic(noKernel(x))
	}
	return to, nil
}

// cycles is roughly what the call's kernel takes on so many elements.
func (op operation) cycles(elements int) int64 {
	const loadsAndStores = 8
	return int64(elements) * int64(loadsAndStores+op.kernel.Info().Cost) / 16
}

func onSlicesOf[T kernel.Float](c *elementwise, x, y, to *tensor.Dense) {
	dst, a, b := kernel.Elements[T](to.Raw), kernel.Elements[T](x.Raw), kernel.Elements[T](y.Raw)
	call := sliceCall[T]{operation: c.operation, form: c.form, adds: c.incr != nil}
	if c.form == numberFirst || c.form == numberSecond {
		call.number = floatOf[T](c.number)
	}
	if isLarge(c.cycles(len(dst))) {
		call.share(dst, a, b)
	} else {
		call.run(dst, a, b)
	}
}

// sliceCall is an elementwise call, less its tensors.
type sliceCall[T kernel.Float] struct {
	operation
	form   form
	adds   bool // to the target
	number T
}

func (c *sliceCall[T]) run(dst, a, b []T) {
	switch c.form {
	case numberSecond:
		b = []T{c.number}
	case numberFirst:
		a = []T{c.number}
	}
	if c.adds {
		accumulate(c.operation, dst, a, b)
	} else {
		compute(c.operation, dst, a, b)
	}
}

// share is run on several threads. They take whole blocks, so that the same elements always get vector code.
func (c sliceCall[T]) share(dst, a, b []T) {
	share((len(dst)+blockLength-1)/blockLength, c.cycles(len(dst)), func(from, to int) {
		from, to = from*blockLength, min(to*blockLength, len(dst))
		c.run(dst[from:to], a[from:to], b[from:to])
	})
}

// blockLength is how many elements accumulate computes at a time.
const blockLength = 512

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
	var block [blockLength]T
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
