package graph

import (
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
)

// compute runs one operation.
func (r *run) compute(in *instruction) (G.Value, error) {
	op := in.node.Op() // G.UnsafeLet can replace it between runs
	if in.kind == foreign {
		return r.computeForeign(op, in)
	}
	args := make([]G.Value, len(in.operands))
	for i := range args {
		args[i] = r.operand(in, i)
	}
	var first *tensor.Dense
	if len(args) > 0 {
		first, _ = args[0].(*tensor.Dense)
	}
	if first == nil || first.Size() == 0 || first.IsScalar() && in.shapes == 0 {
		return op.Do(args...)
	}
	var target *tensor.Dense
	var err error
	switch in.kind {
	case permutation:
		if result, err := engine.Permuted(first, transposeAxes(op)); result != nil || err != nil {
			return result, err
		}
	case targetLikeOperand:
		target, err = engine.Result(in.node.Dtype(), first.Shape(), false)
	case targetInferred:
		var shape tensor.Shape
		if shape, err = op.InferShape(first.Shape()); err == nil {
			target, err = engine.Result(first.Dtype(), shape, true)
		}
	}
	if err != nil {
		return nil, err
	}
	if target != nil {
		return op.(G.UsePreallocDoer).UsePreallocDo(target, args...)
	}
	return op.Do(args...)
}

// operand returns a header that the operation may change as it likes.
func (r *run) operand(in *instruction, i int) G.Value {
	reg := &r.registers[in.operands[i]]
	if i < in.shapes {
		return reg.shape
	}
	d, ok := reg.value.(*tensor.Dense)
	if !ok {
		return reg.value
	}
	if !engine.Plain(d) {
		d = engine.Private(d, engine.Tracked)
		if !d.IsView() && d.Dims() == 2 && (in.kind == product || in.kind == unary) {
			return d
		}
		// Most operations read the data as if it had no strides.
		return d.Materialize()
	}
	if (in.kind == binary || in.kind == unary) && reg.store != nil && reg.store.holders == 1 && reg.uses == occurrences(in.operands, in.operands[i]) {
		return engine.Private(d, engine.Spent)
	}
	return engine.Private(d, engine.Tracked)
}

func occurrences(operands []int, register int) (n int) {
	for _, o := range operands {
		if o == register {
			n++
		}
	}
	return n
}

func (r *run) computeForeign(op G.Op, in *instruction) (result G.Value, err error) {
	args := make([]G.Value, len(in.operands))
	for i, o := range in.operands {
		reg := &r.registers[o]
		d, ok := reg.value.(*tensor.Dense)
		switch {
		case reg.store != nil || op.OverwritesInput() == i || ok && d.IsView() && !engine.Plain(d):
			if args[i], err = clone(reg.value, engine.Stock); err != nil {
				return nil, err
			}
		case ok:
			args[i] = engine.Private(d, engine.Stock)
		default:
			args[i] = reg.value
		}
	}
	// A scope whose result is a function leaves its buffers to the collector.
	_, err = tidy.Tidy(func(*tidy.Scope) (opaque func(), err error) {
		opaque = func() {}
		defer func() {
			if p := recover(); p != nil {
				err = panicError(p)
			}
		}()
		result, err = op.Do(args...)
		return opaque, err
	})
	return result, err
}

// clone copies a value, leaving out the gaps of a view.
func clone(v G.Value, mode engine.Mode) (G.Value, error) {
	d, ok := v.(*tensor.Dense)
	if !ok {
		if t, ok := v.(tensor.Tensor); ok {
			return t.Clone().(G.Value), nil // G.CloneValue takes every tensor for dense
		}
		return G.CloneValue(v)
	}
	if d = engine.Private(d, mode); d.IsView() {
		return d.Materialize(), nil
	}
	return d.Clone().(*tensor.Dense), nil
}
