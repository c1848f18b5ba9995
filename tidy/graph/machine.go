package graph

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

// Machine runs a graph by a plan that it makes first. It is a gorgonia.VM.
//
// It runs on the caller's goroutine, shares large steps with idle cores, and holds no
// activation between runs. A Machine and its graph are for one goroutine at a time,
// but many graphs can share weights, because a run writes to no variable unless
// gorgonia.Set says so.
type Machine struct {
	graph   *G.ExprGraph // so that a scope that returns the machine spares its results
	running atomic.Bool
	run     run `tidy:"-"`
}

var _ G.VM = (*Machine)(nil)

// NewMachine plans g, which may be a subgraph. Call gorgonia.Grad first: nodes
// that are added later do not run. What is wrong with a node is RunAll's to report,
// since it may depend on what is bound by then. It logs the first of each kind of the plan's Warnings.
func NewMachine(g *G.ExprGraph, opts ...Option) (*Machine, error) {
	var settings lower.Settings
	for _, o := range opts {
		if o.err != nil {
			return nil, o.err
		}
		if o.apply != nil {
			o.apply(&settings)
		}
	}
	surveyed, err := lower.Survey(g, settings)
	if err != nil {
		return nil, err
	}
	for _, w := range surveyed.Warnings {
		logs.WarnOnce(w.Kind, w.Text)
	}
	m := &Machine{graph: g, run: run{graph: surveyed}}
	if m.run.stream.seed = rand.Uint64(); settings.Seed != nil {
		m.run.stream.seed = *settings.Seed
	}
	if err := m.run.replan(); err != nil {
		surveyed.Abandon()
		return nil, err
	}
	if settings.Seed != nil && m.run.Draws {
		surveyed.NoteSeed()
	}
	return m, nil
}

// RunAll runs the whole graph, whether or not Reset was called. An error names
// the node that failed, and so does a panic in an operation, which is returned as
// one. A failed run changes no value, gradient or running statistic.
func (m *Machine) RunAll() error { return m.Run(context.Background()) }

// Run is RunAll, but stops between two steps of the plan once ctx is done. The run has then
// failed, with an error that wraps ctx's error and its cause. What a GPU has been given runs to its end.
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
	m.run.graph.Open()
	s := new(tracker.Scope)
	s.Enter(nil)
	defer s.Unwind(&err)
	survivors, err := m.run.all(ctx, s)
	return errors.Join(err, s.Exit(survivors))
}

// Reset does nothing, since no run depends on the one before.
func (m *Machine) Reset() {}

// Close gives back the recordings of a GPU's runs now, and not when the machine is collected. The graph's other
// machines stop keeping its results up to date once it is collected, or when a Budget needs the room.
// It holds nothing else, and can still run, which opens it again.
func (m *Machine) Close() error {
	if !m.running.CompareAndSwap(false, true) {
		return nil // they are in use
	}
	defer m.running.Store(false)
	if m.graph != nil {
		m.run.graph.Close()
	}
	return m.run.closeGPU()
}
