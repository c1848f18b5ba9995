package graph

import (
	"errors"
	"fmt"
	"sync/atomic"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/weakmap"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/step"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// updater holds a solver's kernels from one step to the next. It holds no tensor between steps.
type updater struct {
	updates []update // by entry; those of weights on a GPU are empty
	gpus    []*gpuUpdate

	coefficients32 step.Coefficients[float32]
	coefficients64 step.Coefficients[float64]
	secant32       [2]float32
	secant64       [2]float64
}

// A step takes its solver's updater out, so that two steps at once do not share one.
var updaters weakmap.Map[float64, atomic.Pointer[updater]]

// update steps one weight, for as long as what it was made for holds.
type update struct {
	recipe  stock.Recipe
	zero    bool
	layouts []bridge.Layout // of the weight, its gradient and its state
	step    []backend.Kernel
	secant  []backend.Kernel

	memory [step.UpdateValues]backend.Memory
}

// stepLowered steps one of Gorgonia's solvers. Before it has changed anything, it
// may find that it cannot, and return errors.ErrUnsupported.
func stepLowered(s *stock.Solver, model []G.ValueGrad, entries []entry) error {
	for i, e := range entries {
		if !bridge.IsFloats(e.weight) || !bridge.IsFloats(e.gradient) {
			return entryError(model, i, fmt.Errorf("%w: it or its gradient is no dense tensor of floats", errors.ErrUnsupported))
		}
	}
	kept := updaters.Get(s.Key)
	u := kept.Swap(nil)
	if u == nil {
		u = new(updater)
	}
	if len(u.updates) != len(entries) {
		u.updates = make([]update, len(entries))
	}
	defer func() {
		for i := range u.updates {
			clear(u.updates[i].memory[:])
		}
		for _, g := range u.gpus {
			g.release()
		}
		kept.Store(u)
	}()

	needsSecant := s.NeedsSecant()
	for i, e := range entries {
		gpu := offload.Where(e.weight)
		state, err := s.State(model, i, func(old G.Value) (G.Value, error) { return stateFor(e.weight, old) })
		if err == nil && offload.Where(e.gradient) != gpu {
			entries[i].isShared = true // so that the gradient itself is zeroed
			e.gradient, err = bridge.OnDevice("gradients", e.gradient, gpu)
			defer bridge.Discard(e.gradient)
		}
		if err == nil && gpu != nil {
			u.updates[i], err = update{}, u.on(gpu).add(s.Recipe, e, state)
		} else if err == nil {
			err = u.bind(&u.updates[i], s.Recipe, e, state)
		}
		if err != nil {
			return entryError(model, i, err)
		}
	}
	if err := u.begin(s, needsSecant); err != nil {
		return fmt.Errorf("graph: Step: %w", err)
	}
	for i := range u.updates {
		if err := u.updates[i].run(u.updates[i].step); err != nil {
			return entryError(model, i, err)
		}
	}
	for i, e := range entries {
		if e.isShared && !e.mustOutlast {
			if err := bridge.Zero(e.gradient); err != nil {
				return entryError(model, i, err)
			}
		}
	}
	return nil
}

// stateFor returns a solver's state for a weight, on the weight's side. With none yet, that is zeros.
func stateFor(weight, old G.Value) (G.Value, error) {
	const purpose = "solver state"
	if old == nil {
		return bridge.ZerosLike(purpose, weight, offload.Where(weight))
	}
	if err := bridge.Usable(old); err != nil {
		return nil, fmt.Errorf("the solver's state for it: %w", err)
	}
	state, err := bridge.OnDevice(purpose, old, offload.Where(weight))
	if err == nil && state != old {
		bridge.Discard(old)
	}
	return state, err
}

func (u *updater) chooseRate(s *stock.Solver) error {
	var moved, curved float64
	for _, g := range u.gpus {
		if err := g.addSecants(&moved, &curved); err != nil {
			return err
		}
	}
	for i := range u.updates {
		u.secant32, u.secant64 = [2]float32{}, [2]float64{}
		if err := u.updates[i].run(u.updates[i].secant); err != nil {
			return err
		}
		moved += float64(u.secant32[0]) + u.secant64[0]
		curved += float64(u.secant32[1]) + u.secant64[1]
	}
	s.SetSecant(moved, curved)
	return nil
}

// bind points an update at an entry, and makes it anew if it does not fit.
func (u *updater) bind(to *update, recipe stock.Recipe, e entry, state [2]G.Value) error {
	all := [...]G.Value{e.weight, e.gradient, state[0], state[1]}
	values, zero := all[:2+recipe.States()], !e.isShared && !e.mustOutlast
	fits := to.step != nil && to.recipe == recipe && to.zero == zero
	for i, v := range values {
		fits = fits && to.layouts[i].Fits(v)
	}
	if !fits {
		*to = update{recipe: recipe, zero: zero}
		if err := to.prepare(values); err != nil {
			return err
		}
	}
	for i, v := range values {
		to.memory[i].Bytes = bridge.Bytes(v)
	}
	coefficients, secant := &to.memory[step.CoefficientsValue], &to.memory[step.SecantValue]
	if e.weight.Dtype() == tensor.Float32 {
		coefficients.Bytes, secant.Bytes = kernel.Bytes(u.coefficients32[:]), kernel.Bytes(u.secant32[:])
	} else {
		coefficients.Bytes, secant.Bytes = kernel.Bytes(u.coefficients64[:]), kernel.Bytes(u.secant64[:])
	}
	return nil
}

func (u *update) prepare(values []G.Value) (err error) {
	first := bridge.LayoutOf(values[0])
	w := step.Weight{Type: bridge.TypeOf(first.Dtype), IsScalar: first.Kind == bridge.Scalar, Zero: u.zero}
	for i, v := range values {
		l := bridge.LayoutOf(v)
		if err := matches(values, i); err != nil {
			return err
		}
		view, _ := l.View.Reshape(first.Shape)
		view.Value = ir.ID(i)
		u.layouts, w.Views = append(u.layouts, l), append(w.Views, view)
	}
	if u.secant, err = prepareAll(step.Secant(u.recipe, w)); err != nil {
		return err
	}
	u.step, err = prepareAll(step.Update(u.recipe, w))
	return err
}

// matches checks one of a weight, its gradient and its state against the weight.
func matches(values []G.Value, i int) error {
	w, v := values[0], values[i]
	if bridge.IsFloats(v) && v.Dtype() == w.Dtype() && ir.Congruent(v.Shape(), w.Shape()) {
		return nil
	}
	what := "its gradient"
	if i >= int(step.StateValue) {
		what = "the solver's state for its place in the model"
	}
	return fmt.Errorf("it is a %v of shape %v, and %s is a %v of shape %v", w.Dtype(), w.Shape(), what, v.Dtype(), v.Shape())
}

// prepareAll prepares a program whose values are all external.
func prepareAll(p *ir.Program) (kernels []backend.Kernel, err error) {
	for i := range p.Instrs {
		k, err := onHost.Prepare(p.Values, &p.Instrs[i])
		if err != nil {
			return nil, err
		}
		kernels = append(kernels, k)
	}
	return kernels, nil
}

func (u *update) run(kernels []backend.Kernel) error {
	for _, k := range kernels {
		if err := k.Run(u.memory[:]); err != nil {
			return err
		}
	}
	return nil
}
