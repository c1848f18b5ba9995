package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
)

func prepareProduct[T kernel.Float](b Backend, op ir.Product, in *ir.Instr) backend.Kernel {
	shape := in.Out[0].Shape
	return run(func(memory []backend.Memory) error {
		p := product.Product[T]{
			Product: op, Batch: shape[0], M: shape[1], N: shape[2], K: in.In[0].Shape[2], Fast: b.Fast,
			A: matrix[T](memory, &in.In[0]), B: matrix[T](memory, &in.In[1]), C: dense[T](memory, &in.Out[0]),
		}
		p.Run(b.BLAS())
		return nil
	})
}

func matrix[T kernel.Float](memory []backend.Memory, v *ir.View) product.Matrix[T] {
	return product.Matrix[T]{Data: elements[T](memory, v)[v.Offset:], Next: v.Strides[0], Row: v.Strides[1], Col: v.Strides[2]}
}

func prepareConvolve[T kernel.Float](b Backend, op ir.Convolve, in *ir.Instr) backend.Kernel {
	if !product.IsOurs(b.BLAS()) {
		return nil
	}
	images, filters, results := op.Operands(in)
	return run(func(memory []backend.Memory) error {
		c := product.Convolution[T]{
			Images: kernel.Images[T]{
				Data: elements[T](memory, images)[images.Offset:], Count: images.Shape[0], Channels: images.Shape[1],
				NextImage: images.Strides[0], NextChannel: images.Strides[1], Plane: planeOf(images), Window: op.Window,
			},
			Filters: matrix[T](memory, filters), Results: matrix[T](memory, results), Count: filters.Shape[1], Fast: b.Fast,
		}
		switch op.To {
		case ir.ToResults:
			c.ToResults()
		case ir.ToFilters:
			c.ToFilters()
		case ir.ToImages:
			c.ToImages()
		}
		return nil
	})
}
