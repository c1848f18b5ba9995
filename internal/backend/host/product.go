package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
)

func prepareProduct[T kernel.Float](b Backend, op ir.Product, in *ir.Instr) backend.Kernel {
	batch, m, n, k := in.Out[0].Shape[0], in.Out[0].Shape[1], in.Out[0].Shape[2], in.In[0].Shape[2]
	return run(func(memory []backend.Memory) error {
		lib, c := b.BLAS(), dense[T](memory, &in.Out[0])
		for i := range batch {
			kernel.Product(lib, op, c[i*m*n:][:m*n], matrix[T](memory, &in.In[0], i), matrix[T](memory, &in.In[1], i), m, n, k)
		}
		return nil
	})
}

// matrix returns one matrix of a batch.
func matrix[T kernel.Float](memory []backend.Memory, v *ir.View, i int) kernel.Matrix[T] {
	return kernel.Matrix[T]{Data: elements[T](memory, v)[v.Offset+i*v.Strides[0]:], Row: v.Strides[1], Col: v.Strides[2]}
}
