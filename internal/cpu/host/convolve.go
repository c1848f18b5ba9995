package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
)

// convolutionLimits says which convolutions the host wants as one Convolve.
// That copies a row of window positions at a time, so it is slow if the rows are short.
var convolutionLimits = ir.ConvolutionLimits{MaxDepth: product.MostWhole, MinRow: 7, MinPlane: 16}

func prepareConvolve[T kernel.Float](b Backend, values []ir.Value, in *ir.Instr) backend.Kernel {
	if !product.IsOurs(b.BLAS()) {
		return nil
	}
	op := in.Op.(ir.Convolve)
	images, filters, results := op.Operands(in)
	storage := values[filters.Value].Type
	return kernelFunc(func(memory []backend.Memory) error {
		c := product.Convolution[T]{
			Images: kernel.Images[T]{
				Data: elements[T](memory, images)[images.Offset:], Count: images.Shape[0], Channels: images.Shape[1],
				NextImage: images.Strides[0], NextChannel: images.Strides[1], Plane: planeOf(images), Window: op.Window,
			},
			Results: matrix[T](memory, results), Count: filters.Shape[1], Fast: b.Fast,
		}
		c.Filters, c.Stored = operand[T](memory, filters, storage)
		c.Run(op.To)
		return nil
	})
}
