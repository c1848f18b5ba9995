package host

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// mapKernel runs a Map. A unit of its work is a block.
type mapKernel[T kernel.Float] struct {
	evaluator[T]
	workload
}

func prepareMap[T kernel.Float](b Backend, values []ir.Value, in *ir.Instr) backend.Kernel {
	size := in.Out[0].Size()
	block := min(blockLength[T](), size)
	k := &mapKernel[T]{evaluator: evaluator[T]{block: int32(block), fast: b.Fast}}
	cycles := k.compile(values, in, in.Out)
	k.workload = workload{(size + block - 1) / block, size * cycles / 16, k.scratchSize()}
	return k
}

func (k *mapKernel[T]) Run(memory []backend.Memory) error { return k.share(k, task{memory: memory}) }

func (k *mapKernel[T]) do(t task) {
	var f frame[T]
	f.begin(&k.evaluator, t.memory, t.scratch)
	f.mapRange(t.from*int(k.block), min(t.to*int(k.block), k.instr.Out[0].Size()))
}

// mapRange computes and stores the elements of a Map from a position up to end.
func (f *frame[T]) mapRange(position, end int) {
	for ; position < end; position += f.n {
		n := min(f.mostAtOnce(), end-position)
		if f.chains != nil {
			r := f.chains.rectangleAt(position, n)
			n = r.Rows * r.Cols
		}
		f.evaluate(position, n)
		for i := range f.Results {
			f.store(i)
		}
	}
}

// mostAtOnce returns how many elements a block may have, if it is one rectangle.
func (v *evaluator[T]) mostAtOnce() int {
	if v.chains != nil && !v.chains.usesRegisters {
		return simd.MostChained
	}
	return int(v.block)
}

// store copies the block of result i to its output, unless it was computed there.
func (f *frame[T]) store(i int) {
	switch at, out := len(f.Terms)+i, &f.instr.Out[i]; {
	case f.slots[at].place == inOutput:
	case f.slots[at].isBool && f.slots[at].isDense:
		kernel.ToBools(denseFrom[bool](f, out)[:f.n], f.result(i))
	case f.slots[at].isBool:
		kernel.ToBools(f.spareBools(), f.result(i))
		kernel.Store(elements[bool](f.memory, out), &f.paths[at], f.position, f.spareBools())
	case !f.slots[at].isDense:
		kernel.Store(elements[T](f.memory, out), &f.paths[at], f.position, f.result(i))
	case f.slots[f.Results[i]].place == inNumber:
		kernel.Fill(denseFrom[T](f, out)[:f.n], f.value(f.Results[i])[0])
	default:
		copy(denseFrom[T](f, out), f.result(i))
	}
}

func prepareCheck[T kernel.Float](_ Backend, _ []ir.Value, in *ir.Instr) backend.Kernel {
	op, path, size := in.Op.(ir.Check), kernel.PathOf(in.In[0]), in.In[0].Size()
	return kernelFunc(func(memory []backend.Memory) error {
		data := elements[T](memory, &in.In[0])
		for position := 0; position < size; position += path.Width() {
			r := path.Runs(position, path.Width())
			for i := range r.Cols {
				switch x := float64(data[r.At+i*r.Col]); {
				case op.NaN && math.IsNaN(x):
					return backend.ErrNaN
				case op.Inf && math.IsInf(x, 0):
					return backend.ErrInf
				}
			}
		}
		return nil
	})
}
