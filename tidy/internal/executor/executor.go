// Package executor runs a surveyed graph. It compiles the graph for its back end, binds the nodes' values, runs
// the executable, carries out the steps that go through an operation's Do, and commits the results to the nodes.
package executor

import (
	"context"
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

// Executor runs one graph, for one goroutine at a time. Set Graph and Seed before its first use.
type Executor struct {
	Graph *lower.Graph
	// A run's random numbers depend on Seed and on Runs, which counts the runs that have succeeded.
	Seed, Runs uint64

	// Compile sets these.
	program       *lower.Program // nil if the graph must be compiled again
	runner        *backend.Runner
	calls         map[int]*lower.Call // by step
	destinations  []destination       // by delivery
	labels        []string            // by step, once a run has been profiled
	writesInPlace bool                // the program has a cache, or adds to gradients in place
	extents       []extent            // scratch for checkOverlaps

	runState
	attemptState
}

// runState lasts through every attempt of one Run.
type runState struct {
	context     context.Context
	scope       *tracker.Scope
	randomKey   [1]uint64
	callResults map[lower.CallKey]callResult
	filled      map[*G.Node]bool // each G.Iop that a call has written a gradient to

	// added has an entry for each node whose gradient an attempt has begun to add to in place. It is
	// true if the node has that gradient, so that a later attempt must not add to it again.
	added map[*G.Node]bool
}

// attemptState lasts for one run of one executable.
type attemptState struct {
	source       ir.Source // what a failure outside a step is attributed to, or ir.NoSource
	isWatched    bool      // somebody is profiling the scope, so steps are labelled
	stepsBegun   int       // on the host
	isCommitting bool      // the back end has been allowed to write to the destinations
	boxes        map[ir.ID]G.Value
	addends      [3]backend.Memory // the memory of a destination's adders
}

// Run runs the graph in s, which is the calling goroutine's innermost scope, and returns the results that are to survive s.
// If a call's result is not of the form that the program assumed, it compiles for the new form and begins again.
func (e *Executor) Run(ctx context.Context, s *tracker.Scope) (_ []G.Value, err error) {
	e.context, e.scope = ctx, s
	defer func() {
		if err != nil && e.added != nil {
			err = e.discardGradients(err)
		}
		e.runState = runState{}
	}()
	if err := e.checkContext(); err != nil {
		return nil, e.attribute(err)
	}
	if err := e.Graph.SetModes(); err != nil {
		return nil, err
	}
	e.randomKey[0] = kernel.Mix(e.Seed) + e.Runs // the generator mixes it again, so it need only differ between runs and nearby seeds
	for {
		if err := e.Compile(); err != nil {
			return nil, err
		}
		survivors, err := e.attempt()
		if err == nil {
			e.Runs++
		}
		if !errors.Is(err, errFormChanged) {
			return survivors, err
		}
		e.program = nil
	}
}

// Close frees what a device keeps between runs. The executor can still run.
func (e *Executor) Close() error { return e.runner.Close() }

// attempt runs the present executable once, and commits its results.
func (e *Executor) attempt() (survivors []G.Value, err error) {
	defer func() {
		if p := recover(); p != nil {
			survivors, err = nil, panicError(p)
		}
		if err != nil && e.writesInPlace {
			e.noteAdded()
		}
		if err != nil && !errors.Is(err, e.program.Err) { // which names its node already
			err = e.attribute(err)
		}
		e.release()
	}()
	if err := e.bindInputs(nil); err != nil {
		return nil, err
	}
	if e.writesInPlace {
		if err := e.bindGradients(); err != nil {
			return nil, err
		}
		if err := e.checkOverlaps(); err != nil {
			return nil, err
		}
	}
	e.source, e.isWatched = ir.NoSource, e.scope.Watched()
	if err := e.runner.Run(); err != nil {
		e.invalidateDestinations(err)
		return nil, err
	}
	return e.deliverAll()
}

// bindInputs gives the runner the inputs' memory. slots is that of a function's.
func (e *Executor) bindInputs(slots []backend.Memory) error {
	for i := range e.program.Inputs {
		in := &e.program.Inputs[i]
		if in.Slot != nil {
			e.runner.Memory[in.ID] = slots[in.Slot.Index]
			continue
		}
		e.source = in.Source
		v := in.Value()
		if err := e.checkValue(v); err != nil {
			return err
		}
		if in.Kind == bridge.Boxed {
			e.box(in.ID, v)
		} else {
			e.runner.Memory[in.ID] = bridge.MemoryOf(v)
		}
	}
	if e.program.Draws {
		e.runner.Memory[e.program.Key].Bytes = kernel.Bytes(e.randomKey[:])
	}
	return nil
}

// checkValue returns why the run cannot read or write v, if it cannot. v must be on the host or on the run's own GPU.
func (e *Executor) checkValue(v G.Value) error {
	if err := bridge.CheckCurrent(v); err != nil {
		return err
	}
	switch gpu, own := offload.Where(v), e.Graph.GPU; {
	case gpu == nil || gpu == own:
		return nil
	case own == nil:
		return fmt.Errorf("its value is on %s, and the machine on the host: give NewMachine graph.On, or Move it back", gpu.Name())
	default:
		return fmt.Errorf("its value is on %s, and the machine on another Device, %s: Move it there", gpu.Name(), own.Name())
	}
}

// box keeps a value that instructions cannot use, and that so has no place in the runner's memory.
func (e *Executor) box(id ir.ID, v G.Value) {
	if e.boxes == nil {
		e.boxes = map[ir.ID]G.Value{}
	}
	e.boxes[id] = v
}

// release frees everything that an attempt holds.
func (e *Executor) release() {
	e.runner.Release()
	for i := range e.destinations {
		to := &e.destinations[i]
		if to.isNew {
			bridge.Discard(to.value)
		}
		to.value, to.isNew = nil, false
	}
	e.attemptState = attemptState{}
}

// hooks implements backend.Hooks. Its other methods are in call.go and commit.go.
type hooks struct{ *Executor }

// Begin stops a run whose context is done, and labels the work for profiles.
func (e hooks) Begin(step int) (end func(), err error) {
	if err := e.checkContext(); err != nil {
		return func() {}, err
	}
	e.stepsBegun = step + 1
	if !e.isWatched {
		return func() {}, nil
	}
	if step == backend.NoStep {
		return e.scope.Op("the run on " + e.Graph.GPU.Name()), nil
	}
	if p := e.runner.Plan(); e.labels == nil {
		for i := range p.Steps {
			e.labels = append(e.labels, labelOf(e.Graph, p, i))
		}
	}
	return e.scope.Op(e.labels[step]), nil
}

// checkContext returns an error once the run's context is done. It wraps both the context's error and its cause, and is no node's fault.
func (e *Executor) checkContext() error {
	err := e.context.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(e.context); !errors.Is(cause, err) {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	e.source, e.runner.Step = ir.NoSource, backend.NoStep
	return fmt.Errorf("the run was stopped: %w", err)
}

// attribute adds to an error the node that is at fault, if one is.
func (e *Executor) attribute(err error) error {
	source := e.source
	if step := e.runner.Step; step != backend.NoStep {
		source = e.runner.Plan().Steps[step].Source
	}
	if source == ir.NoSource {
		return fmt.Errorf("graph: %w", err)
	}
	return e.Graph.Failure(source, err)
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
