package graph

import (
	"context"
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/cpu/host"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

var onHost = host.Backend{BLAS: func() product.BLAS { return tensor.WhichBLAS() }}

// run is a graph with its present plan, and the state of one RunAll.
type run struct {
	graph *lower.Graph
	*lower.Program
	*backend.Runner
	gpu          backend.Compiled // if set, it runs the steps, and Runner has only the plan and the memory
	destinations []destination    // by delivery
	labels       []string         // by step, once somebody has watched

	current ir.Source // the source that a failure is blamed on, or nobody
	stream  stream
	key     [1]uint64
	boxes   map[ir.ID]G.Value
	pair    [2]backend.Memory

	// These last through every attempt of one RunAll.
	context context.Context
	answers map[lower.CallKey]answer // by the call's key
	filled  map[*G.Node]bool
}

const nobody = ir.NoSource

// stream is where a machine's random numbers come from.
type stream struct{ seed, runs uint64 }

// key is that of the next run. The generator mixes it, so it need only differ from those of other runs and near seeds.
func (s stream) key() uint64 { return kernel.Mix(s.seed) + s.runs }

// replan makes a plan, unless the one that there is still holds.
func (r *run) replan() error {
	if r.Program != nil && r.Holds() {
		return nil
	}
	r.Program = nil
	if err := r.closeGPU(); err != nil {
		return err
	}
	b := onHost
	b.Fast = r.graph.Fast
	target := b.Capabilities
	if r.graph.GPU != nil {
		target = r.graph.GPU.Capabilities
	}
	p := r.graph.Lower(target)
	r.destinations, r.labels = make([]destination, len(p.Deliveries)), nil
	calls := func(in *ir.Instr) backend.Kernel { return call{p.Calls[in.Op.(ir.Call).Index].As(in), r} }
	var err error
	if r.graph.GPU != nil {
		err = r.compileForGPU(p, b, calls)
	} else {
		r.Runner, err = backend.NewRunner(b, plan.Make(&p.Program, plan.Options{Budget: r.graph.Budget}), calls)
	}
	if err == nil {
		if err = r.checkBudget(p.Borrowed()); err != nil && p.Borrowed() > 0 && r.graph.ForgetFinished() {
			return r.replan()
		} else if err != nil {
			r.graph.ForgetForms() // or no call would run again, to show that its result has shrunk
		}
	}
	if err != nil {
		return fmt.Errorf("graph: %w", err)
	}
	p.Instrs = nil // the plan has them now
	r.Program = p
	return nil
}

// all runs the graph and returns the results that are to survive the scope. If a
// call's result is not what the plan assumed, it plans for that and begins again.
func (r *run) all(ctx context.Context, s *tracker.Scope) ([]G.Value, error) {
	r.context = ctx
	defer func() { r.context, r.answers, r.filled = nil, nil, nil }()
	if err := r.stopped(); err != nil {
		return nil, r.blamed(err)
	}
	if err := r.graph.SetModes(); err != nil {
		return nil, err
	}
	r.key[0] = r.stream.key()
	for {
		if err := r.replan(); err != nil {
			return nil, err
		}
		survivors, err := r.attempt(s)
		if err == nil {
			r.stream.runs++
		}
		if !errors.Is(err, errSurprise) {
			return survivors, err
		}
		r.Program = nil
	}
}

func (r *run) attempt(s *tracker.Scope) (survivors []G.Value, err error) {
	defer func() {
		if p := recover(); p != nil {
			survivors, err = nil, r.blamed(panicError(p))
		}
		r.release()
	}()
	finish := func(err error) error {
		if err == nil {
			err = r.stopped()
		}
		if err == nil && r.Err == nil {
			survivors, err = r.commit()
		}
		return err
	}
	switch err = r.bindInputs(); {
	case err != nil:
	case r.gpu != nil:
		err = r.onGPU(s, finish)
	default:
		err = finish(r.steps(s))
	}
	if err != nil {
		return nil, r.blamed(err)
	}
	return survivors, r.Err
}

// stopped returns an error once the run's context is done. It wraps both the context's error and its cause.
func (r *run) stopped() error {
	err := r.context.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(r.context); !errors.Is(cause, err) {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	r.current = nobody
	return fmt.Errorf("the run was stopped: %w", err)
}

func (r *run) blamed(err error) error {
	if r.current == nobody {
		return fmt.Errorf("graph: %w", err)
	}
	return r.graph.Failure(r.current, err)
}

func (r *run) bindInputs() error {
	for i := range r.Inputs {
		in := &r.Inputs[i]
		r.current = in.Source
		v := in.Value()
		if err := r.usable(v); err != nil {
			return err
		}
		switch {
		case in.GPU != nil:
			r.Memory[in.ID].Address = offload.ArrayOf(v).Address()
		case in.Kind == bridge.Boxed:
			r.box(in.ID, v)
		default:
			r.Memory[in.ID].Bytes = bridge.Bytes(v)
		}
	}
	if r.Draws {
		r.Memory[r.Key].Bytes = kernel.Bytes(r.key[:])
	}
	return nil
}

func (r *run) steps(s *tracker.Scope) error {
	isWatched := s.Watched()
	if isWatched && r.labels == nil {
		for _, step := range r.Plan.Steps {
			r.labels = append(r.labels, labelOf(r.graph, r.Plan.Values, &step))
		}
	}
	for i := range r.Plan.Steps {
		if err := r.stopped(); err != nil {
			return err
		}
		r.current = r.Plan.Steps[i].Source
		done := func() {}
		if isWatched {
			done = s.Op(r.labels[i])
		}
		err := r.Step(i)
		done()
		if err != nil {
			return err
		}
	}
	return nil
}

// release lets go of everything that an attempt held.
func (r *run) release() {
	r.Release()
	for i := range r.destinations {
		to := &r.destinations[i]
		if to.isNew {
			bridge.Discard(to.value)
		}
		to.value, to.isNew = nil, false
	}
	r.boxes, r.pair = nil, [2]backend.Memory{}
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
