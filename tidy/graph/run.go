package graph

import (
	"errors"
	"fmt"
	"math/rand/v2"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/backend/host"
	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
	"github.com/tensortidy/tensortidy/internal/plan"
	"github.com/tensortidy/tensortidy/internal/product"
	"github.com/tensortidy/tensortidy/tidy/graph/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

var onHost = host.Backend{BLAS: func() product.BLAS { return tensor.WhichBLAS() }}

// run is a graph with its present plan, and the state of one RunAll.
type run struct {
	graph *lower.Graph
	*lower.Program
	*backend.Runner
	destinations []destination // by delivery
	labels       []string      // by step, once somebody has watched

	current int32 // the source that a failure is blamed on
	key     [1]uint64
	boxes   map[ir.ID]G.Value
	pair    [2]backend.Memory

	// These last through every attempt of one RunAll.
	answers map[int32]answer // by source
	filled  map[*G.Node]bool
}

// replan makes a plan, unless the one that there is still holds.
func (r *run) replan() error {
	if r.Program != nil && r.Holds() {
		return nil
	}
	b := onHost
	b.Fast = r.graph.Fast
	p := r.graph.Lower(b.Convolves)
	runner, err := backend.NewRunner(b, plan.Make(&p.Program), func(in *ir.Instr) backend.Kernel {
		return call{&p.Calls[in.Op.(ir.Call).Index], r, in.Source}
	})
	if err != nil {
		r.Program = nil
		return fmt.Errorf("graph: %w", err)
	}
	p.Instrs = nil // the plan has them now
	r.Program, r.Runner, r.destinations, r.labels = p, runner, make([]destination, len(p.Deliveries)), nil
	return nil
}

// all runs the graph and returns the results that are to survive the scope. If a
// call's result is not what the plan assumed, it plans for that and begins again.
func (r *run) all(s *tracker.Scope) ([]G.Value, error) {
	defer func() { r.answers, r.filled = nil, nil }()
	if err := r.graph.SetModes(); err != nil {
		return nil, err
	}
	r.key[0] = rand.Uint64()
	for {
		if err := r.replan(); err != nil {
			return nil, err
		}
		survivors, err := r.attempt(s)
		if !errors.Is(err, errSurprise) {
			return survivors, err
		}
		r.Program = nil
	}
}

func (r *run) attempt(s *tracker.Scope) (survivors []G.Value, err error) {
	defer func() {
		if p := recover(); p != nil {
			survivors, err = nil, r.graph.Failure(r.current, panicError(p))
		}
		r.release()
	}()
	if err = r.bindInputs(); err == nil {
		err = r.steps(s)
	}
	if err == nil && r.Err != nil {
		return nil, r.Err
	}
	if err == nil {
		survivors, err = r.commit()
	}
	if err != nil {
		return nil, r.graph.Failure(r.current, err)
	}
	return survivors, nil
}

func (r *run) bindInputs() error {
	for i := range r.Inputs {
		in := &r.Inputs[i]
		r.current = in.Source
		v := in.Value()
		if err := lower.Usable(v); err != nil {
			return err
		}
		if in.Kind == lower.Boxed {
			r.box(in.ID, v)
		} else {
			r.Memory[in.ID].Bytes = lower.Bytes(v)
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
			r.labels = append(r.labels, r.graph.Label(step.Source))
		}
	}
	for i := range r.Plan.Steps {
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
		r.destinations[i].value = nil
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
