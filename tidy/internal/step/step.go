// Package step takes a solver's step.
//
// Gorgonia's own solvers are not called. Their settings are read, and their updates run as one compiled
// program for each device that holds weights. Any other solver has its Step called, on tracked host tensors.
package step

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/siblings"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
	"github.com/tensortidy/tensortidy/tracker"
)

// Take takes one step of s over the model, as graph.Step documents. scope is the calling goroutine's
// innermost one, which the caller has entered for this step alone.
func Take(scope *tracker.Scope, s G.Solver, model []G.ValueGrad) error {
	entries, err := entriesOf(model)
	if err != nil {
		return err
	}
	if solver, ok := stock.SolverOf(s); ok {
		if scope.Watched() {
			defer scope.Op("solver step")()
		}
		if err := stepCompiled(&solver, model, entries); !errors.Is(err, errors.ErrUnsupported) || solver.OwnStepIsBroken() {
			return err
		}
	}
	return stepOnHostCopies(scope, s, model, entries)
}

// entry is one weight of a model.
type entry struct {
	weight, gradient G.Value

	// A solver overwrites or zeroes a gradient, which is not always safe.
	isShared         bool // it is another entry's gradient too, so it must last until every entry is stepped
	mustKeepGradient bool // it is a constant or a variable, or also the gradient of a variable outside the model
}

// entriesOf checks a model, and finds which of its gradients are shared.
func entriesOf(model []G.ValueGrad) ([]entry, error) {
	entries := make([]entry, len(model))
	var readers map[*G.Node][]int // the entries that take their gradient from each node of gorgonia.Grad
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
	for gradient, positions := range readers {
		isShared, mustKeepGradient := false, stock.IsConstant(gradient) || gradient.IsVar()
		if len(gradient.DerivOf()) > 1 {
			listed := make(map[G.ValueGrad]bool, len(positions))
			for _, i := range positions {
				listed[model[i]] = true
			}
			isShared = len(listed) > 1
			mustKeepGradient = mustKeepGradient || slices.ContainsFunc(gradient.DerivOf(), func(n *G.Node) bool {
				return n.IsVar() && !listed[n] && stock.OwnGradient(n) == nil
			})
		}
		for _, i := range positions {
			entries[i].isShared, entries[i].mustKeepGradient = isShared, mustKeepGradient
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
	if err := bridge.CheckCurrent(e.weight); err != nil {
		return err
	}
	if e.gradient, err = vg.Grad(); err != nil {
		return fmt.Errorf("it has no gradient: %w", err)
	}
	switch err := bridge.CheckCurrent(e.gradient); {
	case err == nil:
		return nil
	case !errors.Is(err, bridge.ErrUnbound):
		return fmt.Errorf("its gradient: %w", err)
	case isNode && n.Deriv() != nil && siblings.IsNewerThanEveryMachine(n.Deriv()):
		return errors.New("gorgonia.Grad was called after NewMachine, so the machine does not compute its gradient: call Grad first")
	}
	return errors.New("it has no gradient yet: run the machine first")
}

// entryError adds to an error the name of the weight that it is about.
func entryError(model []G.ValueGrad, i int, err error) error {
	if n, ok := model[i].(G.Namer); ok && n != (*G.Node)(nil) {
		return fmt.Errorf("graph: Step: %q: %w", n.Name(), err)
	}
	return fmt.Errorf("graph: Step: entry %d of the model: %w", i, err)
}
