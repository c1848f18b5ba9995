package gpu

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file has the instructions that interpret an expression.

// pass returns the parameters with which a kernel evaluates expr over views, iterating over their axes in the given order.
// The last few views are the outputs. The views become the kernel's operands from the index first on.
func (e *emitter) pass(expr ir.Expr, views []ir.View, outputs int, order []int, first int) (*kernels.Pass, error) {
	if first+len(views) > kernels.MostOperands {
		return nil, errTooLong
	}
	p := &kernels.Pass{Count: uint32(views[0].Size())}
	operands := p.Operands[first:]
	if err := arrange(&p.Shape, operands, order, views); err != nil {
		return nil, err
	}
	accesses := make([]kernels.Step, len(views))
	for i, v := range views {
		accesses[i] = kernels.Step{Place: kernels.Strided, Index: uint8(first + i)}
		if v.Uniform() {
			accesses[i].Place = kernels.Scalar
		} else if v.Permute(order).Dense() {
			accesses[i].Place = kernels.Dense
		}
		if e.TypeOf(v) == ir.Bool {
			accesses[i].Flags = kernels.Bools
		}
		e.bind(&operands[i].Address, v)
	}
	return p, assemble(p, expr, accesses, outputs)
}

// threadsFor returns the threads for a map or a move of so many elements. Each takes several, a block apart.
func threadsFor(count int) int {
	return ceilDiv(count, kernels.Threads*kernels.Lanes) * kernels.Threads
}

func (e *emitter) mapExpr(in *ir.Instr) error { return e.mapViews(in.Expr(), in.In, in.Out, nil) }

// mapViews writes the results of expr to out. If finding is set there is no output, and a result that is not zero fails the run with it.
func (e *emitter) mapViews(expr ir.Expr, in, out []ir.View, finding error) error {
	all := slices.Concat(in, out)
	order := all[len(all)-max(len(out), 1)].StorageOrder() // of the first output, if there is one
	return inIndexablePieces(all, func(views []ir.View) error {
		p, err := e.pass(expr, views, len(out), order, 0)
		if err != nil {
			return err
		}
		if finding != nil {
			p.Steps[p.Length] = kernels.Step{Op: kernels.FailIf}
			p.Length++
			e.reportAs(&p.Failure, finding)
		}
		launch(e, kernels.Maps.In(e.compute), threadsFor(int(p.Count)), p)
		return nil
	})
}

// addParts takes a launch for each part, since the parts may overlap.
func (e *emitter) addParts(in *ir.Instr) error {
	for i, to := range in.Out {
		if err := e.mapViews(sumOfTwo, []ir.View{to, in.In[i]}, []ir.View{to}, nil); err != nil {
			return err
		}
	}
	return nil
}

var (
	isNaN = ir.ExprOf(func(e *ir.Expr, x ir.Ref) ir.Ref { return e.Apply(ir.Ne, x, x) })
	isInf = ir.ExprOf(func(e *ir.Expr, x ir.Ref) ir.Ref { return e.Apply(ir.Eq, e.Apply(ir.Abs, x), e.Constant(math.Inf(1))) })
)

func (e *emitter) check(in *ir.Instr) (err error) {
	op := in.Op.(ir.Check)
	if op.NaN {
		err = e.mapViews(isNaN, in.In, nil, backend.ErrNaN)
	}
	if op.Inf && err == nil {
		err = e.mapViews(isInf, in.In, nil, backend.ErrInf)
	}
	return err
}

var folds = map[ir.Fold]kernels.Fold{
	ir.Sum: kernels.Sum, ir.SumFromZero: kernels.SumFromZero,
	ir.MaxFirst: kernels.Maximum, ir.MaxLast: kernels.Maximum, ir.MinFirst: kernels.Minimum, ir.MinLast: kernels.Minimum,
}

func (e *emitter) reduce(in *ir.Instr) error {
	fold, ok := folds[in.Op.(ir.Reduce).Fold]
	if !ok {
		return unsupported("there is no kernel for its fold")
	}
	return e.reduceViews(fold, in.Expr(), in.In, in.Out[0])
}

// reduceViews reduces in a tree: each thread folds a part of one output's elements, and further launches fold
// those partial results. The order of addition follows from the shapes alone, so fusion does not change it.
func (e *emitter) reduceViews(fold kernels.Fold, expr ir.Expr, in []ir.View, to ir.View) error {
	var kept, folded []int
	isLastFolded := false
	for axis, length := range in[0].Shape {
		if length == 1 {
			continue
		}
		isLastFolded = to.Shape[axis] == 1
		if isLastFolded {
			folded = append(folded, axis)
		} else {
			kept = append(kept, axis)
		}
	}
	p, err := e.pass(expr, in, 0, slices.Concat(kept, folded), 1)
	if err != nil {
		return err
	}
	outputs := to.Size()
	n := in[0].Size() / outputs
	parts := partsOf(n, outputs, isLastFolded)
	p.Count, p.Fold, p.N, p.Parts = uint32(outputs*parts), fold, uint32(n), uint32(parts)

	partial := ir.Whole(0, []int{parts, outputs}).Permute([]int{1, 0})
	p.Split = kernels.AxisOf(outputs)
	if isFoldContiguous(in, folded) {
		p.PartsLast, p.Split, partial = 1, kernels.AxisOf(parts), ir.Whole(0, []int{outputs, parts})
	}
	if parts == 1 {
		partial = to
	} else {
		partial.Value = e.Add(ir.Value{Type: e.compute, Len: outputs * parts})
	}
	e.bind(&p.Operands[0].Address, partial)
	launch(e, kernels.Folds.In(e.compute), outputs*parts, p)
	if parts == 1 {
		return nil
	}
	to, _ = to.Reshape([]int{outputs, 1})
	return e.reduceViews(fold, ir.Identity, []ir.View{partial}, to)
}

// partsOf returns how many threads share the n elements of each output. A thread takes 16, or more once the GPU has
// enough threads. If the last axis is folded, a whole warp works on one output, so that its loads are coalesced.
func partsOf(n, outputs int, isLastFolded bool) int {
	const enoughThreads, warp = 1 << 19, 32
	parts := min(ceilDiv(n, 16), ceilDiv(enoughThreads, outputs))
	switch {
	case n <= 64: // a second launch would take longer
		return 1
	case n >= 128 && isLastFolded:
		return max(parts, warp)
	}
	return parts
}

// isFoldContiguous reports whether the elements of one output are neighbours in memory.
func isFoldContiguous(in []ir.View, folded []int) bool {
	v := in[max(slices.IndexFunc(in, func(v ir.View) bool { return !v.Repeats() }), 0)]
	return slices.ContainsFunc(folded, func(axis int) bool { return v.Strides[axis] == 1 })
}

// fits reports whether a fused instruction is within the kernels' limits on axes, operands, constants, steps and slots.
func fits(values []ir.Value, in *ir.Instr) bool {
	e := emitter{Program: &ir.Program{Values: slices.Clip(values)}}
	if in.Op.Kind() == ir.KindMap {
		return e.emit(0, in) == nil
	}
	keptFirst := ir.Axes(len(in.Out[0].Shape))
	slices.SortStableFunc(keptFirst, func(a, b int) int { return min(in.Out[0].Shape[b], 2) - min(in.Out[0].Shape[a], 2) })
	_, err := e.pass(in.Expr(), in.In, 0, keptFirst, 1)
	return err == nil
}
