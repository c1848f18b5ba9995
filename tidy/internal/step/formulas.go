// Package step takes a solver's step.
package step

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// The values of an update's program, which are all external.
const (
	WeightValue ir.ID = iota
	GradientValue
	StateValue // and the next
	_
	CoefficientsValue
	SecantValue // two numbers
	UpdateValues
)

// The positions in Coefficients.
const (
	negatedRate = iota
	epsilon
	decay
	decayRest
	l1Rate
	l2Rate
	perBatch
	upperBound
	lowerBound
	beta1
	beta2
	beta1Rest
	beta2Rest
	unbias1
	unbias2
	coefficients
)

// Weight is where a weight, its gradient and its state lie, in one shape.
type Weight struct {
	Type     ir.Type
	Views    []ir.View // by value
	IsScalar bool      // stock's arithmetic for a G.Scalar has another order
	Zero     bool      // the update zeroes the gradient
}

// update is the expression of one weight's step.
type update struct {
	*build.Formula
	stock.Recipe
	Weight
}

func begin(r stock.Recipe, w Weight) (*update, *ir.Program) {
	p := &ir.Program{Values: make([]ir.Value, UpdateValues)}
	for i := range p.Values {
		p.Values[i] = ir.Value{Type: w.Type, External: true}
	}
	for _, v := range w.Views {
		p.Values[v.Value].Len = v.Span()
	}
	p.Values[CoefficientsValue].Len, p.Values[SecantValue].Len = coefficients, 2
	return &update{Formula: (&build.Builder{Program: p}).Formula(w.Type, w.Views[WeightValue].Shape), Recipe: r, Weight: w}, p
}

func (u *update) get(id ir.ID) ir.Ref { return u.Read(u.Views[id]) }

func (u *update) set(id ir.ID, to ir.Ref) ir.Ref { return u.Store(u.Views[id], to) }

func (u *update) coefficient(position int) ir.Ref {
	return u.Read(ir.View{Value: CoefficientsValue, Offset: position})
}

// Update returns the one instruction that steps a weight.
func Update(r stock.Recipe, weight Weight) *ir.Program {
	u, p := begin(r, weight)
	w, g := u.get(WeightValue), u.get(GradientValue)
	switch r.Method {
	case stock.Vanilla:
		w = u.descend(w, u.prepared(w, g))
	case stock.Momentum:
		push := u.Mul(u.prepared(w, g), u.coefficient(negatedRate))
		w = u.Add(w, u.set(StateValue, u.Add(u.Mul(u.get(StateValue), u.coefficient(decay)), push)))
	case stock.Adam:
		w = u.Add(w, u.adam(u.prepared(w, g)))
	case stock.AdamW:
		w = u.Add(u.Mul(w, u.coefficient(decay)), u.adam(u.prepared(w, g)))
	case stock.RMSProp:
		w = u.adaptive(w, g, u.average(u.get(StateValue), g))
	case stock.AdaGrad:
		w = u.adaptive(w, g, u.Add(u.get(StateValue), u.Mul(g, g)))
	case stock.BarzilaiBorwein:
		w = u.descend(u.set(StateValue, w), u.set(StateValue+1, g))
	}
	u.set(WeightValue, w)
	if u.Zero {
		u.set(GradientValue, u.Constant(0))
	}
	u.Emit()
	return p
}

func (u *update) plus(sum, x, y ir.Ref) ir.Ref { return u.Add(sum, u.Mul(x, y)) }

func (u *update) descend(w, g ir.Ref) ir.Ref { return u.plus(w, g, u.coefficient(negatedRate)) }

// prepared is the gradient with the penalties added, averaged over the batch and clipped.
func (u *update) prepared(w, g ir.Ref) ir.Ref {
	if u.L1 {
		g = u.Add(g, u.Mul(u.Apply(ir.Sign, w), u.coefficient(l1Rate)))
	}
	if u.L2 {
		g = u.plus(g, w, u.coefficient(l2Rate))
	}
	if u.Batch {
		g = u.Mul(g, u.coefficient(perBatch))
	}
	return u.clipped(g)
}

func (u *update) clipped(g ir.Ref) ir.Ref {
	if !u.Clip {
		return g
	}
	return u.Apply(ir.Min, u.Apply(ir.Max, g, u.coefficient(lowerBound)), u.coefficient(upperBound))
}

// weightedSquare returns g*g times a coefficient.
func (u *update) weightedSquare(g ir.Ref, position int) ir.Ref {
	if u.IsScalar {
		return u.Mul(u.coefficient(position), g, g)
	}
	return u.Mul(g, g, u.coefficient(position))
}

// adam moves the two averages, and returns what to add to the weight.
func (u *update) adam(g ir.Ref) ir.Ref {
	mean := u.set(StateValue, u.Apply(ir.MulAdd, u.get(StateValue), u.coefficient(beta1), u.Mul(g, u.coefficient(beta1Rest))))
	squares := u.set(StateValue+1, u.Apply(ir.MulAdd, u.get(StateValue+1), u.coefficient(beta2), u.weightedSquare(g, beta2Rest)))
	spread := u.Add(u.Apply(ir.Sqrt, u.Mul(squares, u.coefficient(unbias2))), u.coefficient(epsilon))
	return u.Div(u.Mul(mean, u.coefficient(unbias1), u.coefficient(negatedRate)), spread)
}

// average is RMSProp's next mean of squares.
func (u *update) average(squares, g ir.Ref) ir.Ref {
	return u.plus(u.weightedSquare(g, decayRest), squares, u.coefficient(decay))
}

// adaptive is the step of RMSProp and AdaGrad. Their L2 penalty shrinks the weight directly.
func (u *update) adaptive(w, g, squares ir.Ref) ir.Ref {
	squares = u.Add(u.set(StateValue, squares), u.coefficient(epsilon))
	step := u.Mul(u.clipped(g), u.coefficient(negatedRate))
	if u.IsScalar {
		step = u.Div(step, u.Apply(ir.Sqrt, squares))
	} else {
		step = u.Mul(u.InverseSqrt(squares), step)
	}
	if u.L2 {
		step = u.Sub(step, u.Mul(w, u.coefficient(l2Rate)))
	}
	return u.Add(w, step)
}

// Secant returns the instructions that give Barzilai-Borwein Δw·Δg and Δg·Δg, and none
// for another solver. They leave the differences in the state, which Update then overwrites.
func Secant(r stock.Recipe, weight Weight) *ir.Program {
	u, p := begin(r, weight)
	if r.Method != stock.BarzilaiBorwein {
		return p
	}
	u.set(StateValue, u.Sub(u.get(WeightValue), u.get(StateValue)))
	u.set(StateValue+1, u.Sub(u.get(GradientValue), u.get(StateValue+1)))
	u.Emit()
	for i, x := range u.Views[StateValue:] {
		p.Instrs = append(p.Instrs, dotProduct(p, ir.View{Value: SecantValue, Offset: i}, x, u.Views[StateValue+1]))
	}
	return p
}

func dotProduct(p *ir.Program, to, x, y ir.View) ir.Instr {
	if x.Dense() && y.Dense() {
		x, _ = x.Reshape([]int{1, 1, x.Size()})
		y, _ = y.Reshape([]int{1, y.Size(), 1})
		return p.NewInstr(ir.Product{Routine: ir.Inner}, []ir.View{to.Broadcast([]int{1, 1, 1})}, x, y)
	}
	var e ir.Expr
	e.Results = []ir.Ref{e.Apply(ir.Mul, e.Input(0), e.Input(1))}
	return p.NewInstr(ir.Reduce{Expr: e, Fold: ir.SumFromZero}, []ir.View{to.Broadcast(slices.Repeat([]int{1}, len(x.Shape)))}, x, y)
}

// Coefficients are the numbers that an update reads, so that its instructions
// need not change with them.
type Coefficients[T kernel.Float] [coefficients]T

// CoefficientsOf rounds the settings as stock does.
func CoefficientsOf[T kernel.Float](s *stock.Solver) (c Coefficients[T]) {
	c[negatedRate], c[epsilon], c[decay], c[decayRest] = T(-s.Rate), T(s.Epsilon), T(s.Decay), T(1-s.Decay)
	c[l1Rate], c[l2Rate], c[perBatch], c[upperBound], c[lowerBound] = T(s.L1Rate), T(s.L2Rate), 1/T(s.BatchSize), T(s.Bound), T(-s.Bound)
	c[beta1], c[beta2], c[beta1Rest], c[beta2Rest] = T(s.Beta1), T(s.Beta2), 1-T(s.Beta1), 1-T(s.Beta2)
	var steps float64
	switch s.Method {
	case stock.Adam:
		steps = s.Progress()
	case stock.AdamW:
		steps = s.Progress()
		c[decay], c[beta1Rest], c[beta2Rest] = T(1-s.Rate*s.Decay), T(1-s.Beta1), T(1-s.Beta2)
	default:
		return c
	}
	c[unbias1], c[unbias2] = 1/T(1-math.Pow(s.Beta1, steps)), 1/T(1-math.Pow(s.Beta2, steps))
	return c
}
