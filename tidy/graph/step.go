package graph

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
	"github.com/tensortidy/tensortidy/tracker"
)

// Step takes one step of s over the model, as s.Step would.
//
// One of Gorgonia's own solvers takes one pass over each weight, with the settings
// that it has at that moment, and allocates nothing but its state. That belongs to
// no scope, and stays where s.Step finds it. An error leaves every weight as it was,
// but for a fault of a GPU, after which the weights on it fail wherever they are used.
//
// Any other solver has its Step called, with its temporaries and the state that it
// replaces recycled. State is what s reaches, so one that keeps a tensor in a
// package variable must tidy.Keep it. If s reaches a function, a channel or a struct
// with a lock, nothing is recycled. For the length of the step the weights have tidy's
// engine, so no other goroutine may use them meanwhile, unless they went through
// tidy.Track. It steps the weights that are on a GPU through copies on the host.
func Step(s G.Solver, model []G.ValueGrad) (err error) {
	if s == nil {
		return errors.New("graph: Step of a nil solver")
	}
	scope := new(tracker.Scope)
	scope.Enter(nil)
	defer scope.Unwind(&err)
	return errors.Join(stepAny(scope, s, model), scope.Exit())
}

func stepAny(scope *tracker.Scope, s G.Solver, model []G.ValueGrad) error {
	entries, err := entriesOf(model)
	if err != nil {
		return err
	}
	if solver, ok := stock.SolverOf(s); ok {
		if scope.Watched() {
			defer scope.Op("solver step")()
		}
		if err := stepLowered(&solver, model, entries); !errors.Is(err, errors.ErrUnsupported) || solver.MustBeLowered() {
			return err
		}
	}
	return stepThroughCopies(scope, s, model, entries)
}

// entry is one weight of a model.
type entry struct {
	weight, gradient G.Value

	// A solver overwrites the gradient, which can be another entry's too. It must outlast
	// the step if it is a constant, or if it is also that of a variable which is not in the model.
	isShared, mustOutlast bool
}

func entriesOf(model []G.ValueGrad) ([]entry, error) {
	entries := make([]entry, len(model))
	var readers map[*G.Node][]int // of each gradient's node
	for i, vg := range model {
		if err := entries[i].read(vg); err != nil {
			return nil, entryError(model, i, err)
		}
		if n, ok := vg.(*G.Node); ok && stock.OwnGradient(n) == nil {
			if readers == nil {
				readers = map[*G.Node][]int{}
			}
			readers[n.Deriv()] = append(readers[n.Deriv()], i)
		}
	}
	for gradient, places := range readers {
		isShared, mustOutlast := false, stock.IsConstant(gradient) || gradient.IsVar()
		if len(gradient.DerivOf()) > 1 {
			listed := make(map[G.ValueGrad]bool, len(places))
			for _, i := range places {
				listed[model[i]] = true
			}
			isShared = len(listed) > 1
			mustOutlast = mustOutlast || slices.ContainsFunc(gradient.DerivOf(), func(n *G.Node) bool {
				return n.IsVar() && !listed[n] && stock.OwnGradient(n) == nil
			})
		}
		for _, i := range places {
			entries[i].isShared, entries[i].mustOutlast = isShared, mustOutlast
		}
	}
	return entries, nil
}

func (e *entry) read(vg G.ValueGrad) (err error) {
	n, isNode := vg.(*G.Node)
	if vg == nil || isNode && n == nil {
		return errors.New("it is nil")
	}
	e.weight = vg.Value()
	if err := bridge.Check(e.weight); err != nil {
		return err
	}
	if e.gradient, err = vg.Grad(); err != nil {
		return fmt.Errorf("it has no gradient: %w", err)
	}
	switch err := bridge.Check(e.gradient); {
	case err == nil:
		return nil
	case !errors.Is(err, bridge.ErrUnbound):
		return fmt.Errorf("its gradient: %w", err)
	case isNode && n.Deriv() != nil && lower.IsLate(n.Deriv()):
		return errors.New("gorgonia.Grad was called after NewMachine, so the machine does not compute its gradient: call Grad first")
	}
	return errors.New("it has no gradient yet: run the machine first")
}

func entryError(model []G.ValueGrad, i int, err error) error {
	if n, ok := model[i].(G.Namer); ok && n != (*G.Node)(nil) {
		return fmt.Errorf("graph: Step: %q: %w", n.Name(), err)
	}
	return fmt.Errorf("graph: Step: entry %d of the model: %w", i, err)
}
