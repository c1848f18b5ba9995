package gpu

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// opcodes has a row for each function but MulAdd, which becomes a Mul and an Add.
var opcodes = map[ir.Func]kernels.Op{
	ir.Add: kernels.Add, ir.Sub: kernels.Sub, ir.Mul: kernels.Mul, ir.Div: kernels.Div, ir.Pow: kernels.Pow,
	ir.Min: kernels.Min, ir.Max: kernels.Max, ir.Where: kernels.Where,
	ir.Lt: kernels.Lt, ir.Lte: kernels.Lte, ir.Gt: kernels.Gt, ir.Gte: kernels.Gte, ir.Eq: kernels.Eq, ir.Ne: kernels.Ne,
	ir.Neg: kernels.Neg, ir.Abs: kernels.Abs, ir.Sign: kernels.Sign, ir.Ceil: kernels.Ceil, ir.Floor: kernels.Floor,
	ir.Sqrt: kernels.Sqrt, ir.Exp: kernels.Exp, ir.Expm1: kernels.Expm1,
	ir.Log: kernels.Log, ir.Log2: kernels.Log2, ir.Log10: kernels.Log10, ir.Log1p: kernels.Log1p,
	ir.Sin: kernels.Sin, ir.Cos: kernels.Cos, ir.Tanh: kernels.Tanh, ir.Sigmoid: kernels.Sigmoid, ir.Softplus: kernels.Softplus,
	ir.Cbrt: kernels.Cbrt, ir.NormalCDF: kernels.NormalCDF,
}

var errTooLong = unsupported("its expression is too long")

// assembler compiles an expression to the steps of the kernels' interpreter, which has an accumulator and slots for saved terms.
type assembler struct {
	terms    []ir.Term
	operands []kernels.Step // how to reach each input, and then each output
	steps    []kernels.Step
	numbers  []float64

	uses  []int    // by term: how many of its uses are still to come
	slots []ir.Ref // the term in each, or none
	held  ir.Ref   // the term in the accumulator
}

const none ir.Ref = -1

// assemble fills in p's steps. The last few of operands are the outputs, to which the steps store e's results.
// If there are none, the result stays in the accumulator.
func assemble(p *kernels.Pass, e ir.Expr, operands []kernels.Step, outputs int) error {
	a := assembler{terms: slices.Clone(e.Terms), operands: operands, held: none}
	for i, t := range e.Terms {
		if t.Func == ir.MulAdd {
			a.terms[i] = ir.Term{Func: ir.Add, Args: [3]ir.Ref{t.Args[2], ir.Ref(len(a.terms))}}
			a.terms = append(a.terms, ir.Term{Func: ir.Mul, Args: t.Args})
		} else if _, ok := opcodes[t.Func]; !ok && t.Func.Arity() > 0 || t.Func.Arity() > 2 {
			return unsupported("there is no kernel for " + t.Func.String())
		}
	}
	a.uses = make([]int, len(a.terms))
	for _, r := range e.Results {
		a.countUse(r)
	}
	// An output may be an input, so nothing is stored until all is loaded.
	for i, r := range e.Results {
		if a.terms[r].Func != ir.Constant || i == len(e.Results)-1 {
			a.load(r)
		}
		if a.terms[r].Func != ir.Constant && i < len(e.Results)-1 {
			a.save(r)
		}
	}
	for i, to := range slices.Backward(operands[len(operands)-outputs:]) {
		a.load(e.Results[i])
		to.Op = kernels.Store
		a.steps = append(a.steps, to)
	}
	if len(a.steps) >= kernels.MostSteps || len(a.numbers) > kernels.MostNumbers || len(a.slots) > kernels.MostSlots {
		return errTooLong
	}
	p.Length = uint32(copy(p.Steps[:], a.steps))
	copy(p.Numbers[:], a.numbers)
	return nil
}

// countUse counts a use of r, and with the first one r's uses of its operands.
func (a *assembler) countUse(r ir.Ref) {
	a.uses[r]++
	if a.uses[r] == 1 {
		for _, operand := range a.terms[r].Operands() {
			a.countUse(operand)
		}
	}
}

// isAvailable reports whether a step can take r as its operand: it is an input, a constant or in a slot.
func (a *assembler) isAvailable(r ir.Ref) bool {
	return a.terms[r].Func.Arity() == 0 || slices.Contains(a.slots, r)
}

// step adds a step whose operand is r, which is available.
func (a *assembler) step(op kernels.Op, r ir.Ref, flags uint8) {
	var s kernels.Step
	switch t, slot := a.terms[r], slices.Index(a.slots, r); {
	case slot >= 0:
		s = kernels.Step{Place: kernels.Slot, Index: uint8(slot)}
	case t.Func == ir.Input:
		s = a.operands[t.Args[0]]
	default:
		i := slices.IndexFunc(a.numbers, func(x float64) bool { return math.Float64bits(x) == math.Float64bits(t.Number) })
		if i < 0 {
			i, a.numbers = len(a.numbers), append(a.numbers, t.Number)
		}
		s = kernels.Step{Place: kernels.Number, Index: uint8(i)}
	}
	s.Op, s.Flags = op, s.Flags|flags
	a.steps = append(a.steps, s)
}

// save copies r from the accumulator to the first free slot, unless it is in one.
func (a *assembler) save(r ir.Ref) {
	if slices.Contains(a.slots, r) {
		return
	}
	slot := slices.Index(a.slots, none)
	if slot < 0 {
		slot, a.slots = len(a.slots), append(a.slots, none)
	}
	a.slots[slot], a.steps = r, append(a.steps, kernels.Step{Op: kernels.Save, Index: uint8(slot)})
}

// load puts r in the accumulator.
func (a *assembler) load(r ir.Ref) {
	switch {
	case a.held == r:
	case a.isAvailable(r):
		a.step(kernels.Load, r, 0)
	default:
		a.compute(&a.terms[r])
		if a.uses[r] > 1 {
			a.save(r)
		}
	}
	a.held = r
}

// compute leaves the function t in the accumulator, and frees the slots of operands that nothing else uses.
func (a *assembler) compute(t *ir.Term) {
	x, y := t.Args[0], t.Args[1]
	if t.Func.Arity() == 1 {
		a.load(x)
		a.steps = append(a.steps, kernels.Step{Op: opcodes[t.Func]})
	} else {
		if !a.isAvailable(y) {
			a.load(y)
			if !a.isAvailable(x) {
				a.save(y)
			}
		}
		if a.held == y && a.isAvailable(x) {
			a.step(opcodes[t.Func], x, kernels.Swapped)
		} else {
			a.load(x)
			a.step(opcodes[t.Func], y, 0)
		}
	}
	for _, operand := range t.Operands() {
		a.uses[operand]--
		if slot := slices.Index(a.slots, operand); slot >= 0 && a.uses[operand] == 0 {
			a.slots[slot] = none
		}
	}
}
