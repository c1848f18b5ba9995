package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// How many of the leading axes of images count the units of an instruction's work.
const byImage, byPlane = 1, 2

// sliding returns the kernel of an instruction that slides a window. It cuts the first input and the first output into
// their images or their planes, and calls do on each. The argument i is that one's index.
func sliding[T kernel.Float](in *ir.Instr, axes int, do func(dst, src []T, memory []backend.Memory, i int)) backend.Kernel {
	from, to := &in.In[0], &in.Out[0]
	units := ir.Size(to.Shape[:axes])
	return &parallel{workload{units: units, cycles: 2 * max(from.Size(), to.Size())}, func(t task) {
		dst, src := dense[T](t.memory, to), dense[T](t.memory, from)
		dstLength, srcLength := len(dst)/units, len(src)/units
		for i := t.from; i < t.to; i++ {
			do(dst[i*dstLength:][:dstLength], src[i*srcLength:][:srcLength], t.memory, i)
		}
	}}
}

func planeOf(images *ir.View) kernel.Plane { return kernel.Plane(images.Shape[2:]) }

func prepareUnfold[T kernel.Float](_ Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	w, plane := new(in.Op.(ir.Unfold).Window), planeOf(&in.In[0])
	return sliding(in, byImage, func(dst, src []T, _ []backend.Memory, _ int) { kernel.Unfold(dst, src, w, plane) })
}

func prepareRefold[T kernel.Float](_ Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	w, plane := new(in.Op.(ir.Refold).Window), planeOf(&in.Out[0])
	return sliding(in, byImage, func(dst, src []T, _ []backend.Memory, _ int) { kernel.Refold(dst, src, w, plane) })
}

func prepareMeanPool[T kernel.Float](b Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	w, plane := new(in.Op.(ir.MeanPool).Window), planeOf(&in.In[0])
	return sliding(in, byPlane, func(dst, src []T, _ []backend.Memory, _ int) { kernel.MeanPool(b.Fast, dst, src, w, plane) })
}

func prepareMeanUnpool[T kernel.Float](_ Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	w, plane := new(in.Op.(ir.MeanUnpool).Window), planeOf(&in.Out[0])
	return sliding(in, byPlane, func(dst, src []T, _ []backend.Memory, _ int) { kernel.MeanUnpool(dst, src, w, plane) })
}

func prepareMaxPool[T kernel.Float](_ Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	w, plane := new(in.Op.(ir.MaxPool).Window), planeOf(&in.In[0])
	return sliding(in, byPlane, func(dst, src []T, memory []backend.Memory, i int) {
		var winners []int32
		if len(in.Out) > 1 {
			winners = dense[int32](memory, &in.Out[1])[i*len(dst):][:len(dst)]
		}
		kernel.MaxPool(dst, winners, src, w, plane)
	})
}

func prepareUnpool[T kernel.Float](_ Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	return sliding(in, byPlane, func(dst, src []T, memory []backend.Memory, i int) {
		kernel.Unpool(dst, src, dense[int32](memory, &in.In[1])[i*len(src):][:len(src)])
	})
}
