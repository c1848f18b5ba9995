package host

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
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
	do := func(memory []backend.Memory, from, to int, scratch []byte) {
		f := v.begin(memory, scratch)
		for position := from * block; position < min(to*block, size); position += block {
			f.evaluate(position, min(block, size-position))
			for i := range stores {
				stores[i].write(&f)
			}
		}
	}
	return &shared{units: (size + block - 1) / block, cycles: size * v.cycles / 16, scratch: v.scratchBytes(), do: do}
}

// prepareReduce gives each thread a range of the first axis that is kept.
func prepareReduce[T kernel.Float](b Backend, values []ir.Value, op ir.Reduce, in *ir.Instr) backend.Kernel {
	shape := in.In[0].Shape
	size, path := ir.Size(shape), kernel.PathOf(in.Out[0].Broadcast(shape))
	// A block is whole rows, and four if it can be, or else a part of one. So it is cut the same for any threads.
	width := path.Width()
	length := min(max(blockOf[T]()/width, 4)*width, 2*blockOf[T](), size)
	if width < length {
		length -= length % width
	}
	v := newEvaluator[T](b, values, op.Expr, in.In, nil, length)

	outer, kept := 1, 1
	if axis := slices.IndexFunc(in.Out[0].Shape, func(n int) bool { return n > 1 }); axis >= 0 {
		outer, kept = ir.Size(shape[:axis]), shape[axis]
	}
	inner, units := size/outer/kept, kept
	if outer > 1 { // a short range of each row would take a call for little
		units = min(max(kept*inner/1024, 1), kept)
	}
	do := func(memory []backend.Memory, from, to int, scratch []byte) {
		f, dst := v.begin(memory, scratch), elements[T](memory, &in.Out[0])
		first, end, rounds := from*kept/units*inner, to*kept/units*inner, outer
		if end-first == kept*inner {
			end, rounds = size, 1
		}
		for round := range rounds {
			for position, end := round*kept*inner+first, round*kept*inner+end; position < end; position += f.n {
				n := min(length, end-position)
				if width > length {
					n = min(n, width-position%width)
				}
				f.evaluate(position, n)
				kernel.Fold(op.Fold, b.Fast, dst, &path, position, f.result(0))
			}
		}
	}
	return &shared{units: units, cycles: size * (v.cycles + 12) / 16, scratch: v.scratchBytes(), do: do}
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
