package graph

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
	"github.com/tensortidy/tensortidy/tracker"
)

// stepOwn calls the solver's own Step.
func stepOwn(scope *tracker.Scope, s G.Solver, model []G.ValueGrad, entries []entry) error {
	var loan loan
	defer loan.end()
	seen := map[G.Value]bool{}
	for i, e := range entries {
		if err := loan.add(model[i], e, e.mustOutlast || e.isShared && seen[e.gradient]); err != nil {
			return entryError(model, i, err)
		}
		if e.isShared {
			seen[e.gradient] = true
		}
	}
	before, _ := tracker.Reach(s)
	defer func() {
		loan.end() // first, or the gradients lent would be kept
		keepState(scope, s, model, before)
	}()
	return s.Step(model)
}

// keepState takes what the solver and the model still hold out of the scope, and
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

// loan is the model as the solver sees it for one step: tracked, and with a
// gradient of its own for each entry.
type loan struct{ undo []func() }

func (l *loan) end() {
	for _, undo := range slices.Backward(l.undo) {
		undo()
	}
	l.undo = nil
}

func (l *loan) add(vg G.ValueGrad, e entry, needsCopy bool) (err error) {
	if needsCopy {
		if e.gradient, err = bridge.Clone(e.gradient, engine.Tracked); err != nil {
			return err
		}
		n := vg.(*G.Node)
		stock.BindGradient(n, e.gradient)
		l.undo = append(l.undo, func() { stock.BindGradient(n, nil) })
	}
	for _, v := range [...]G.Value{e.weight, e.gradient} {
		if d, ok := v.(*tensor.Dense); ok {
			l.undo = append(l.undo, engine.Borrow(d))
		}
	}
	return nil
}
