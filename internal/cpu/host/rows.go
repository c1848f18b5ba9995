package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

func prepareSoftMax[T kernel.Float](b Backend, op ir.SoftMax, in *ir.Instr) backend.Kernel {
	shape, group := in.Out[0].Shape, ir.Size(in.Out[0].Shape[1:])
	k := &parallel{units: shape[0], cycles: 6 * shape[0] * group, do: func(t task) {
		part := func(v *ir.View) []T { return dense[T](t.memory, v)[t.from*group : t.to*group] }
		kernel.SoftMax(op, b.Fast, part(&in.Out[0]), part(&in.In[0]), part(&in.In[len(in.In)-1]), shape[1], shape[2], T(t.first))
	}}
	return run(func(memory []backend.Memory) error {
		k.run(task{memory: memory, first: float64(dense[T](memory, &in.In[0])[0])})
		return nil
	})
}

func prepareMoments[T kernel.Float](in *ir.Instr) backend.Kernel {
	rows, width := in.In[0].Shape[0], in.In[0].Shape[1]
	return &parallel{units: rows, cycles: 12 * rows * width, do: func(t task) {
		x, means, variances := dense[T](t.memory, &in.In[0]), dense[T](t.memory, &in.Out[0]), dense[T](t.memory, &in.Out[1])
		for i := t.from; i < t.to; i++ {
			means[i], variances[i] = kernel.Moments(x[i*width:][:width])
		}
	}}
}

func prepareRandom[T kernel.Float](op ir.Random, in *ir.Instr) backend.Kernel {
	size := in.Out[0].Size()
	return &parallel{units: size, cycles: 6 * size, do: func(t task) {
		kernel.Random(op, dense[T](t.memory, &in.Out[0])[t.from:t.to], dense[uint64](t.memory, &in.In[0])[0], t.from)
	}}
}
