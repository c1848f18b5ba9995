package stock

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// Method is one of Gorgonia's solvers.
type Method uint8

// The methods.
const (
	Vanilla Method = iota
	Momentum
	Adam
	AdamW
	RMSProp
	AdaGrad
	BarzilaiBorwein
)

// UpdateRule is the part of a solver's settings that decides the instructions of its update. The rest are only numbers.
type UpdateRule struct {
	Method              Method
	L1, L2, Batch, Clip bool // which of these adjustments of the gradient are on
	Scaled              bool // the gradient is first multiplied by Solver.Scale, which none of Gorgonia's solvers does by itself
}

// States returns how many tensors of state the solver has for each weight.
func (r UpdateRule) States() int {
	switch r.Method {
	case Vanilla:
		return 0
	case Adam, AdamW, BarzilaiBorwein:
		return 2
	}
	return 1
}

// Solver gives access to one of Gorgonia's solvers: a snapshot of its settings, and its state in place.
type Solver struct {
	UpdateRule
	Rate, Epsilon, Decay, Beta1, Beta2 float64
	L1Rate, L2Rate, BatchSize, Bound   float64
	Scale                              float64

	// Key identifies a solver for as long as it exists.
	Key *float64

	// These point into the solver.
	steps      *int          // Adam's
	stepsW     *float64      // AdamW's
	chosenRate *float64      // Barzilai-Borwein's
	cache      *[]*dual      // the state, by position in the model
	states     reflect.Value // AdamW's state, by node

	byWeight map[weightKey]*G.Node // an index of the keys of states, once one is needed
}

// weightKey finds a node by its tensor. The name tells apart nodes that hold the same tensor, and an empty name matches any of them.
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
		r.Method = Vanilla
	case *G.Momentum:
		r.Method = Momentum
	case *G.AdamSolver:
		r.Method = Adam
	case *G.AdamW:
		r.Method = AdamW
	case *G.RMSPropSolver:
		r.Method = RMSProp
	case *G.AdaGradSolver:
		r.Method = AdaGrad
	case *G.BarzilaiBorweinSolver:
		r.Method = BarzilaiBorwein
	default:
		return r, false
	}
	if reflect.ValueOf(s).IsNil() {
		return r, false
	}
	f := FieldsOf(s)
	r.read(f)
	return r, !f.Missing
}

func (s *Solver) read(f *Fields) {
	s.Key = Address[float64](f, "clip")
	s.Clip, s.Bound = f.Bool("useClip"), *s.Key
	if s.Method != BarzilaiBorwein {
		s.L2, s.L2Rate = f.Bool("useL2Reg"), f.Float("l2reg")
	}
	if s.Method != RMSProp && s.Method != AdaGrad && s.Method != BarzilaiBorwein {
		s.L1, s.L1Rate, s.BatchSize = f.Bool("useL1Reg"), f.Float("l1reg"), f.Float("batch")
		s.Batch, s.Clip = s.BatchSize > 1, s.Clip && s.Bound > 0
	}
	if s.Method != AdamW {
		s.Rate = f.Float("eta")
	}
	switch s.Method {
	case Vanilla:
	case Momentum:
		s.Decay, s.cache = f.Float("momentum"), f.duals("cache")
	case Adam:
		s.Epsilon, s.Beta1, s.Beta2 = f.Float("eps"), f.Float("beta1"), f.Float("beta2")
		s.steps, s.cache = Address[int](f, "iter"), f.duals("cache")
	case AdamW:
		s.Rate, s.Epsilon, s.Decay, s.Beta1, s.Beta2 = f.Float("η"), f.Float("ɛ"), f.Float("λ"), f.Float("β1"), f.Float("β2")
		s.stepsW, s.states = Address[float64](f, "iter"), f.writable("states", reflect.Map)
		f.Missing = f.Missing || s.states.IsNil() || s.states.Type().Key() != reflect.TypeFor[*G.Node]() ||
			!mirrors[adamWState](s.states.Type().Elem(), "expMA", "expMASq", "denom")
	case RMSProp:
		s.Epsilon, s.Decay, s.cache = f.Float("eps"), f.Float("decay"), f.duals("cache")
	case AdaGrad:
		s.Epsilon, s.cache = f.Float("eps"), f.duals("cache")
	case BarzilaiBorwein:
		s.chosenRate, s.cache = Address[float64](f, "eta"), f.duals("prevDV")
	}
}

// OwnStepIsBroken reports whether the solver's own Step does nothing of use, so that there is no falling back on it.
func (s *Solver) OwnStepIsBroken() bool { return s.Method == AdamW }

// NeedsSecant reports whether the step must first choose its rate from the last step's changes, as Barzilai-Borwein's do after the first.
func (s *Solver) NeedsSecant() bool { return s.Method == BarzilaiBorwein && *s.cache != nil }

// ChooseRate sets Barzilai-Borwein's rate to Δw·Δg over Δg·Δg, each summed over all the weights.
func (s *Solver) ChooseRate(numerator, denominator float64) {
	if denominator == 0 {
		return // no gradient has changed, so there is nothing to go by
	}
	s.Rate = numerator / denominator
	if s.Clip && math.Abs(s.Rate) > s.Bound {
		s.Rate = math.Copysign(s.Bound, s.Rate)
	}
	*s.chosenRate = s.Rate
}

// State returns the solver's tensors of state for entry i of a model, from where its own Step keeps them.
// It first replaces each with the result of renew, which is given nil for one that does not exist yet.
func (s *Solver) State(model []G.ValueGrad, i int, renew func(G.Value) (G.Value, error)) (state [2]G.Value, err error) {
	switch s.Method {
	case Vanilla:
		return state, nil
	case AdamW:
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
	return cmp.Or(s.byWeight[weightKey{n.Value(), Name(n)}], s.byWeight[weightKey{value: n.Value()}], n)
}

func (s *Solver) noteHolder(n *G.Node) {
	s.byWeight[weightKey{n.Value(), Name(n)}], s.byWeight[weightKey{value: n.Value()}] = n, n
}

// adoptAdamWState gives n a state. If a node of another graph holds the same weight, its state moves to n.
func (s *Solver) adoptAdamWState(n *G.Node) reflect.Value {
	entry := reflect.New(s.states.Type().Elem().Elem())
	if other := s.holderFor(n); other != n {
		entry = s.states.MapIndex(reflect.ValueOf(other))
		s.states.SetMapIndex(reflect.ValueOf(other), reflect.Value{})
		delete(s.byWeight, weightKey{other.Value(), Name(other)})
		s.noteHolder(n)
	}
	s.states.SetMapIndex(reflect.ValueOf(n), entry)
	return entry
}

// Advance adds to the count of steps, which includes the one that is being taken.
func (s *Solver) Advance(steps int) {
	switch s.Method {
	case Adam:
		*s.steps += steps
	case AdamW:
		*s.stepsW += float64(steps)
	}
}

var methodNames = [...]string{
	Vanilla: "Vanilla", Momentum: "Momentum", Adam: "Adam", AdamW: "AdamW", RMSProp: "RMSProp", AdaGrad: "AdaGrad", BarzilaiBorwein: "BarzilaiBorwein",
}

// Name returns what a checkpoint calls the solver.
func (s *Solver) Name() string { return methodNames[s.Method] }

// Progress returns the one number of state that a solver has besides its tensors: Adam's and
// AdamW's count of steps, or Barzilai-Borwein's rate. For the others it is zero.
func (s *Solver) Progress() float64 {
	switch s.Method {
	case Adam:
		return float64(*s.steps)
	case AdamW:
		return *s.stepsW
	case BarzilaiBorwein:
		return s.Rate
	}
	return 0
}

// WithOwnProgress returns a copy of s whose steps do not write to the solver. Its [Solver.Progress] is the given one, or if hasStepped is false a new solver's.
func (s Solver) WithOwnProgress(progress float64, hasStepped bool) Solver {
	if !hasStepped {
		progress = 0
	} else if s.Method == BarzilaiBorwein {
		s.Rate = progress
	}
	s.steps, s.stepsW, s.chosenRate = new(int(progress)), &progress, new(float64)
	s.cache, s.states = nil, reflect.Value{}
	return s
}

// CountsSteps reports whether [Solver.Progress] is a count of steps.
func (s *Solver) CountsSteps() bool { return s.Method == Adam || s.Method == AdamW }

// Restart sets [Solver.Progress], and drops the solver's state for a model.
func (s *Solver) Restart(model G.Nodes, progress float64) {
	switch s.Method {
	case Adam:
		*s.steps = int(progress)
	case AdamW:
		*s.stepsW = progress
		for _, n := range model {
			s.states.SetMapIndex(reflect.ValueOf(s.holderFor(n)), reflect.Value{})
		}
		s.byWeight = nil
	case BarzilaiBorwein:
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

// Existing returns the state for entry i as State does, but changes nothing. It gives nil for what does not exist yet.
func (s *Solver) Existing(model G.Nodes, i int) (state [2]G.Value) {
	switch {
	case s.Method == AdamW:
		if entry := s.states.MapIndex(reflect.ValueOf(s.holderFor(model[i]))); entry.IsValid() {
			st := (*adamWState)(entry.UnsafePointer())
			return [2]G.Value{st.mean, st.squares}
		}
	case s.cache != nil && i < len(*s.cache) && (*s.cache)[i] != nil:
		copy(state[:s.States()], []G.Value{(*s.cache)[i].value, (*s.cache)[i].d})
	}
	return state
}
