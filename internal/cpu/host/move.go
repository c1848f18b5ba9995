package host

import (
	"sync"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/team"
)

// This file has the instructions that move, convert or pick elements.

func prepareCopy(_ Backend, values []ir.Value, in *ir.Instr) backend.Kernel {
	size := int(values[in.Out[0].Value].Type.Size)
	return kernelFunc(func(memory []backend.Memory) error {
		for i, to := range in.Out {
			Copy(size, memory[to.Value].Bytes, to, memory[in.In[i].Value].Bytes, in.In[i])
		}
		return nil
	})
}

// Copy is kernel.Copy, on several threads if that is quicker.
func Copy(size int, dst []byte, to ir.View, src []byte, from ir.View) {
	parts := team.Parts(to.Size(), to.Size()*size/8)
	if parts == 1 {
		kernel.Copy(size, dst, to, src, from)
		return
	}
	c := copyJobs.Get().(*copyJob)
	*c = copyJob{size, parts, dst, src, to, from}
	team.Run(c, parts, 0)
	*c = copyJob{}
	copyJobs.Put(c)
}

// copyJob is one Copy on several threads. Jobs are pooled, so that a Copy allocates nothing.
type copyJob struct {
	size, parts int
	dst, src    []byte
	to, from    ir.View
}

var copyJobs = sync.Pool{New: func() any { return new(copyJob) }}

func (c *copyJob) Do(part int, _ []byte) {
	kernel.CopyPart(c.size, c.dst, c.to, c.src, c.from, part, c.parts)
}

func prepareAddParts[T kernel.Float](_ Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	return kernelFunc(func(memory []backend.Memory) error {
		for i := range in.Out {
			kernel.AddTo(elements[T](memory, &in.Out[i]), in.Out[i], elements[T](memory, &in.In[i]), in.In[i])
		}
		return nil
	})
}

// conversion converts the elements of one dense view to those of another.
type conversion func(memory []backend.Memory, to, from *ir.View)

// conversions is indexed by the type of the input, and then by that of the output.
var conversions = map[ir.Type]map[ir.Type]conversion{
	ir.Float32: conversionsFrom[float32](), ir.Float64: conversionsFrom[float64](),
	ir.Int32: conversionsFrom[int32](), ir.Int64: conversionsFrom[int64](),
}

func conversionsFrom[S kernel.Number]() map[ir.Type]conversion {
	return map[ir.Type]conversion{
		ir.Float32: convertWith(kernel.Convert[float32, S]), ir.Float64: convertWith(kernel.Convert[float64, S]),
		ir.Int32: convertWith(kernel.Convert[int32, S]), ir.Int64: convertWith(kernel.Convert[int64, S]),
		ir.Bool: convertWith(kernel.NonZero[S]),
	}
}

func convertWith[D, S any](loop func([]D, []S)) conversion {
	return func(memory []backend.Memory, to, from *ir.View) { loop(dense[D](memory, to), dense[S](memory, from)) }
}

// widening returns the kernel of a Convert from a narrow type.
func widening[T kernel.Float](from ir.Type, in *ir.Instr) backend.Kernel {
	size := in.Out[0].Size()
	return &parallel{workload{units: size, cycles: size / 2}, func(t task) {
		kernel.ReadFloats(dense[T](t.memory, &in.Out[0])[t.from:t.to], kernel.Bytes(dense[uint16](t.memory, &in.In[0])[t.from:]), from)
	}}
}

func prepareConvert(_ Backend, values []ir.Value, in *ir.Instr) backend.Kernel {
	switch from, to := values[in.In[0].Value].Type, values[in.Out[0].Value].Type; {
	case from.IsNarrow() && to == ir.Float32:
		return widening[float32](from, in)
	case from.IsNarrow() && to == ir.Float64:
		return widening[float64](from, in)
	}
	convert := conversions[values[in.In[0].Value].Type][values[in.Out[0].Value].Type]
	if convert == nil {
		return nil
	}
	return kernelFunc(func(memory []backend.Memory) error {
		convert(memory, &in.Out[0], &in.In[0])
		return nil
	})
}

func prepareGather(_ Backend, values []ir.Value, in *ir.Instr) backend.Kernel {
	size := int(values[in.Out[0].Value].Type.Size)
	switch values[in.In[1].Value].Type {
	case ir.Int32:
		return gatherBy[int32](size, in)
	case ir.Int64:
		return gatherBy[int64](size, in)
	}
	return nil
}

// gatherBy returns the kernel of a Gather whose indices are of type I, and whose elements have the given size.
func gatherBy[I kernel.Index](size int, in *ir.Instr) backend.Kernel {
	from, to := &in.In[0], &in.Out[0]
	return kernelFunc(func(memory []backend.Memory) error {
		indices := dense[I](memory, &in.In[1])
		if err := kernel.CheckIndices(indices, from.Shape[1]); err != nil {
			return err
		}
		dst := memory[to.Value].Bytes[to.Offset*size:][:to.Size()*size]
		kernel.Gather(dst, memory[from.Value].Bytes[from.Offset*size:], indices, from.Shape[1], from.Shape[2]*size)
		return nil
	})
}

func prepareScatter[T kernel.Float](b Backend, values []ir.Value, in *ir.Instr) backend.Kernel {
	switch values[in.In[1].Value].Type {
	case ir.Int32:
		return scatterBy[T, int32](b.Fast, in)
	case ir.Int64:
		return scatterBy[T, int64](b.Fast, in)
	}
	return nil
}

// scatterBy returns the kernel of a Scatter whose indices are of type I.
func scatterBy[T kernel.Float, I kernel.Index](fast bool, in *ir.Instr) backend.Kernel {
	length, width := in.Out[0].Shape[1], in.Out[0].Shape[2]
	scratchBytes := kernel.ScatterBytes[T](fast, in.In[1].Size(), length, width)
	accumulates := in.Op.(ir.Scatter).Accumulate
	if accumulates {
		scratchBytes = kernel.AddRowsBytes(in.In[1].Size(), width)
	}
	return kernelFunc(func(memory []backend.Memory) error {
		indices := dense[I](memory, &in.In[1])
		if err := kernel.CheckIndices(indices, length); err != nil {
			return err
		}
		scratch := team.Borrow(scratchBytes)
		defer scratch.Release()
		if accumulates {
			kernel.AddRows(dense[T](memory, &in.Out[0]), dense[T](memory, &in.In[0]), indices, length, width, scratch.Bytes(scratchBytes))
			return nil
		}
		kernel.Scatter(fast, dense[T](memory, &in.Out[0]), dense[T](memory, &in.In[0]), indices, length, width, scratch.Bytes(scratchBytes))
		return nil
	})
}
