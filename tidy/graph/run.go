package graph

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// run is the state of one RunAll. Its slices are kept for the next.
type run struct {
	*Machine
	scope     *tracker.Scope
	registers []register
	mark      int64 // the scope's buffers up to here are accounted for
	current   *G.Node

	arrivals []tracker.Buffer
}

// register holds a node's value until its last use.
type register struct {
	value G.Value
	store *store // nil unless the value lies in a buffer of this run
	uses  int
	shape G.Value // the value without its data, if the instruction leaves that
	copy  G.Value // of a lasting result, to write the next one over
}

// store is a buffer that registers share, as a tensor and its reshapes do.
type store struct {
	buffer  tracker.Buffer
	header  *tensor.Dense // the one that disposal empties; nil if that is another
	holders int
}

// all runs the program and returns the results that are to survive the scope.
func (r *run) all(s *tracker.Scope) (survivors []G.Value, err error) {
	r.scope, r.mark = s, 0
	defer func() {
		if p := recover(); p != nil {
			err = panicError(p)
		}
		if err != nil {
			survivors, err = nil, nodeError(r.current, err)
			// The scope would leave those whose header it never saw to the collector.
			r.mark = 0
			r.disposeArrivals(tracker.Buffer{})
		}
		for i := range r.registers {
			r.registers[i] = register{copy: r.registers[i].copy}
		}
		r.scope = nil
	}()
	// Inputs come first, so that a missing one fails before any operation's state moves.
	for _, given := range [...]bool{true, false} {
		for i := range r.program {
			if in := &r.program[i]; in.kind.isGiven() == given && !in.kind.isStatement() {
				r.current = in.node
				if err := r.execute(in, &r.registers[i]); err != nil {
					return nil, err
				}
			}
		}
	}
	return r.commit()
}

func panicError(p any) error {
	if err := tracker.Explain(p); err != nil {
		return err
	}
	if err, ok := p.(error); ok {
		return fmt.Errorf("panic: %w", err)
	}
	return fmt.Errorf("panic: %v", p)
}

var errUnbound = errors.New("no value is bound to it: call gorgonia.Let first")

func (r *run) execute(in *instruction, out *register) (err error) {
	if in.kind.isGiven() {
		out.value = in.node.Value()
		err = usable(out.value)
	} else {
		err = r.operate(in, out)
	}
	if err != nil {
		return err
	}
	if in.leavesShape {
		out.shape = out.value
		if d, ok := out.value.(*tensor.Dense); ok {
			out.shape = engine.ShapeOnly(d)
		}
	}
	if out.uses = in.uses; out.uses == 0 {
		out.release()
	}
	return nil
}

func (r *run) operate(in *instruction, out *register) (err error) {
	if r.scope.Watched() {
		defer r.scope.Op(fmt.Sprint(in.node.Op()))()
	}
	if out.value, err = r.compute(in); err != nil {
		return err
	}
	if out.value == nil {
		return errors.New("the operation returned no value")
	}
	if err := r.settings.watch(out.value); err != nil {
		return err
	}
	r.account(out, in.operands)
	for _, i := range in.operands[in.shapes:] {
		r.registers[i].use()
	}
	return nil
}

// usable says what is wrong with a value from outside the run, if anything.
func usable(v G.Value) error {
	if d, ok := v.(*tensor.Dense); v == nil || ok && d == nil {
		return errUnbound
	}
	if t, ok := v.(tensor.Tensor); ok {
		return tracker.Misuse(engine.Err(t))
	}
	return nil
}

// account finds the buffer of a new value, and disposes the operation's other ones.
func (r *run) account(out *register, operands []int) {
	var buffer tracker.Buffer
	d, ok := out.value.(*tensor.Dense)
	if ok {
		buffer = tracker.Find(engine.Data(d))
	}
	if r.disposeArrivals(buffer) {
		out.store = &store{buffer: buffer, holders: 1}
		if !d.IsView() && engine.Adopt(buffer, d) {
			out.store.header = d
		}
		return
	}
	for _, i := range operands {
		if s := r.registers[i].store; s != nil && s.buffer == buffer {
			out.store = s
			s.holders++
			return
		}
	}
}

// disposeArrivals disposes the buffers allocated since its last call, except
// one, and reports whether that was among them.
func (r *run) disposeArrivals(except tracker.Buffer) bool {
	r.arrivals, r.mark = r.scope.Since(r.mark, r.arrivals[:0])
	for _, b := range r.arrivals {
		if b != except {
			b.Dispose()
		}
	}
	return slices.Contains(r.arrivals, except)
}

// use counts one use of the value, and lets go of it after the last.
func (reg *register) use() {
	if reg.uses--; reg.uses == 0 {
		reg.release()
	}
}

func (reg *register) release() {
	if s := reg.store; s != nil {
		if s.holders--; s.holders == 0 {
			s.buffer.Dispose()
		}
	}
	reg.value, reg.store = nil, nil
}
