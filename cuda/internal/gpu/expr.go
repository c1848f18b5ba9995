package gpu

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

var ops = map[ir.Func]kernels.Op{
	ir.Add: kernels.Add, ir.Sub: kernels.Sub, ir.Mul: kernels.Mul, ir.Div: kernels.Div, ir.Pow: kernels.Pow,
	ir.Min: kernels.Min, ir.Max: kernels.Max, ir.Where: kernels.Where,
	ir.Lt: kernels.Lt, ir.Lte: kernels.Lte, ir.Gt: kernels.Gt, ir.Gte: kernels.Gte, ir.Eq: kernels.Eq, ir.Ne: kernels.Ne,
	ir.Neg: kernels.Neg, ir.Abs: kernels.Abs, ir.Sign: kernels.Sign, ir.Ceil: kernels.Ceil, ir.Floor: kernels.Floor,
	ir.Sqrt: kernels.Sqrt, ir.Exp: kernels.Exp, ir.Expm1: kernels.Expm1,
	ir.Log: kernels.Log, ir.Log2: kernels.Log2, ir.Log10: kernels.Log10, ir.Log1p: kernels.Log1p,
	ir.Sin: kernels.Sin, ir.Cos: kernels.Cos, ir.Tanh: kernels.Tanh, ir.Sigmoid: kernels.Sigmoid, ir.Softplus: kernels.Softplus,
	ir.Cbrt: kernels.Cbrt,
}

var errTooLong = unsupported("its expression is too long")

// assembler writes an expression as the steps of a machine with an accumulator and some slots.
type assembler struct {
	terms    []ir.Term
	operands []kernels.Step // how to reach each input, and then each output
	steps    []kernels.Step
	numbers  []float64

	uses  []int    // by term: those that are still to come
	slots []ir.Ref // the term in each, or none
	held  ir.Ref   // the term in the accumulator
}

const none ir.Ref = -1

// assemble fills in p's steps. They store the results to the last so many operands, and leave the last in the accumulator.
func assemble(p *kernels.Pass, e ir.Expr, operands []kernels.Step, outputs int) error {
	a := assembler{terms: slices.Clone(e.Terms), operands: operands, held: none}
	for i, t := range e.Terms {
		if t.Func == ir.MulAdd {
			a.terms[i] = ir.Term{Func: ir.Add, Args: [3]ir.Ref{t.Args[2], ir.Ref(len(a.terms))}}
			a.terms = append(a.terms, ir.Term{Func: ir.Mul, Args: t.Args})
		}
	}
	a.uses = make([]int, len(a.terms))
	for _, r := range e.Results {
		a.use(r)
	}
	// An output may be an input, so nothing is stored until all is loaded.
	for i, r := range e.Results {
		if a.terms[r].Func != ir.Constant || i == len(e.Results)-1 {
			a.bring(r)
		}
		if a.terms[r].Func != ir.Constant && i < len(e.Results)-1 {
			a.save(r)
		}
	}
	for i, to := range slices.Backward(operands[len(operands)-outputs:]) {
		a.bring(e.Results[i])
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

func (a *assembler) use(r ir.Ref) {
	if a.uses[r]++; a.uses[r] == 1 {
		for _, operand := range a.terms[r].Operands() {
			a.use(operand)
		}
	}
}

// isAtHand reports whether a step can take r as its operand.
func (a *assembler) isAtHand(r ir.Ref) bool {
	return a.terms[r].Func.Arity() == 0 || slices.Contains(a.slots, r)
}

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

// bring puts r in the accumulator.
func (a *assembler) bring(r ir.Ref) {
	switch {
	case a.held == r:
	case a.isAtHand(r):
		a.step(kernels.Load, r, 0)
	default:
		if a.compute(&a.terms[r]); a.uses[r] > 1 {
			a.save(r)
		}
	}
	a.held = r
}

func (a *assembler) compute(t *ir.Term) {
	x, y := t.Args[0], t.Args[1]
	if t.Func.Arity() == 1 {
		a.bring(x)
		a.steps = append(a.steps, kernels.Step{Op: ops[t.Func]})
	} else {
		if !a.isAtHand(y) {
			if a.bring(y); !a.isAtHand(x) {
				a.save(y)
			}
		}
		if a.held == y && a.isAtHand(x) {
			a.step(ops[t.Func], x, kernels.Swapped)
		} else {
			a.bring(x)
			a.step(ops[t.Func], y, 0)
		}
	}
	for _, operand := range t.Operands() {
		if a.uses[operand]--; a.uses[operand] == 0 && slices.Contains(a.slots, operand) {
			a.slots[slices.Index(a.slots, operand)] = none
		}
	}
}

// formula writes an expression, given the terms of its inputs.
type formula func(e *ir.Expr, in ...ir.Ref) ir.Ref

func itself(_ *ir.Expr, in ...ir.Ref) ir.Ref { return in[0] }

func exprOf(f formula, inputs int) (e ir.Expr) {
	terms := make([]ir.Ref, inputs)
	for i := range terms {
		terms[i] = e.Input(i)
	}
	e.Results = []ir.Ref{f(&e, terms...)}
	return e
}
