package host

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// store is an output that its result is copied to.
type store[T kernel.Float] struct {
	result          int
	isBool, isDense bool
	view            *ir.View
	path            kernel.Path
}

func (s *store[T]) write(f *frame[T]) {
	switch at, values := s.view.Offset+f.position, f.value(f.results[s.result]); {
	case s.isBool && s.isDense:
		kernel.ToBools(elements[bool](f.memory, s.view)[at:][:f.n], f.result(s.result))
	case s.isBool:
		kernel.ToBools(f.bools(), f.result(s.result))
		kernel.Store(elements[bool](f.memory, s.view), &s.path, f.position, f.bools())
	case s.isDense && len(values) == 1:
		kernel.Fill(elements[T](f.memory, s.view)[at:][:f.n], values[0])
	default:
		kernel.Store(elements[T](f.memory, s.view), &s.path, f.position, f.result(s.result))
	}
}

func prepareMap[T kernel.Float](b Backend, values []ir.Value, op ir.Map, in *ir.Instr) backend.Kernel {
	size := in.Out[0].Size()
	block := min(blockOf[T](), size)
	v := newEvaluator[T](b, values, op.Expr, in.In, in.Out, block)
	var stores []store[T]
	for i := range in.Out {
		if out := &in.Out[i]; v.terms[v.results[i]].target != out {
			stores = append(stores, store[T]{i, values[out.Value].Type == ir.Bool, out.Dense(), out, kernel.PathOf(*out)})
		}
	}
	do := func(t task) {
		f := v.begin(t.memory, t.scratch)
		for position := t.from * block; position < min(t.to*block, size); position += block {
			f.evaluate(position, min(block, size-position))
			for i := range stores {
				stores[i].write(&f)
			}
		}
	}
	return &parallel{units: (size + block - 1) / block, cycles: size * v.cycles / 16, scratchBytes: v.scratchBytes(), do: do}
}

func prepareCheck[T kernel.Float](op ir.Check, in *ir.Instr) backend.Kernel {
	path, size := kernel.PathOf(in.In[0]), in.In[0].Size()
	return run(func(memory []backend.Memory) error {
		data := elements[T](memory, &in.In[0])
		for position := 0; position < size; {
			r := path.Runs(position, path.Width())
			for i := range r.Cols {
				switch x := float64(data[r.At+i*r.Col]); {
				case op.NaN && math.IsNaN(x):
					return backend.ErrNaN
				case op.Inf && math.IsInf(x, 0):
					return backend.ErrInf
				}
			}
			position += r.Cols
		}
		return nil
	})
}
