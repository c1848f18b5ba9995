package graph

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/tidy/internal/executor"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

// Machine is a gorgonia.VM that compiles a graph to a plan, and runs that.
//
// It runs on the caller's goroutine, shares large steps with idle cores, and holds no
// activation between runs. A Machine and its graph are for one goroutine at a time.
// Many graphs can share weights, though, because the only variables that a run writes to are
// the targets of gorgonia.Set, the statistics of nn.BatchNorm and the caches of nn.Attention.
type Machine struct {
	graph    *G.ExprGraph // lets a scope that returns the machine find its results, and keep them
	running  atomic.Bool
	executor executor.Executor `tidy:"-"`
}

var _ G.VM = (*Machine)(nil)

// NewMachine plans g, which may be a subgraph. Call gorgonia.Grad first: nodes that are added later do not run.
//
// A fault in a node is reported by RunAll and not here, since it may depend on what is bound by
// then. NewMachine logs the first of each kind of the plan's Warnings.
func NewMachine(g *G.ExprGraph, opts ...Option) (*Machine, error) {
	settings, err := lower.SettingsOf(opts)
	if err != nil {
		return nil, err
	}
	surveyed, err := lower.Survey(g, settings)
	if err != nil {
		return nil, err
	}
	for _, w := range surveyed.Warnings {
		logs.WarnOnce(w.Kind, w.Text)
	}
	m := &Machine{graph: g, executor: executor.Executor{Graph: surveyed, Seed: rand.Uint64()}}
	if settings.Seed != nil {
		m.executor.Seed = *settings.Seed
	}
	if err := m.executor.Compile(); err != nil {
		surveyed.Abandon()
		return nil, err
	}
	if settings.Seed != nil && m.executor.Draws() {
		surveyed.UseSeed(*settings.Seed)
	}
	return m, nil
}

// RunAll runs the whole graph, whether or not Reset was called. An error names the node
// that failed. A panic in an operation is returned as such an error.
//
// A failed run changes no value, gradient or running statistic, with two exceptions. It may
// have written to a cache of nn.Attention, and with [InPlace] it may zero the gradients.
func (m *Machine) RunAll() error { return m.Run(context.Background()) }

// Run is RunAll, but stops between two steps of the plan once ctx is done. The run has then failed, with
// an error that wraps ctx's error and its cause. Work that is already queued on a GPU runs to its end.
func (m *Machine) Run(ctx context.Context) (err error) {
	if ctx == nil {
		return errors.New("graph: Run with a nil context")
	}
	if m.graph == nil {
		return errors.New("graph: RunAll on a machine that did not come from NewMachine")
	}
	if !m.running.CompareAndSwap(false, true) {
		return errors.New("graph: RunAll on a machine that is already running: give each goroutine a graph and a machine")
	}
	defer m.running.Store(false)
	m.executor.Graph.Open()
	s := new(tracker.Scope)
	s.Enter(nil)
	defer s.Unwind(&err)
	survivors, err := m.executor.Run(ctx, s)
	return errors.Join(err, s.Exit(survivors))
}

// Reset does nothing, since no run depends on the one before.
func (m *Machine) Reset() {}

// Close frees the CUDA graphs that the machine has recorded, which otherwise last until it is collected.
//
// It also marks the machine as finished. The other machines of its graph compute its results too, so that those stay up to date.
// They stop once it has been both closed and collected, or after either if a [Budget] needs the memory.
//
// A closed machine can still run, which opens it again.
func (m *Machine) Close() error {
	if !m.running.CompareAndSwap(false, true) {
		return nil // a run is using what it would free
	}
	defer m.running.Store(false)
	if m.graph != nil {
		m.executor.Graph.Close()
	}
	return m.executor.Close()
}
