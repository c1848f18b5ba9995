package graph

import (
	"errors"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/step"
	"github.com/tensortidy/tensortidy/tracker"
)

// Step takes one step of s over the model, as s.Step would.
//
// One of Gorgonia's own solvers makes one pass over each weight, with the settings
// that it has at that moment, and allocates nothing but its state. The state belongs to
// no scope, and stays where s.Step finds it. An error leaves every weight as it was. The
// exception is a fault of a GPU, after which every use of the weights on that GPU fails.
//
// Any other solver has its Step called. Its temporaries, and the state that it replaces,
// are recycled. Its state is whatever can be reached from s, so a solver that keeps a tensor in a
// package variable must tidy.Keep it. If s reaches a function, a channel or a struct
// with a lock, nothing is recycled. During the step the weights have tidy's engine,
// so no other goroutine may use them meanwhile, unless they went through tidy.Track.
// Weights that are on a GPU are stepped through copies on the host.
func Step(s G.Solver, model []G.ValueGrad) (err error) {
	if s == nil {
		return errors.New("graph: Step of a nil solver")
	}
	scope := new(tracker.Scope)
	scope.Enter(nil)
	defer scope.Unwind(&err)
	return errors.Join(step.Take(scope, s, model), scope.Exit())
}
