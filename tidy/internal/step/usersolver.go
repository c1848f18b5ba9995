package step

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
	"github.com/tensortidy/tensortidy/tracker"
)

// callSolver calls the solver's own Step, and recycles what that allocates and does not keep.
func callSolver(scope *tracker.Scope, s G.Solver, model []G.ValueGrad, entries []entry) error {
	var tracked trackedModel
	defer tracked.restore()
	seen := map[G.Value]bool{}
	for i, e := range entries {
		if err := tracked.add(model[i], e, e.mustKeepGradient || e.isShared && seen[e.gradient]); err != nil {
			return entryError(model, i, err)
		}
		if e.isShared {
			seen[e.gradient] = true
		}
	}
	before, _ := tracker.Reach(s)
	defer func() {
		tracked.restore() // first, or the copies of gradients would be kept
		keepState(scope, s, model, before)
	}()
	return s.Step(model)
}

// keepState moves the buffers that the solver and the model still hold out of the scope, and
// disposes the state that the solver held before and has dropped.
func keepState(scope *tracker.Scope, s G.Solver, model []G.ValueGrad, before []tracker.Buffer) {
	after, complete := tracker.Reach(s)
	held := make(map[tracker.Buffer]bool, len(after)) // true for state, false for the model's
	for _, b := range after {
		held[b] = true
	}
	for _, vg := range model {
		gradient, _ := vg.Grad()
		for _, v := range [...]G.Value{vg.Value(), gradient} {
			if d, ok := v.(*tensor.Dense); ok && d != nil {
				held[tracker.Find(engine.Data(d))] = false
			}
		}
	}
	made, _ := scope.Since(0, nil)
	for _, b := range made {
		isState, ok := held[b]
		if isState {
			b.MarkState()
		}
		if ok {
			b.Keep()
		}
	}
	if !complete {
		scope.Sweep(s) // which leaves the rest to the collector, and says why
	}
	for _, b := range before {
		if _, ok := held[b]; !ok && complete && b.IsState() {
			b.Dispose()
		}
	}
}

// trackedModel changes a model for the length of one step, so that its tensors are tracked, and
// the solver may overwrite each gradient.
type trackedModel struct{ undo []func() }

func (m *trackedModel) restore() {
	for _, undo := range slices.Backward(m.undo) {
		undo()
	}
	m.undo = nil
}

// add tracks an entry's tensors. With needsCopy, it first binds a copy of the gradient to the entry's node.
func (m *trackedModel) add(vg G.ValueGrad, e entry, needsCopy bool) (err error) {
	if needsCopy {
		if e.gradient, err = bridge.Clone(e.gradient, engine.Tracked); err != nil {
			return err
		}
		n := vg.(*G.Node)
		stock.BindGradient(n, e.gradient)
		m.undo = append(m.undo, func() { stock.BindGradient(n, nil) })
	}
	for _, v := range [...]G.Value{e.weight, e.gradient} {
		if d, ok := v.(*tensor.Dense); ok {
			m.undo = append(m.undo, engine.Borrow(d))
		}
	}
	return nil
}
