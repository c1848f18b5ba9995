package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// prepareWindows returns nil for an instruction that slides no window.
func prepareWindows[T kernel.Float](b Backend, in *ir.Instr) backend.Kernel {
	from, to := &in.In[0], &in.Out[0]
	// each cuts the input and the output into their images or their planes.
	each := func(axes int, do func(memory []backend.Memory, i int, dst, src []T)) backend.Kernel {
		parts := ir.Size(to.Shape[:axes])
		return &parallel{units: parts, cycles: 2 * max(from.Size(), to.Size()), do: func(t task) {
			dst, src := dense[T](t.memory, to), dense[T](t.memory, from)
			for i := t.from; i < t.to; i++ {
				do(t.memory, i, part(dst, i, parts), part(src, i, parts))
			}
		}}
	}
	const images, planes = 1, 2
	switch op := in.Op.(type) {
	case ir.Unfold:
		return each(images, func(_ []backend.Memory, _ int, dst, src []T) { kernel.Unfold(dst, src, &op.Window, planeOf(from)) })
	case ir.Refold:
		return each(images, func(_ []backend.Memory, _ int, dst, src []T) { kernel.Refold(dst, src, &op.Window, planeOf(to)) })
	case ir.MeanPool:
		return each(planes, func(_ []backend.Memory, _ int, dst, src []T) {
			kernel.MeanPool(b.Fast, dst, src, &op.Window, planeOf(from))
		})
	case ir.MeanUnpool:
		return each(planes, func(_ []backend.Memory, _ int, dst, src []T) { kernel.MeanUnpool(dst, src, &op.Window, planeOf(to)) })
	case ir.MaxPool:
		return each(planes, func(memory []backend.Memory, i int, dst, src []T) {
			var winners []int32
			if len(in.Out) > 1 {
				winners = dense[int32](memory, &in.Out[1])[i*len(dst):][:len(dst)]
			}
			kernel.MaxPool(dst, winners, src, &op.Window, planeOf(from))
		})
	case ir.Unpool:
		return each(planes, func(memory []backend.Memory, i int, dst, src []T) {
			kernel.Unpool(dst, src, dense[int32](memory, &in.In[1])[i*len(src):][:len(src)])
		})
	}
	return nil
}

func part[T any](data []T, i, parts int) []T {
	n := len(data) / parts
	return data[i*n:][:n]
}

func planeOf(images *ir.View) kernel.Plane { return kernel.Plane(images.Shape[2:]) }
