package rewrite

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Sum is a term to add to a dense view of an external value, which has as many elements. No instruction reads that value.
type Sum struct {
	To, Term ir.View
	Source   ir.Source
}

// Accumulate makes b's program carry out each sum as soon as its term is made, so that the term is not held for long.
// A term that nothing else reads is not stored at all, if its instruction can add to the external value itself.
//
// With inParts, a term that is itself a sum is added a part at a time, which changes the order of addition.
func Accumulate(b *build.Builder, sums []Sum, inParts bool) {
	a := accumulator{Builder: b, inParts: inParts, writer: make([]int, len(b.Values)), readers: make([]int, len(b.Values)), after: map[int][]Sum{}}
	for i, in := range b.Instrs {
		for _, v := range in.In {
			a.readers[v.Value]++
		}
		for _, v := range in.Out {
			a.writer[v.Value] = i
		}
	}
	for _, id := range b.Results {
		a.readers[id]++
	}
	for _, s := range sums {
		a.readers[s.Term.Value]++
	}
	for _, s := range sums {
		a.place(s)
	}
	all := slices.Clone(b.Instrs)
	b.Instrs = b.Instrs[:0]
	for i, in := range all {
		if in.Op != nil {
			b.Instrs = append(b.Instrs, in)
		}
		a.emit(a.after[i])
	}
	a.emit(a.after[atEnd])
}

// atEnd is the place of a sum whose term is external.
const atEnd = -1

type accumulator struct {
	*build.Builder
	inParts bool
	writer  []int         // by temporary
	readers []int         // by value: how many views of it are read
	after   map[int][]Sum // by instruction: the sums for a Map to carry out after it
}

// place decides how each part of a sum is carried out.
func (a *accumulator) place(whole Sum) {
	for todo := []Sum{whole}; len(todo) > 0; {
		s := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		id := s.Term.Value
		if a.Values[id].External {
			a.after[atEnd] = append(a.after[atEnd], s)
			continue
		}
		in := &a.Instrs[a.writer[id]]
		out := slices.IndexFunc(in.Out, func(v ir.View) bool { return v.Value == id })
		isOwn := a.readers[id] == 1 && a.Covers(s.Term) && a.Covers(in.Out[out]) // so it has To's layout, and need not exist
		to := ir.Whole(s.To.Value, in.Out[out].Shape)
		if op, ok := accumulating(in, out); ok && isOwn {
			in.Op, in.Out = op, slices.Clone(in.Out)
			in.Out[out] = to
		} else if isOwn && sumsItsInputs(in) && (a.inParts || len(in.In) == 1) {
			for _, part := range in.In {
				todo = append(todo, Sum{to, part, s.Source})
			}
			in.Op = nil // it is dropped
		} else {
			a.after[a.writer[id]] = append(a.after[a.writer[id]], s)
		}
	}
}

// accumulating returns the operation that does the work of in, but adds to one of its outputs, if there is one.
func accumulating(in *ir.Instr, output int) (ir.Op, bool) {
	switch op := in.Op.(type) {
	case ir.Product:
		op.Accumulate, op.NoMinusZero = true, false
		return op, op.Routine == ir.Gemm
	case ir.Scatter:
		return ir.Scatter{Accumulate: true}, true
	case ir.LinearCrossEntropy:
		op.Accumulate = true
		return op, op.Operands(in).DW == &in.Out[output]
	}
	return nil, false
}

// sumsItsInputs reports whether in is a Map that only adds its two inputs, or copies its one.
func sumsItsInputs(in *ir.Instr) bool {
	op, isMap := in.Op.(ir.Map)
	if !isMap || len(op.Results) != 1 {
		return false
	}
	if f := op.Terms[op.Results[0]].Func; len(in.In) != 2 || f != ir.Add {
		return len(in.In) == 1 && f == ir.Input
	}
	operands := op.Terms[op.Results[0]].Operands()
	x, y := op.Terms[operands[0]], op.Terms[operands[1]]
	return x.Func == ir.Input && y.Func == ir.Input && x.Args[0] != y.Args[0]
}

func (a *accumulator) emit(sums []Sum) {
	for _, s := range sums {
		a.Source = s.Source
		a.RecycleFormulas()
		to := ir.Whole(s.To.Value, s.Term.Shape)
		f := a.Like(to)
		f.Write(to, f.Add(f.Read(to), f.Read(s.Term)))
	}
}
