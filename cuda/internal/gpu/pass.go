package gpu

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file has the instructions that interpret an expression.

// pass returns one over some views, of which the last so many are outputs. Their operands begin at first.
func (e *emitter) pass(expr ir.Expr, views []ir.View, outputs int, order []int, first int) (*kernels.Pass, error) {
	if first+len(views) > kernels.MostOperands {
		return nil, errTooLong
	}
	p := &kernels.Pass{Count: uint32(views[0].Size())}
	operands := p.Operands[first:]
	if err := arrange(&p.Shape, operands, order, views); err != nil {
		return nil, err
	}
	reach := make([]kernels.Step, len(views))
	for i, v := range views {
		reach[i] = kernels.Step{Place: kernels.Strided, Index: uint8(first + i)}
		if v.Uniform() {
			reach[i].Place = kernels.Same
		} else if v.Permute(order).Dense() {
			reach[i].Place = kernels.Dense
		}
		if t := e.TypeOf(v); t == ir.Bool && e.float.Size > 0 {
			reach[i].Flags = kernels.Truths
		} else if t != e.float {
			return nil, errTypes
		}
		e.point(&operands[i].Address, v)
	}
	return p, assemble(p, expr, reach, outputs)
}

func (e *emitter) mapping(expr ir.Expr, in, out []ir.View) error {
	return inPieces(slices.Concat(in, out), func(views []ir.View) error {
		p, err := e.pass(expr, views, len(out), out[0].StorageOrder(), 0)
		if err == nil {
			launch(e, e.typed(kernels.Map32), lanes(int(p.Count)), p)
		}
		return err
	})
}

// lanes returns the threads for so many elements, of which each takes several, a block apart.
func lanes(count int) int { return over(count, kernels.Threads*kernels.Lanes) * kernels.Threads }

func (e *emitter) check(op ir.Check, x ir.View) error {
	look := func(wanted bool, finding error, isBad formula) error {
		if !wanted {
			return nil
		}
		return inPieces([]ir.View{x}, func(views []ir.View) error {
			p, err := e.pass(exprOf(isBad, 1), views, 0, x.StorageOrder(), 0)
			if err == nil {
				p.Steps[p.Length], p.Length = kernels.Step{Op: kernels.FailIf}, p.Length+1
				e.failsWith(&p.Failure, finding)
				launch(e, e.typed(kernels.Map32), lanes(int(p.Count)), p)
			}
			return err
		})
	}
	if err := look(op.NaN, backend.ErrNaN, func(e *ir.Expr, in ...ir.Ref) ir.Ref { return e.Apply(ir.Ne, in[0], in[0]) }); err != nil {
		return err
	}
	return look(op.Inf, backend.ErrInf, func(e *ir.Expr, in ...ir.Ref) ir.Ref {
		return e.Apply(ir.Eq, e.Apply(ir.Abs, in[0]), e.Constant(math.Inf(1)))
	})
}

var folds = [...]uint32{
	ir.Sum: kernels.Sum, ir.SumFromZero: kernels.SumFromZero,
	ir.MaxFirst: kernels.Greatest, ir.MaxLast: kernels.Greatest, ir.MinFirst: kernels.Smallest, ir.MinLast: kernels.Smallest,
}

// reduce folds parts of each output's elements, and then those, until one is left. The order of
// addition follows from the shapes alone, so that fusion does not change it.
func (e *emitter) reduce(op ir.Reduce, in []ir.View, to ir.View) error {
	var kept, folded []int
	isLastFolded := false
	for axis, length := range in[0].Shape {
		if length == 1 {
			continue
		}
		if isLastFolded = to.Shape[axis] == 1; isLastFolded {
			folded = append(folded, axis)
		} else {
			kept = append(kept, axis)
		}
	}
	p, err := e.pass(op.Expr, in, 0, slices.Concat(kept, folded), 1)
	if err != nil {
		return err
	}
	outputs := to.Size()
	n := in[0].Size() / outputs
	parts := partsOf(n, outputs, isLastFolded)
	p.Count, p.Fold, p.N, p.Parts = uint32(outputs*parts), folds[op.Fold], uint32(n), uint32(parts)

	partial := ir.Whole(0, []int{parts, outputs}).Permute([]int{1, 0})
	if p.Split = kernels.AxisOf(outputs); liesInARow(in, folded) {
		p.PartsLast, p.Split, partial = 1, kernels.AxisOf(parts), ir.Whole(0, []int{outputs, parts})
	}
	if parts == 1 {
		partial = to
	} else {
		partial.Value = e.Add(ir.Value{Type: e.float, Len: outputs * parts})
	}
	e.point(&p.Operands[0].Address, partial)
	if launch(e, e.typed(kernels.Fold32), outputs*parts, p); parts == 1 {
		return nil
	}
	to, _ = to.Reshape([]int{outputs, 1})
	return e.reduce(ir.Reduce{Expr: exprOf(itself, 1), Fold: op.Fold}, []ir.View{partial}, to)
}

// partsOf gives a thread 16 elements, or more once the GPU has threads enough. Along the last
// axis it keeps a warp on one output, so that its loads are neighbours.
func partsOf(n, outputs int, isLastFolded bool) int {
	const enoughThreads, warp = 1 << 19, 32
	parts := min(over(n, 16), over(enoughThreads, outputs))
	switch {
	case n <= 64: // a second launch would take longer
		return 1
	case n >= 128 && isLastFolded:
		return max(parts, warp)
	}
	return parts
}

// liesInARow reports whether the elements of one output are neighbours in memory.
func liesInARow(in []ir.View, folded []int) bool {
	v := in[max(slices.IndexFunc(in, func(v ir.View) bool { return !v.Repeats() }), 0)]
	return slices.ContainsFunc(folded, func(axis int) bool { return v.Strides[axis] == 1 })
}

// fits reports whether a fused instruction is within what a Pass holds.
func fits(values []ir.Value, in *ir.Instr) bool {
	e := emitter{Program: &ir.Program{Values: slices.Clip(values)}, float: in.Compute}
	var err error
	if op, ok := in.Op.(ir.Reduce); ok {
		order := ir.Axes(len(in.Out[0].Shape))
		slices.SortStableFunc(order, func(a, b int) int { return min(in.Out[0].Shape[b], 2) - min(in.Out[0].Shape[a], 2) })
		_, err = e.pass(op.Expr, in.In, 0, order, 1)
	} else {
		err = e.mapping(in.Op.(ir.Map).Expr, in.In, in.Out)
	}
	return err == nil
}
