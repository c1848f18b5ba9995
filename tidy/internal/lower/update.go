package lower

import (
	"github.com/tensortidy/tensortidy/internal/compile/ir"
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

// States returns how many tensors of state the solver has for each weight.
func (r Recipe) States() int {
	switch r.method {
	case vanilla:
		return 0
	case adam, adamW, barzilaiBorwein:
		return 2
	}
	return 1
}

// Weight is where a weight, its gradient and its state lie, in one shape.
type Weight struct {
	Type     ir.Type
	Views    []ir.View // by value
	IsScalar bool      // stock's arithmetic for a G.Scalar has another order
	Zero     bool      // the update zeroes the gradient
}

// update is the expression of one weight's step.
type update struct {
	*formula
	Recipe
	Weight
	outputs []ir.View
}

func (r Recipe) begin(w Weight) (*update, *ir.Program) {
	p := &ir.Program{Values: make([]ir.Value, UpdateValues)}
	for i := range p.Values {
		p.Values[i] = ir.Value{Type: w.Type, External: true}
	}
	for _, v := range w.Views {
		p.Values[v.Value].Len = v.Span()
	}
	p.Values[CoefficientsValue].Len, p.Values[SecantValue].Len = coefficients, 2
	return &update{formula: &formula{shape: w.Views[WeightValue].Shape}, Recipe: r, Weight: w}, p
}

func (u *update) get(id ir.ID) ir.Ref { return u.of(value{View: u.Views[id]}) }

func (u *update) set(id ir.ID, to ir.Ref) ir.Ref {
	u.outputs, u.Results = append(u.outputs, u.Views[id]), append(u.Results, to)
	return to
}

func (u *update) coefficient(position int) ir.Ref {
	return u.of(value{View: ir.View{Value: CoefficientsValue, Offset: position}})
}

func (u *update) instr() ir.Instr {
	return ir.Instr{Op: ir.Map{Expr: u.Expr}, In: u.inputs, Out: u.outputs}
}

// Update returns the one instruction that steps a weight.
func (r Recipe) Update(weight Weight) *ir.Program {
	u, p := r.begin(weight)
	w, g := u.get(WeightValue), u.get(GradientValue)
	switch r.method {
	case vanilla:
		w = u.descend(w, u.prepared(w, g))
	case momentum:
		push := u.mul(u.prepared(w, g), u.coefficient(negatedRate))
		w = u.add(w, u.set(StateValue, u.add(u.mul(u.get(StateValue), u.coefficient(decay)), push)))
	case adam:
		w = u.add(w, u.adam(u.prepared(w, g)))
	case adamW:
		w = u.add(u.mul(w, u.coefficient(decay)), u.adam(u.prepared(w, g)))
	case rmsProp:
		w = u.adaptive(w, g, u.average(u.get(StateValue), g))
	case adaGrad:
		w = u.adaptive(w, g, u.add(u.get(StateValue), u.mul(g, g)))
	case barzilaiBorwein:
		w = u.descend(u.set(StateValue, w), u.set(StateValue+1, g))
	}
	u.set(WeightValue, w)
	if u.Zero {
		u.set(GradientValue, u.Constant(0))
	}
	p.Instrs = []ir.Instr{u.instr()}
	return p
}

func (u *update) plus(sum, x, y ir.Ref) ir.Ref { return u.add(sum, u.mul(x, y)) }

func (u *update) descend(w, g ir.Ref) ir.Ref { return u.plus(w, g, u.coefficient(negatedRate)) }

// prepared is the gradient with the penalties added, averaged over the batch and clipped.
func (u *update) prepared(w, g ir.Ref) ir.Ref {
	if u.l1 {
		g = u.add(g, u.mul(u.Apply(ir.Sign, w), u.coefficient(l1Rate)))
	}
	if u.l2 {
		g = u.plus(g, w, u.coefficient(l2Rate))
	}
	if u.batch {
		g = u.mul(g, u.coefficient(perBatch))
	}
	return u.clipped(g)
}

func (u *update) clipped(g ir.Ref) ir.Ref {
	if !u.clip {
		return g
	}
	return u.Apply(ir.Min, u.Apply(ir.Max, g, u.coefficient(lowerBound)), u.coefficient(upperBound))
}

// weightedSquare returns g*g times a coefficient.
func (u *update) weightedSquare(g ir.Ref, position int) ir.Ref {
	if u.IsScalar {
		return u.mul(u.coefficient(position), g, g)
	}
	return u.mul(g, g, u.coefficient(position))
}

// adam moves the two averages, and returns what to add to the weight.
func (u *update) adam(g ir.Ref) ir.Ref {
	mean := u.set(StateValue, u.Apply(ir.MulAdd, u.get(StateValue), u.coefficient(beta1), u.mul(g, u.coefficient(beta1Rest))))
	squares := u.set(StateValue+1, u.Apply(ir.MulAdd, u.get(StateValue+1), u.coefficient(beta2), u.weightedSquare(g, beta2Rest)))
	spread := u.add(u.Apply(ir.Sqrt, u.mul(squares, u.coefficient(unbias2))), u.coefficient(epsilon))
	return u.div(u.mul(mean, u.coefficient(unbias1), u.coefficient(negatedRate)), spread)
}

// average is RMSProp's next mean of squares.
func (u *update) average(squares, g ir.Ref) ir.Ref {
	return u.plus(u.weightedSquare(g, decayRest), squares, u.coefficient(decay))
}

// adaptive is the step of RMSProp and AdaGrad. Their L2 penalty shrinks the weight directly.
func (u *update) adaptive(w, g, squares ir.Ref) ir.Ref {
	squares = u.add(u.set(StateValue, squares), u.coefficient(epsilon))
	step := u.mul(u.clipped(g), u.coefficient(negatedRate))
	if u.IsScalar {
		step = u.div(step, u.Apply(ir.Sqrt, squares))
	} else {
		step = u.mul(u.inverseSqrt(squares), step)
	}
	if u.l2 {
		step = u.sub(step, u.mul(w, u.coefficient(l2Rate)))
	}
	return u.add(w, step)
}

// Secant returns the instructions that give Barzilai-Borwein Δw·Δg and Δg·Δg, and none
// for another solver. They leave the differences in the state, which Update then overwrites.
func (r Recipe) Secant(weight Weight) *ir.Program {
	u, p := r.begin(weight)
	if r.method != barzilaiBorwein {
		return p
	}
	u.set(StateValue, u.sub(u.get(WeightValue), u.get(StateValue)))
	u.set(StateValue+1, u.sub(u.get(GradientValue), u.get(StateValue+1)))
	p.Instrs = []ir.Instr{u.instr()}
	for i, x := range u.outputs {
		p.Instrs = append(p.Instrs, dotProduct(ir.View{Value: SecantValue, Offset: i}, x, u.outputs[1]))
	}
	return p
}

func dotProduct(to, x, y ir.View) ir.Instr {
	if x.Dense() && y.Dense() {
		x, _ = x.Reshape([]int{1, 1, x.Size()})
		y, _ = y.Reshape([]int{1, y.Size(), 1})
		return ir.Instr{Op: ir.Product{Routine: ir.Inner}, In: []ir.View{x, y}, Out: []ir.View{to.Broadcast([]int{1, 1, 1})}}
	}
	var e ir.Expr
	e.Results = []ir.Ref{e.Apply(ir.Mul, e.Input(0), e.Input(1))}
	return ir.Instr{Op: ir.Reduce{Expr: e, Fold: ir.SumFromZero}, In: []ir.View{x, y}, Out: []ir.View{to}}
}
