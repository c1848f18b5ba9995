package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// This file has the instructions whose rows or elements are independent, and which have no expression.

func prepareSoftMax[T kernel.Float](b Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	fast, out := b.Fast, &in.Out[0]
	k := &parallel{workload{units: out.Shape[0], cycles: 6 * out.Size()}, func(t task) {
		length, inner := out.Shape[1], out.Shape[2]
		part := func(v *ir.View) []T { return dense[T](t.memory, v)[t.from*length*inner : t.to*length*inner] }
		kernel.SoftMax(in.Op.(ir.SoftMax), fast, part(out), part(&in.In[0]), part(&in.In[len(in.In)-1]), length, inner, T(t.first))
	}}
	return kernelFunc(func(memory []backend.Memory) error {
		return k.share(k, task{memory: memory, first: float64(dense[T](memory, &in.In[0])[0])})
	})
}

func prepareMoments[T kernel.Float](_ Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	rows, width := in.In[0].Shape[0], in.In[0].Shape[1]
	return &parallel{workload{units: rows, cycles: 12 * rows * width}, func(t task) {
		x, means, variances := dense[T](t.memory, &in.In[0]), dense[T](t.memory, &in.Out[0]), dense[T](t.memory, &in.Out[1])
		for i := t.from; i < t.to; i++ {
			means[i], variances[i] = kernel.Moments(x[i*width:][:width])
		}
	}}
}

func prepareRandom[T kernel.Float](_ Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	op, size := in.Op.(ir.Random), in.Out[0].Size()
	return &parallel{workload{units: size, cycles: 6 * size}, func(t task) {
		kernel.Random(op, dense[T](t.memory, &in.Out[0])[t.from:t.to], dense[uint64](t.memory, &in.In[0])[0], t.from)
	}}
}
