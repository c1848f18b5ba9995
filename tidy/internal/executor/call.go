package executor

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

// errFormChanged ends an attempt in which a call's result has another shape or type than the program assumed.
var errFormChanged = errors.New("its result has another shape or type than it declared")

// call is a step that goes through an operation's Do, in the present attempt.
type call struct {
	*lower.Call
	executor *Executor
	memory   []backend.Memory
}

// callResult is what a foreign call gave. It is kept for the whole run, so that a second attempt need not call again.
type callResult struct {
	value G.Value
	fills []G.Value
}

// Call carries out a step that goes through Do.
func (e hooks) Call(step int) error {
	if err := e.checkContext(); err != nil { // a GPU has no other check between steps
		return err
	}
	c := call{e.calls[step], e.Executor, e.runner.Memory}
	if !c.Foreign {
		_, err := tidy.Tidy(func(*tidy.Scope) (G.Value, error) { return c.doInPlace() })
		return err
	}
	result, isKnown := e.callResults[c.Key()]
	if !isKnown {
		var err error
		if result, err = c.doOnCopies(); err != nil {
			return err
		}
		if e.callResults == nil {
			e.callResults = map[lower.CallKey]callResult{}
		}
		e.callResults[c.Key()] = result
	}
	for i, fill := range c.Fills {
		bridge.CopyIn(c.memory, fill.To, result.fills[i])
	}
	return c.store(result.value)
}

// doInPlace calls an operation that neither keeps nor writes to its operands, with headers
// over the run's own memory. It returns the result if that must outlive the call's scope.
func (c call) doInPlace() (G.Value, error) {
	args := make([]G.Value, len(c.Operands))
	for i, o := range c.Operands {
		switch o.Kind {
		case bridge.Boxed:
			args[i] = c.executor.boxes[o.View.Value]
			if d, ok := args[i].(*tensor.Dense); ok {
				args[i] = engine.Private(d, engine.Tracked)
			}
		case bridge.Scalar:
			args[i] = bridge.Untracked(o.Form)
			bridge.CopyOut(args[i], c.memory, o.View)
		case bridge.Dense:
			if c.memory[o.View.Value].IsMapped { // the operation may start goroutines, on which a fault would end the process
				var err error
				if args[i], err = c.executor.copyOf(o); err != nil {
					return nil, err
				}
				continue
			}
			size := int(o.Dtype.Size())
			args[i] = engine.Over(o.Dtype, o.Shape, c.memory[o.View.Value].Bytes[o.View.Offset*size:o.View.Span()*size:o.View.Span()*size], engine.Tracked)
		}
	}
	result, err := c.Do(args...)
	if err == nil {
		err = c.store(result)
	}
	if err != nil || c.Result.Kind != bridge.Boxed {
		return nil, err
	}
	return result, nil
}

// impure, as the result of a scope, leaves that scope's buffers to the collector and says why.
var impure = &policy.Doubt{Cause: "an operation of your own may keep what its Do makes", Remedy: "make it graph.Pure if it keeps nothing"}

// doOnCopies calls an operation that may do anything with its operands. So it gets copies of them, except of untracked variables.
func (c call) doOnCopies() (r callResult, err error) {
	args := make([]G.Value, len(c.Operands))
	for i, o := range c.Operands {
		if o.Kind == bridge.Boxed && !isTensor(c.executor.boxes[o.View.Value]) {
			args[i] = c.executor.boxes[o.View.Value] // a user's own type, which it may be impossible to copy
		} else if d, ok := c.ReadOnlyLeaf(i).(*tensor.Dense); ok && engine.Plain(d) && !tracker.Find(engine.Data(d)).Live() {
			args[i] = engine.Private(d, engine.Stock)
		} else if args[i], err = c.executor.copyOf(o); err != nil {
			return r, err
		}
	}
	for _, fill := range c.Fills {
		r.fills = append(r.fills, args[fill.Operand])
	}
	_, err = tidy.Tidy(func(*tidy.Scope) (doubt *policy.Doubt, err error) {
		doubt = impure
		defer func() {
			if p := recover(); p != nil {
				err = panicError(p)
			}
		}()
		r.value, err = c.Do(args...)
		return doubt, err
	})
	if err != nil {
		return r, err
	}
	return r, c.checkFills(r)
}

func isTensor(v G.Value) bool {
	_, ok := v.(tensor.Tensor)
	return ok
}

// checkFills refuses a second write to one G.Iop, which would lose the first.
func (c call) checkFills(r callResult) error {
	for i, fill := range c.Fills {
		before, err := c.executor.copyOf(c.Operands[fill.Operand])
		switch after := r.fills[i]; {
		case err != nil:
			return err
		case !bridge.CanHold(after, c.Operands[fill.Operand].Form, ir.Congruent):
			return errors.New("it changed the shape of a gorgonia.Iop")
		case bytes.Equal(bridge.Bytes(before), bridge.Bytes(after)):
		case c.executor.filled[fill.Node]:
			return errors.New("it is the second to write a gradient to one gorgonia.Iop, since Gorgonia takes those of one operand for one node: return each gradient from an operation of its own")
		default:
			if c.executor.filled == nil {
				c.executor.filled = map[*G.Node]bool{}
			}
			c.executor.filled[fill.Node] = true
		}
	}
	return nil
}

// store copies the result to its place in the run's memory, if it has the form that the program assumed.
func (c call) store(result G.Value) error {
	if err := bridge.CheckLive(result); errors.Is(err, bridge.ErrUnbound) {
		return errors.New("the operation returned no value")
	} else if err != nil {
		return err
	}
	if form, _ := bridge.FormOf(result); !form.Equal(c.Result.Form) {
		if !c.AssumeResult(form) {
			return errors.New("it takes only dense tensors")
		}
		return errFormChanged
	}
	if c.Result.Kind == bridge.Boxed {
		c.executor.box(c.Result.View.Value, result)
	} else {
		bridge.CopyIn(c.memory, c.Result.View, result)
	}
	return nil
}
