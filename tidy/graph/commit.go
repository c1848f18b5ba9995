package graph

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
)

// commit makes a finished run visible. What a limit can refuse comes first, so
// that a refusal changes nothing.
func (r *run) commit() (survivors []G.Value, err error) {
	var assigned []G.Value
	isolateSurvivor := func(in *instruction, reg *register) error {
		if !survives(in, reg) {
			return nil
		}
		err := r.isolate(reg)
		survivors = append(survivors, reg.value)
		return err
	}
	// Assignments read everything before they write anything, so that two can swap.
	readAssignment := func(in *instruction, _ *register) error {
		if in.kind != assign {
			return nil
		}
		v, err := clone(r.registers[in.operands[0]].value, engine.Stock)
		assigned = append(assigned, v)
		return err
	}
	writeAssignment := func(in *instruction, _ *register) (err error) {
		if in.kind == assign {
			err, assigned = assignTo((*childrenOf(in.node))[0], assigned[0]), assigned[1:]
		}
		return err
	}
	for _, stage := range [...]func(*instruction, *register) error{isolateSurvivor, r.publish, addToGradients, readAssignment, writeAssignment} {
		for i := range r.program {
			r.current = r.program[i].node
			if err := stage(&r.program[i], &r.registers[i]); err != nil {
				return nil, err
			}
		}
	}
	for i := range r.program {
		if reg := &r.registers[i]; !survives(&r.program[i], reg) {
			reg.release()
		}
	}
	return survivors, nil
}

// survives reports whether the register's own tensor outlives the run.
func survives(in *instruction, reg *register) bool {
	return in.result == fresh && !reg.value.Shape().IsScalar()
}

// isolate gives a register a tracked tensor that shares no memory with another value.
func (r *run) isolate(reg *register) error {
	d, _ := reg.value.(*tensor.Dense)
	if s := reg.store; s != nil && s.holders == 1 && s.header != nil && !d.IsView() && len(d.Raw) == len(s.header.Raw) {
		*s.header = *engine.Private(d, engine.Tracked)
		engine.Adopt(s.buffer, s.header)
		reg.value = s.header
		return nil
	}
	v, err := clone(reg.value, engine.Tracked)
	if err == nil {
		reg.release()
		reg.value = v
		r.account(reg, nil)
	}
	return err
}

// publish binds a result, or carries out a G.Read.
func (r *run) publish(in *instruction, reg *register) (err error) {
	switch {
	case in.kind == read:
		target := readTarget(in.node.Op())
		if target == nil {
			return errors.New("gorgonia.Read was given a nil pointer")
		}
		*target, err = overwrite(*target, r.registers[in.operands[0]].value)
	case in.result == dropped:
	case survives(in, reg):
		bind(in.node, reg.value)
	default:
		if len(in.addsTo) == 0 || reg.value.Shape().IsScalar() {
			reg.copy = nil // somebody may be holding the last one
		}
		if reg.copy, err = overwrite(reg.copy, reg.value); err == nil {
			bind(in.node, reg.copy)
		}
	}
	return err
}

// overwrite copies v into old if it fits, and otherwise into a new untracked value.
func overwrite(old, v G.Value) (G.Value, error) {
	if t, ok := old.(tensor.Tensor); old == nil || ok && (t == (*tensor.Dense)(nil) || tidy.Disposed(t)) {
		return clone(v, engine.Stock)
	}
	if old.Dtype() != v.Dtype() || !slices.Equal(old.Shape(), v.Shape()) {
		return clone(v, engine.Stock)
	}
	to, toDense := old.(*tensor.Dense)
	from, fromDense := v.(*tensor.Dense)
	switch {
	case toDense && fromDense:
		return old, tensor.Copy(engine.Private(to, engine.Stock), engine.Private(from, engine.Stock))
	case toDense || fromDense:
		return clone(v, engine.Stock)
	}
	return G.Copy(old, v)
}

func assignTo(n *G.Node, v G.Value) error {
	if !n.Shape().Eq(v.Shape()) || n.Dtype() != v.Dtype() {
		return fmt.Errorf("cannot set %q, a %v of shape %v, to a %v of shape %v", n.Name(), n.Dtype(), n.Shape(), v.Dtype(), v.Shape())
	}
	if kindOf(n) == constant {
		return fmt.Errorf("cannot set %q, which is a constant", n.Name())
	}
	v, err := overwrite(n.Value(), v)
	if err == nil {
		bind(n, v)
	}
	return err
}

func addToGradients(in *instruction, reg *register) error {
	for _, n := range in.addsTo {
		if err := accumulate(n, reg.value); err != nil {
			return fmt.Errorf("adding it to the gradient of %q: %w", n.Name(), err)
		}
	}
	return nil
}

// accumulate adds one run's gradient to n's dual value.
func accumulate(n *G.Node, gradient G.Value) error {
	if !isDual(n) {
		zero, err := clone(n.Value(), engine.Stock)
		if err != nil {
			return err
		}
		G.WithGrad(G.ZeroValue(zero))(n)
	}
	sum, err := n.Grad()
	if err == nil {
		err = usable(sum)
	}
	if err != nil {
		return err
	}
	d, ok := sum.(*tensor.Dense)
	if !ok {
		return accumulateScalar(n, sum, gradient)
	}
	to, term := engine.Private(d, engine.Tracked), gradient.Data()
	if g, ok := gradient.(*tensor.Dense); ok && !g.IsScalar() {
		if g = engine.Private(g, engine.Stock); !slices.Equal(g.Shape(), d.Shape()) {
			g = g.Materialize().(*tensor.Dense)
			if err := g.Reshape(d.Shape()...); err != nil {
				return err
			}
		}
		term = g
	}
	_, err = tensor.Add(to, term, tensor.UseUnsafe())
	return err
}

func accumulateScalar(n *G.Node, sum, gradient G.Value) error {
	term := gradient.Data()
	if d, ok := gradient.(*tensor.Dense); ok && d.Size() == 1 {
		term = d.Get(0)
	}
	into := (*boundTo(n)).(dual)
	if x, ok := term.(float32); ok && sum.Dtype() == G.Float32 {
		return into.SetDeriv(G.NewF32(sum.Data().(float32) + x))
	}
	if x, ok := term.(float64); ok && sum.Dtype() == G.Float64 {
		return into.SetDeriv(G.NewF64(sum.Data().(float64) + x))
	}
	return fmt.Errorf("cannot add a %v of shape %v to a %v scalar", gradient.Dtype(), gradient.Shape(), sum.Dtype())
}
