package host

import (
	"sync"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/team"
)

func prepareCopy(values []ir.Value, in *ir.Instr) backend.Kernel {
	size := int(values[in.Out[0].Value].Type.Size)
	if size == 0 {
		return nil
	}
	return run(func(memory []backend.Memory) error {
		for i, to := range in.Out {
			Copy(size, memory[to.Value].Bytes, to, memory[in.In[i].Value].Bytes, in.In[i])
		}
		return nil
	})
}

func prepareAddParts[T kernel.Float](in *ir.Instr) backend.Kernel {
	return run(func(memory []backend.Memory) error {
		for i := range in.Out {
			kernel.AddTo(elements[T](memory, &in.Out[i]), in.Out[i], elements[T](memory, &in.In[i]), in.In[i])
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

type copyJob struct {
	size, parts int
	dst, src    []byte
	to, from    ir.View
}

var copyJobs = sync.Pool{New: func() any { return new(copyJob) }}

func (c *copyJob) Do(part int, _ []byte) {
	kernel.CopyPart(c.size, c.dst, c.to, c.src, c.from, part, c.parts)
}

func prepareConvert(values []ir.Value, in *ir.Instr) backend.Kernel {
	to := values[in.Out[0].Value].Type
	switch values[in.In[0].Value].Type {
	case ir.Float32:
		return convertFrom[float32](to, in)
	case ir.Float64:
		return convertFrom[float64](to, in)
	case ir.Int32:
		return convertFrom[int32](to, in)
	case ir.Int64:
		return convertFrom[int64](to, in)
	}
	return nil
}

func convertFrom[S kernel.Number](to ir.Type, in *ir.Instr) backend.Kernel {
	switch to {
	case ir.Float32:
		return convertWith(kernel.Convert[float32, S], in)
	case ir.Float64:
		return convertWith(kernel.Convert[float64, S], in)
	case ir.Int32:
		return convertWith(kernel.Convert[int32, S], in)
	case ir.Int64:
		return convertWith(kernel.Convert[int64, S], in)
	case ir.Bool:
		return convertWith(kernel.NonZero[S], in)
	}
	return nil
}

func convertWith[D, S any](convert func([]D, []S), in *ir.Instr) backend.Kernel {
	return run(func(memory []backend.Memory) error {
		convert(dense[D](memory, &in.Out[0]), dense[S](memory, &in.In[0]))
		return nil
	})
}

func prepareGather(values []ir.Value, in *ir.Instr) backend.Kernel {
	size := int(values[in.Out[0].Value].Type.Size)
	switch values[in.In[1].Value].Type {
	case ir.Int32:
		return gatherBy[int32](size, in)
	case ir.Int64:
		return gatherBy[int64](size, in)
	}
	return nil
}

func gatherBy[I kernel.Index](size int, in *ir.Instr) backend.Kernel {
	from, to := &in.In[0], &in.Out[0]
	return run(func(memory []backend.Memory) error {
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
		return scatterBy[T, int32](b, in)
	case ir.Int64:
		return scatterBy[T, int64](b, in)
	}
	return nil
}

func scatterBy[T kernel.Float, I kernel.Index](b Backend, in *ir.Instr) backend.Kernel {
	to, positions := &in.Out[0], &in.In[1]
	length, width := to.Shape[1], to.Shape[2]
	k := &parallel{units: 1, scratchBytes: kernel.ScatterBytes[T](b.Fast, positions.Size(), length, width)}
	k.do = func(t task) {
		kernel.Scatter(b.Fast, dense[T](t.memory, to), dense[T](t.memory, &in.In[0]), dense[I](t.memory, positions), length, width, t.scratch)
	}
	return run(func(memory []backend.Memory) error {
		if err := kernel.CheckIndices(dense[I](memory, positions), length); err != nil {
			return err
		}
		return k.Run(memory)
	})
}
