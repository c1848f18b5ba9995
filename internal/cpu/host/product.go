package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
)

// productKernel runs a Product. It is no closure, since that would be twice the size, and a program can have thousands.
type productKernel[T kernel.Float] struct {
	instr *ir.Instr
	blas  func() product.BLAS
	fast  bool
}

func prepareProduct[T kernel.Float](b Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	return &productKernel[T]{in, b.BLAS, b.Fast}
}

func (k *productKernel[T]) Run(memory []backend.Memory) error {
	a, b, c := &k.instr.In[0], &k.instr.In[1], &k.instr.Out[0]
	p := product.Product[T]{
		Product: k.instr.Op.(ir.Product), Batch: c.Shape[0], M: c.Shape[1], N: c.Shape[2], K: a.Shape[2], Fast: k.fast,
		A: matrix[T](memory, a), B: matrix[T](memory, b), C: dense[T](memory, c),
	}
	p.Run(k.blas())
	return nil
}

func matrix[T kernel.Float](memory []backend.Memory, v *ir.View) product.Matrix[T] {
	return product.Matrix[T]{Data: elements[T](memory, v)[v.Offset:], Next: v.Strides[0], Row: v.Strides[1], Col: v.Strides[2]}
}

func prepareConvolve[T kernel.Float](b Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	if !product.IsOurs(b.BLAS()) {
		return nil
	}
	op := in.Op.(ir.Convolve)
	images, filters, results := op.Operands(in)
	return kernelFunc(func(memory []backend.Memory) error {
		c := product.Convolution[T]{
			Images: kernel.Images[T]{
				Data: elements[T](memory, images)[images.Offset:], Count: images.Shape[0], Channels: images.Shape[1],
				NextImage: images.Strides[0], NextChannel: images.Strides[1], Plane: planeOf(images), Window: op.Window,
			},
			Filters: matrix[T](memory, filters), Results: matrix[T](memory, results), Count: filters.Shape[1], Fast: b.Fast,
		}
		c.Run(op.To)
		return nil
	})
}
