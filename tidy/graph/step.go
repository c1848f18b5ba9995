package graph

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// Step calls s.Step(model). The solver's temporaries, and the state that it
// replaces, are recycled. The state that it keeps belongs to no scope.
//
// For the length of the step it gives the weights tidy's engine, so no other
// goroutine may use them meanwhile, unless they went through tidy.Track.
//
// State is what s reaches, so a solver that keeps a tensor in a package variable
// must tidy.Keep it. If s reaches a function or channel, nothing is recycled. As
// with any failed step, one that runs out of memory may have updated some weights.
func Step(s G.Solver, model []G.ValueGrad) (err error) {
	if s == nil {
		return errors.New("graph: Step of a nil solver")
	}
	scope := new(tracker.Scope)
	scope.Enter(nil)
	defer scope.Unwind(&err)
	return errors.Join(step(scope, s, model), scope.Exit())
}

func step(scope *tracker.Scope, s G.Solver, model []G.ValueGrad) error {
	loan := loan{gradients: make(map[G.Value]G.ValueGrad, len(model))}
	defer loan.end()
	for i, vg := range model {
		if err := loan.add(vg); err != nil {
			if n, ok := vg.(G.Namer); ok && n != (*G.Node)(nil) {
				return fmt.Errorf("graph: Step: %q: %w", n.Name(), err)
			}
			return fmt.Errorf("graph: Step: entry %d of the model: %w", i, err)
		}
	}
	before, _ := stateOf(s)
	defer func() {
		loan.end() // first, or the gradients lent would be kept
		keepState(scope, s, model, before)
	}()
	return s.Step(model)
}

func stateOf(s G.Solver) (buffers []tracker.Buffer, complete bool) {
	if _, ok := s.(*G.AdamW); ok {
		return nil, true // its state is untracked, and keyed by nodes that reach the whole graph
	}
	return tracker.Reach(s)
}

// keepState takes what the solver and the model still hold out of the scope, and
// disposes the state that the solver held before and has dropped.
func keepState(scope *tracker.Scope, s G.Solver, model []G.ValueGrad, before []tracker.Buffer) {
	after, complete := stateOf(s)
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
		if ok || !complete {
			b.Keep()
		}
	}
	for _, b := range before {
		if _, ok := held[b]; !ok && complete && b.IsState() {
			b.Dispose()
		}
	}
}

// loan is the model as the solver sees it for one step: tracked, and with a
// gradient of its own for each entry.
type loan struct {
	gradients map[G.Value]G.ValueGrad
	undo      []func()
}

func (l *loan) end() {
	for _, undo := range slices.Backward(l.undo) {
		undo()
	}
	l.undo = nil
}

func (l *loan) add(vg G.ValueGrad) error {
	n, isNode := vg.(*G.Node)
	if vg == nil || isNode && n == nil {
		return errors.New("it is nil")
	}
	if err := usable(vg.Value()); err != nil {
		return err
	}
	gradient, err := vg.Grad()
	if err != nil {
		return fmt.Errorf("it has no gradient: %w", err)
	}
	if err := usable(gradient); errors.Is(err, errUnbound) {
		return errors.New("it has no gradient yet: run the machine first")
	} else if err != nil {
		return fmt.Errorf("its gradient: %w", err)
	}
	// Solvers overwrite the gradient, which can be another variable's too, or a constant.
	if isNode && !isDual(n) {
		if first, shared := l.gradients[gradient]; shared && first != vg || kindOf(n.Deriv()).isGiven() {
			if gradient, err = l.lendGradient(n, gradient); err != nil {
				return err
			}
		}
		l.gradients[gradient] = vg
	}
	for _, v := range [...]G.Value{vg.Value(), gradient} {
		if d, ok := v.(*tensor.Dense); ok {
			l.undo = append(l.undo, engine.Borrow(d))
		}
	}
	return nil
}

func (l *loan) lendGradient(n *G.Node, shared G.Value) (G.Value, error) {
	own, err := clone(shared, engine.Tracked)
	if err != nil {
		return nil, err
	}
	G.WithGrad(n.Value())(n) // it would refuse a gradient of another rank
	l.undo = append(l.undo, func() { *boundTo(n) = n.Value() })
	return own, (*boundTo(n)).(dual).SetDeriv(own)
}
