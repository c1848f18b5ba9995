package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

func prepareSoftMax[T kernel.Float](b Backend, op ir.SoftMax, in *ir.Instr) backend.Kernel {
	shape, group := in.Out[0].Shape, ir.Size(in.Out[0].Shape[1:])
	var first T // the result may overwrite it
	k := &shared{units: shape[0], cycles: 6 * shape[0] * group, do: func(memory []backend.Memory, from, to int, _ []byte) {
		part := func(v *ir.View) []T { return dense[T](memory, v)[from*group : to*group] }
		kernel.SoftMax(op, b.Fast, part(&in.Out[0]), part(&in.In[0]), part(&in.In[len(in.In)-1]), shape[1], shape[2], first)
	}}
	return run(func(memory []backend.Memory) error {
		first = dense[T](memory, &in.In[0])[0]
		return k.Run(memory)
	})
}

func prepareMoments[T kernel.Float](in *ir.Instr) backend.Kernel {
	rows, width := in.In[0].Shape[0], in.In[0].Shape[1]
	return &shared{units: rows, cycles: 12 * rows * width, do: func(memory []backend.Memory, from, to int, _ []byte) {
		x, means, variances := dense[T](memory, &in.In[0]), dense[T](memory, &in.Out[0]), dense[T](memory, &in.Out[1])
		for i := from; i < to; i++ {
			means[i], variances[i] = kernel.Moments(x[i*width:][:width])
		}
	}}
}

func prepareRandom[T kernel.Float](op ir.Random, in *ir.Instr) backend.Kernel {
	size := in.Out[0].Size()
	return &shared{units: size, cycles: 6 * size, do: func(memory []backend.Memory, from, to int, _ []byte) {
		kernel.Random(op, dense[T](memory, &in.Out[0])[from:to], dense[uint64](memory, &in.In[0])[0], from)
	}}
}
