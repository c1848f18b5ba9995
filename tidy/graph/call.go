package graph

import (
	"bytes"
	"errors"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/policy"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

// errSurprise ends an attempt at a run whose plan assumed another result of a call.
var errSurprise = errors.New("its result has another shape or type than it declared")

// call is the kernel of a step that goes through Do.
type call struct {
	*lower.Call
	run *run
}

// answer is what a foreign call gave. The run keeps it, so that a second attempt need not call again.
type answer struct {
	result G.Value
	fills  []G.Value
}

func (c call) Run(memory []backend.Memory) error {
	if err := c.run.stopped(); err != nil { // on a GPU, nothing else asks between the steps
		return err
	}
	if !c.Foreign {
		_, err := tidy.Tidy(func(*tidy.Scope) (G.Value, error) { return c.own(memory) })
		return err
	}
	a, known := c.run.answers[c.Key()]
	if !known {
		var err error
		if a, err = c.ask(); err != nil {
			return err
		}
		if c.run.answers == nil {
			c.run.answers = map[lower.CallKey]answer{}
		}
		c.run.answers[c.Key()] = a
	}
	for i, fill := range c.Fills {
		bridge.CopyIn(memory, fill.To, a.fills[i])
	}
	return c.take(memory, a.result)
}

// own calls one of Gorgonia's operations on the run's own memory. It returns the
// result if that must outlive the call's scope.
func (c call) own(memory []backend.Memory) (G.Value, error) {
	args := make([]G.Value, len(c.Operands))
	for i, o := range c.Operands {
		switch o.Kind {
		case bridge.Boxed:
			args[i] = c.run.boxes[o.View.Value]
			if d, ok := args[i].(*tensor.Dense); ok {
				args[i] = engine.Private(d, engine.Tracked)
			}
		case bridge.Scalar:
			args[i] = bridge.Untracked(o.Form)
			bridge.CopyOut(args[i], memory, o.View)
		case bridge.Dense:
			size := int(o.Dtype.Size())
			args[i] = engine.Over(o.Dtype, o.Shape, memory[o.View.Value].Bytes[o.View.Offset*size:o.View.Span()*size:o.View.Span()*size], engine.Tracked)
		}
	}
	result, err := c.Do(args...)
	if err == nil {
		err = c.take(memory, result)
	}
	if err != nil || c.Result.Kind != bridge.Boxed {
		return nil, err
	}
	return result, nil
}

var impure = &policy.Doubt{Cause: "an operation of your own may keep what its Do makes", Remedy: "make it graph.Pure if it keeps nothing"}

// ask calls an operation that may do anything with its operands. It gets copies, but of untracked variables.
func (c call) ask() (a answer, err error) {
	args := make([]G.Value, len(c.Operands))
	for i, o := range c.Operands {
		if o.Kind == bridge.Boxed && !isTensor(c.run.boxes[o.View.Value]) {
			args[i] = c.run.boxes[o.View.Value] // a user's own type, which may have no copy
		} else if d, ok := c.Lent(i).(*tensor.Dense); ok && engine.Plain(d) && !tracker.Find(engine.Data(d)).Live() {
			args[i] = engine.Private(d, engine.Stock)
		} else if args[i], err = c.run.copyOf(o); err != nil {
			return a, err
		}
	}
	for _, fill := range c.Fills {
		a.fills = append(a.fills, args[fill.Operand])
	}
	_, err = tidy.Tidy(func(*tidy.Scope) (doubt *policy.Doubt, err error) {
		doubt = impure
		defer func() {
			if p := recover(); p != nil {
				err = panicError(p)
			}
		}()
		a.result, err = c.Do(args...)
		return doubt, err
	})
	if err != nil {
		return a, err
	}
	return a, c.noteFills(a)
}

func isTensor(v G.Value) bool {
	_, ok := v.(tensor.Tensor)
	return ok
}

// noteFills refuses a second write to one G.Iop, which would lose the first.
func (c call) noteFills(a answer) error {
	for i, fill := range c.Fills {
		before, err := c.run.copyOf(c.Operands[fill.Operand])
		switch after := a.fills[i]; {
		case err != nil:
			return err
		case !takes(after, c.Operands[fill.Operand].Form, ir.Congruent):
			return errors.New("it changed the shape of a gorgonia.Iop")
		case bytes.Equal(bridge.Bytes(before), bridge.Bytes(after)):
		case c.run.filled[fill.Node]:
			return errors.New("it is the second to write a gradient to one gorgonia.Iop, since Gorgonia takes those of one operand for one node: return each gradient from an operation of its own")
		default:
			if c.run.filled == nil {
				c.run.filled = map[*G.Node]bool{}
			}
			c.run.filled[fill.Node] = true
		}
	}
	return nil
}

// take puts a call's result where the plan has it.
func (c call) take(memory []backend.Memory, result G.Value) error {
	if err := bridge.Usable(result); errors.Is(err, bridge.ErrUnbound) {
		return errors.New("the operation returned no value")
	} else if err != nil {
		return err
	}
	if form, _ := bridge.FormOf(result); !form.Equal(c.Result.Form) {
		if !c.Expect(form) {
			return errors.New("it takes only dense tensors")
		}
		return errSurprise
	}
	if c.Result.Kind == bridge.Boxed {
		c.run.box(c.Result.View.Value, result)
	} else {
		bridge.CopyIn(memory, c.Result.View, result)
	}
	return nil
}
