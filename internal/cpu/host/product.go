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
	types [2]ir.Type // in which A and B are stored
}

func prepareProduct[T kernel.Float](b Backend, values []ir.Value, in *ir.Instr) backend.Kernel {
	return &productKernel[T]{in, b.BLAS, b.Fast, [2]ir.Type{values[in.In[0].Value].Type, values[in.In[1].Value].Type}}
}

func (k *productKernel[T]) Run(memory []backend.Memory) error {
	a, b, c := &k.instr.In[0], &k.instr.In[1], &k.instr.Out[0]
	p := product.Product[T]{
		Product: k.instr.Op.(ir.Product), Batch: c.Shape[0], M: c.Shape[1], N: c.Shape[2], K: a.Shape[2], Fast: k.fast, C: dense[T](memory, c),
	}
	p.A, p.StoredA = operand[T](memory, a, k.types[0])
	p.B, p.StoredB = operand[T](memory, b, k.types[1])
	p.Run(k.blas())
	return nil
}

func matrix[T kernel.Float](memory []backend.Memory, v *ir.View) product.Matrix[T] {
	return product.Matrix[T]{Data: elements[T](memory, v)[v.Offset:], Next: v.Strides[0], Row: v.Strides[1], Col: v.Strides[2]}
}

// operand is matrix for a view that is stored in the type t, which may be narrow, and that may be in a mapped file.
func operand[T kernel.Float](memory []backend.Memory, v *ir.View, t ir.Type) (a product.Matrix[T], stored *product.Stored) {
	if m := &memory[v.Value]; m.IsMapped || t.IsNarrow() {
		stored = &product.Stored{Bytes: m.Bytes, Type: t, Offset: v.Offset}
	}
	if t.IsNarrow() {
		return product.Matrix[T]{Next: v.Strides[0], Row: v.Strides[1], Col: v.Strides[2]}, stored
	}
	return matrix[T](memory, v), stored
}
