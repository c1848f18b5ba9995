package lower

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

type method uint8

const (
	vanilla method = iota
	momentum
	adam
	adamW
	rmsProp
	adaGrad
	barzilaiBorwein
)

// Recipe is all of a solver that the instructions of its update depend on.
type Recipe struct {
	method              method
	l1, l2, batch, clip bool
}

// Solver is one of Gorgonia's, with its settings as they are now.
type Solver struct {
	Recipe
	rate, epsilon, decay, beta1, beta2 float64
	l1Rate, l2Rate, batchSize, bound   float64

	// Key identifies a solver for as long as it exists.
	Key *float64

	steps      *int     // Adam's
	stepsW     *float64 // AdamW's
	chosenRate *float64 // Barzilai-Borwein's
	cache      *[]*dual
	states     reflect.Value // AdamW's, by node
	byWeight   map[weightKey]*G.Node
}

// weightKey has a node's name, which tells apart those that hold one tensor, or none for any of them.
type weightKey struct {
	value G.Value
	name  string
}

// adamWState mirrors Gorgonia's adamwState.
type adamWState struct{ mean, squares, scratch tensor.Tensor }

// SolverOf reads s. It reports false if s is not Gorgonia's own, or cannot be read.
func SolverOf(s G.Solver) (r Solver, ok bool) {
	switch s.(type) {
	case *G.VanillaSolver:
		r.method = vanilla
	case *G.Momentum:
		r.method = momentum
	case *G.AdamSolver:
		r.method = adam
	case *G.AdamW:
		r.method = adamW
	case *G.RMSPropSolver:
		r.method = rmsProp
	case *G.AdaGradSolver:
		r.method = adaGrad
	case *G.BarzilaiBorweinSolver:
		r.method = barzilaiBorwein
	default:
		return r, false
	}
	if reflect.ValueOf(s).IsNil() {
		return r, false
	}
	f := fieldsOf(s)
	r.read(f)
	return r, !f.missing
}

func (s *Solver) read(f *fields) {
	s.Key = address[float64](f, "clip")
	s.clip, s.bound = f.bool("useClip"), *s.Key
	if s.method != barzilaiBorwein {
		s.l2, s.l2Rate = f.bool("useL2Reg"), f.float("l2reg")
	}
	if s.method <= adamW {
		s.l1, s.l1Rate, s.batchSize = f.bool("useL1Reg"), f.float("l1reg"), f.float("batch")
		s.batch, s.clip = s.batchSize > 1, s.clip && s.bound > 0
	}
	if s.method != adamW {
		s.rate = f.float("eta")
	}
	switch s.method {
	case vanilla:
	case momentum:
		s.decay, s.cache = f.float("momentum"), f.duals("cache")
	case adam:
		s.epsilon, s.beta1, s.beta2 = f.float("eps"), f.float("beta1"), f.float("beta2")
		s.steps, s.cache = address[int](f, "iter"), f.duals("cache")
	case adamW:
		s.rate, s.epsilon, s.decay, s.beta1, s.beta2 = f.float("η"), f.float("ɛ"), f.float("λ"), f.float("β1"), f.float("β2")
		s.stepsW, s.states = address[float64](f, "iter"), f.writable("states", reflect.Map)
		f.missing = f.missing || s.states.IsNil() || s.states.Type().Key() != reflect.TypeFor[*G.Node]() ||
			!mirrors[adamWState](s.states.Type().Elem(), "expMA", "expMASq", "denom")
	case rmsProp:
		s.epsilon, s.decay, s.cache = f.float("eps"), f.float("decay"), f.duals("cache")
	case adaGrad:
		s.epsilon, s.cache = f.float("eps"), f.duals("cache")
	case barzilaiBorwein:
		s.chosenRate, s.cache = address[float64](f, "eta"), f.duals("prevDV")
	}
}

// MustBeLowered reports whether the solver's own Step does nothing of use.
func (s *Solver) MustBeLowered() bool { return s.method == adamW }

// NeedsSecant reports whether the step begins with a [Recipe.Secant] of each weight.
func (s *Solver) NeedsSecant() bool { return s.method == barzilaiBorwein && *s.cache != nil }

// SetSecant chooses the rate from the sums over all weights of what [Recipe.Secant] gives.
func (s *Solver) SetSecant(moved, curved float64) {
	if curved == 0 {
		return // no gradient has changed, so there is nothing to go by
	}
	s.rate = moved / curved
	if s.clip && math.Abs(s.rate) > s.bound {
		s.rate = math.Copysign(s.bound, s.rate)
	}
	*s.chosenRate = s.rate
}

// State returns the solver's state for entry i of a model, from where its own
// Step keeps that. It first replaces each with what renew makes of it, which is
// given nil for one that does not exist yet.
func (s *Solver) State(model []G.ValueGrad, i int, renew func(G.Value) (G.Value, error)) (state [2]G.Value, err error) {
	switch s.method {
	case vanilla:
		return state, nil
	case adamW:
		return s.adamWState(model[i], renew)
	}
	if *s.cache == nil {
		*s.cache = make([]*dual, len(model))
	}
	if len(*s.cache) < len(model) {
		return state, fmt.Errorf("the solver has been stepping a model of %d weights, and this one has %d: give each model a solver", len(*s.cache), len(model))
	}
	kept := (*s.cache)[i]
	if kept == nil {
		kept = new(dual)
	}
	slots := [...]*G.Value{&kept.value, &kept.d}
	for j, slot := range slots[:s.States()] {
		if state[j], err = renew(*slot); err != nil {
			return state, err
		}
		*slot = state[j]
	}
	(*s.cache)[i] = kept
	return state, nil
}

func (s *Solver) adamWState(vg G.ValueGrad, renew func(G.Value) (G.Value, error)) (state [2]G.Value, err error) {
	n, ok := vg.(*G.Node)
	if !ok {
		return state, errors.New("AdamW keeps its state by node, and this is no *gorgonia.Node")
	}
	entry := s.states.MapIndex(reflect.ValueOf(n))
	if !entry.IsValid() {
		entry = s.adoptAdamWState(n)
	}
	st := (*adamWState)(entry.UnsafePointer())
	for j, slot := range [...]*tensor.Tensor{&st.mean, &st.squares} {
		v, err := renew(*slot)
		if err != nil {
			return state, err
		}
		if *slot, ok = v.(tensor.Tensor); !ok {
			*slot = tensor.New(tensor.FromScalar(v.Data()))
		}
		state[j] = *slot
	}
	return state, nil
}

// holderFor returns the node under which AdamW has the state for n's weight, which may be of another graph, or else n.
func (s *Solver) holderFor(n *G.Node) *G.Node {
	if s.states.MapIndex(reflect.ValueOf(n)).IsValid() {
		return n
	}
	if s.byWeight == nil {
		s.byWeight = map[weightKey]*G.Node{}
		for _, key := range s.states.MapKeys() {
			if other := key.Interface().(*G.Node); reflect.ValueOf(other.Value()).Kind() == reflect.Pointer {
				s.noteHolder(other)
			}
		}
	}
	return cmp.Or(s.byWeight[weightKey{n.Value(), NameOf(n)}], s.byWeight[weightKey{value: n.Value()}], n)
}

func (s *Solver) noteHolder(n *G.Node) {
	s.byWeight[weightKey{n.Value(), NameOf(n)}], s.byWeight[weightKey{value: n.Value()}] = n, n
}

// adoptAdamWState gives n a state. If a node of another graph holds the same weight, its state moves to n.
func (s *Solver) adoptAdamWState(n *G.Node) reflect.Value {
	entry := reflect.New(s.states.Type().Elem().Elem())
	if other := s.holderFor(n); other != n {
		entry = s.states.MapIndex(reflect.ValueOf(other))
		s.states.SetMapIndex(reflect.ValueOf(other), reflect.Value{})
		delete(s.byWeight, weightKey{other.Value(), NameOf(other)})
		s.noteHolder(n)
	}
	s.states.SetMapIndex(reflect.ValueOf(n), entry)
	return entry
}

// Advance adds to the count of steps, which includes the one that is being taken.
func (s *Solver) Advance(steps int) {
	switch s.method {
	case adam:
		*s.steps += steps
	case adamW:
		*s.stepsW += float64(steps)
	}
}

// Coefficients are the numbers that an update reads, so that its instructions
// need not change with them.
type Coefficients[T kernel.Float] [coefficients]T

// CoefficientsOf rounds the settings as stock does.
func CoefficientsOf[T kernel.Float](s *Solver) (c Coefficients[T]) {
	c[negatedRate], c[epsilon], c[decay], c[decayRest] = T(-s.rate), T(s.epsilon), T(s.decay), T(1-s.decay)
	c[l1Rate], c[l2Rate], c[perBatch], c[upperBound], c[lowerBound] = T(s.l1Rate), T(s.l2Rate), 1/T(s.batchSize), T(s.bound), T(-s.bound)
	c[beta1], c[beta2], c[beta1Rest], c[beta2Rest] = T(s.beta1), T(s.beta2), 1-T(s.beta1), 1-T(s.beta2)
	var steps float64
	switch s.method {
	case adam:
		steps = float64(*s.steps)
	case adamW:
		steps = *s.stepsW
		c[decay], c[beta1Rest], c[beta2Rest] = T(1-s.rate*s.decay), T(1-s.beta1), T(1-s.beta2)
	default:
		return c
	}
	c[unbias1], c[unbias2] = 1/T(1-math.Pow(s.beta1, steps)), 1/T(1-math.Pow(s.beta2, steps))
	return c
}

var methodNames = [...]string{"Vanilla", "Momentum", "Adam", "AdamW", "RMSProp", "AdaGrad", "BarzilaiBorwein"}

// Name is what a saved file calls the solver.
func (s *Solver) Name() string { return methodNames[s.method] }

// Progress is the one number of state that a solver has besides its tensors: Adam's and
// AdamW's count of steps, or Barzilai-Borwein's rate. For the others it is zero.
func (s *Solver) Progress() float64 {
	switch s.method {
	case adam:
		return float64(*s.steps)
	case adamW:
		return *s.stepsW
	case barzilaiBorwein:
		return s.rate
	}
	return 0
}

// CountsSteps reports whether that number is a count.
func (s *Solver) CountsSteps() bool { return s.method == adam || s.method == adamW }

// Restart sets that number, and drops the solver's state for a model.
func (s *Solver) Restart(model G.Nodes, progress float64) {
	switch s.method {
	case adam:
		*s.steps = int(progress)
	case adamW:
		*s.stepsW = progress
		for _, n := range model {
			s.states.SetMapIndex(reflect.ValueOf(s.holderFor(n)), reflect.Value{})
		}
		s.byWeight = nil
	case barzilaiBorwein:
		*s.chosenRate = progress
	}
	if s.cache != nil {
		*s.cache = nil
	}
}

// Stepped returns the length of the model that the solver has state for, if it keeps that by position.
func (s *Solver) Stepped() (n int) {
	if s.cache == nil {
		return 0
	}
	for i, state := range *s.cache {
		if state != nil {
			n = i + 1
		}
	}
	return n
}

// Existing is State for a reader. It changes nothing, and gives nil for what does not exist yet.
func (s *Solver) Existing(model G.Nodes, i int) (state [2]G.Value) {
	switch {
	case s.method == adamW:
		if entry := s.states.MapIndex(reflect.ValueOf(s.holderFor(model[i]))); entry.IsValid() {
			st := (*adamWState)(entry.UnsafePointer())
			return [2]G.Value{st.mean, st.squares}
		}
	case s.cache != nil && i < len(*s.cache) && (*s.cache)[i] != nil:
		copy(state[:s.States()], []G.Value{(*s.cache)[i].value, (*s.cache)[i].d})
	}
	return state
}
