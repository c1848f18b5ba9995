package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
)

func prepareSoftMax[T kernel.Float](op ir.SoftMax, in *ir.Instr) backend.Kernel {
	shape := in.Out[0].Shape
	return run(func(memory []backend.Memory) error {
		x, grad := dense[T](memory, &in.In[0]), dense[T](memory, &in.In[len(in.In)-1])
		kernel.SoftMax(op, dense[T](memory, &in.Out[0]), x, grad, shape[1], shape[2], x[0])
		return nil
	})
}

func prepareMoments[T kernel.Float](in *ir.Instr) backend.Kernel {
	width := in.In[0].Shape[1]
	return run(func(memory []backend.Memory) error {
		x, means, variances := dense[T](memory, &in.In[0]), dense[T](memory, &in.Out[0]), dense[T](memory, &in.Out[1])
		for i := range means {
			means[i], variances[i] = kernel.Moments(x[i*width:][:width])
		}
		return nil
	})
}

func prepareRandom[T kernel.Float](op ir.Random, in *ir.Instr) backend.Kernel {
	return run(func(memory []backend.Memory) error {
		kernel.Random(op, dense[T](memory, &in.Out[0]), dense[uint64](memory, &in.In[0])[0], 0)
		return nil
	})
}
