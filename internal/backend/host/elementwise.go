package host

import (
	"errors"
	"math"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
)

type mapKernel[T kernel.Float] struct {
	evaluator[T]
	stores []store
	spread int
}

// store is an output that its result is copied to.
type store struct {
	result int
	view   *ir.View
	path   kernel.Path
}

func prepareMap[T kernel.Float](op ir.Map, in *ir.Instr) backend.Kernel {
	k := &mapKernel[T]{evaluator: newEvaluator[T](op.Expr, in.In, in.Out, in.Out[0].Size())}
	for i := range in.Out {
		if out := &in.Out[i]; k.terms[k.results[i]].target != out {
			k.stores = append(k.stores, store{i, out, kernel.PathOf(*out)})
		}
	}
	k.spread = k.spare()
	return k
}

func (k *mapKernel[T]) Run(memory []backend.Memory) error {
	f := k.begin(memory)
	for position := 0; position < k.size; position += block {
		n := min(block, k.size-position)
		k.evaluate(f, memory, position, n)
		for i := range k.stores {
			s := &k.stores[i]
			kernel.Store(elements[T](memory, s.view), &s.path, position, k.result(f, s.result, n, k.spread))
		}
	}
	f.end()
	return nil
}

func prepareReduce[T kernel.Float](op ir.Reduce, in *ir.Instr) backend.Kernel {
	shape := in.In[0].Shape
	v := newEvaluator[T](op.Expr, in.In, nil, ir.Size(shape))
	spread := v.spare()
	path := kernel.PathOf(in.Out[0].Broadcast(shape))
	return run(func(memory []backend.Memory) error {
		f, dst := v.begin(memory), elements[T](memory, &in.Out[0])
		for position := 0; position < v.size; position += block {
			n := min(block, v.size-position)
			v.evaluate(f, memory, position, n)
			kernel.Fold(op.Fold, dst, &path, position, v.result(f, 0, n, spread))
		}
		f.end()
		return nil
	})
}

var (
	errNaN = errors.New("its value holds a NaN")
	errInf = errors.New("its value holds an Inf")
)

func prepareCheck[T kernel.Float](op ir.Check, in *ir.Instr) backend.Kernel {
	path, size := kernel.PathOf(in.In[0]), in.In[0].Size()
	return run(func(memory []backend.Memory) error {
		data := elements[T](memory, &in.In[0])
		for position := 0; position < size; {
			at, stride, n := path.Run(position)
			for i := range n {
				switch x := float64(data[at+i*stride]); {
				case op.NaN && math.IsNaN(x):
					return errNaN
				case op.Inf && math.IsInf(x, 0):
					return errInf
				}
			}
			position += n
		}
		return nil
	})
}
