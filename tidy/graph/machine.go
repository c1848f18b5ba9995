package graph

import (
	"errors"
	"fmt"
	"sync/atomic"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tracker"
)

// Machine runs a graph. It is a gorgonia.VM.
//
// It runs on the caller's goroutine and holds no buffer between runs. A Machine
// and its graph are for one goroutine at a time, but many graphs can share weights,
// because a run writes to no variable unless gorgonia.Set says so.
type Machine struct {
	settings settings
	program  []instruction
	running  atomic.Bool
	run      run `tidy:"-"`
}

var _ G.VM = (*Machine)(nil)

// NewMachine compiles g, which may be a subgraph. Call gorgonia.Grad first: nodes
// that are added later do not run.
func NewMachine(g *G.ExprGraph, opts ...Option) (*Machine, error) {
	m := new(Machine)
	for _, o := range opts {
		if o.apply != nil {
			o.apply(&m.settings)
		}
	}
	var err error
	if m.program, err = compile(g, m.settings); err != nil {
		return nil, err
	}
	for _, n := range g.AllNodes() {
		if op, ok := n.Op().(G.TrainModeOp); ok {
			if err := op.SetTraining(!m.settings.eval); err != nil {
				return nil, nodeError(n, err)
			}
		}
	}
	m.run = run{Machine: m, registers: make([]register, len(m.program))}
	return m, nil
}

// RunAll runs the whole graph, whether or not Reset was called. An error names
// the node that failed, and so does a panic in an operation, which is returned as
// one. A failed run binds no result and adds to no gradient.
func (m *Machine) RunAll() (err error) {
	if len(m.program) == 0 {
		return errors.New("graph: RunAll on a machine that did not come from NewMachine")
	}
	if !m.running.CompareAndSwap(false, true) {
		return errors.New("graph: RunAll on a machine that is already running: give each goroutine a graph and a machine")
	}
	defer m.running.Store(false)
	s := new(tracker.Scope)
	s.Enter(nil)
	defer s.Unwind(&err)
	survivors, err := m.run.all(s)
	return errors.Join(err, s.Exit(survivors))
}

// Reset does nothing, since no run depends on the one before.
func (m *Machine) Reset() {}

// Close does nothing, since a Machine holds only what the collector can free.
func (m *Machine) Close() error { return nil }

func nodeError(n *G.Node, err error) error {
	return fmt.Errorf("graph: node %q: %w", n.Name(), err)
}
