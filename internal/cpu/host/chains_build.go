package host

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// chainBuilder works out the chains of an evaluator whose slots are filled in.
type chainBuilder[T kernel.Float] struct {
	*evaluator[T]
	ir.Expr
	chains
	isBroadcast []bool // by term, as in a step
	steps       []step // of the chain in progress
	soFar       ir.Ref // the term that it holds in registers, or noTerm
}

const noTerm = -1

// findChains returns v's chains, or nil if they would gain nothing. lastUse has the last term that reads each.
func (v *evaluator[T]) findChains(lastUse []int) *chains {
	const leastDense = 4096 // elements for which chains are quicker even with no broadcast
	in := v.instr
	if simd.Best == simd.None || len(in.In) == 0 || len(in.In[0].Shape) > mostChainedAxes {
		return nil
	}
	if size := in.In[0].Size(); size < 2*leastBroadcastRow || v.paths == nil && size < leastDense {
		return nil
	}
	b := chainBuilder[T]{evaluator: v, Expr: in.Expr(), soFar: noTerm}
	b.findBroadcasts()
	chained := 0
	for i := range b.Terms {
		switch place := v.slots[i].place; {
		case place == inNumber || place == inInput || b.isBroadcast[i]:
		case b.canChain(i):
			b.appendTerm(i, lastUse)
			chained++
		default:
			b.appendLoop(i)
		}
	}
	b.endChain()
	if chained < 2 && !slices.Contains(b.isBroadcast, true) {
		return nil
	}
	if slices.ContainsFunc(v.slots[len(b.Terms):], func(out slot) bool { return out.place != inOutput }) {
		b.usesRegisters, b.needsRuns = true, true // that result is copied to its output afterwards
	}
	return new(b.chains)
}

// canChain reports whether a term can be steps of a chain. A MulAdd that rounds twice is two.
func (b *chainBuilder[T]) canChain(term int) bool {
	f := b.Terms[term].Func
	return kernel.ChainOp(f) != 0 || f == ir.MulAdd && !kernel.MayFuse
}

// findBroadcasts chooses the inputs that chains read where they lie, and the matrices that suit them all.
func (b *chainBuilder[T]) findBroadcasts() {
	b.isBroadcast = make([]bool, len(b.Terms))
	for i, t := range b.Terms {
		if s := b.slots[i]; t.Func == ir.Input && s.place == inRegister && !s.isDense && !s.isBool {
			row := b.paths[i].Runs(0, leastBroadcastRow)
			b.isBroadcast[i] = row.Cols == leastBroadcastRow && row.Col <= 1 && !slices.Contains(b.Results, ir.Ref(i))
		}
		for _, operand := range t.Operands() {
			b.isBroadcast[operand] = b.isBroadcast[operand] && b.canChain(i)
		}
	}
	var rest int
	b.width, b.colAxis, rest = b.mergeAxes(len(b.instr.In[0].Shape))
	b.height, b.rowAxis, _ = b.mergeAxes(rest)
}

// mergeAxes merges the last of the first so many axes, for as long as every broadcast input has one stride throughout.
// It returns their length together, the axis that has that stride, and how many axes are left.
func (b *chainBuilder[T]) mergeAxes(axes int) (length, inner, rest int) {
	length = 1
	for axis, n := range slices.Backward(b.instr.In[0].Shape[:axes]) {
		if length == 1 {
			inner = axis
		}
		for i, isBroadcast := range b.isBroadcast {
			if !isBroadcast || n == 1 {
				continue
			}
			if strides := b.instr.In[b.Terms[i].Args[0]].Strides; strides[axis] != strides[inner]*length {
				return length, inner, axis + 1
			}
		}
		length *= n
	}
	return length, inner, 0
}

// appendLoop adds a stage for a term that is not chained.
func (b *chainBuilder[T]) appendLoop(term int) {
	b.endChain()
	b.stages, b.usesRegisters = append(b.stages, stage{term: term}), true
	t := &b.Terms[term]
	isInView := func(r ir.Ref) bool { return b.slots[r].place == inInput || b.slots[r].place == inOutput }
	b.needsRuns = b.needsRuns || t.Func == ir.Input || isInView(ir.Ref(term)) || slices.ContainsFunc(t.Operands(), isInView)
}

// appendTerm adds the steps that compute a term to the chain in progress.
func (b *chainBuilder[T]) appendTerm(term int, lastUse []int) {
	const mostStepsOfATerm = 5 // with the stores before and after it
	if len(b.steps)+mostStepsOfATerm > simd.MostSteps {
		b.endChain()
	}
	t := &b.Terms[term]
	op, x, y := kernel.ChainOp(t.Func), t.Args[0], t.Args[1]
	if t.Func.Arity() == 1 {
		y = x
	}
	if t.Func == ir.MulAdd {
		op = simd.Mul
	}
	isAddend := t.Func == ir.MulAdd && t.Args[2] == b.soFar
	if b.soFar != noTerm && (lastUse[b.soFar] != term || isAddend) { // it is needed after the next step has replaced it
		b.appendStep(simd.Write, b.soFar, false)
	}
	if b.soFar != x && b.soFar != y {
		b.appendStep(simd.Read, x, false)
		b.soFar = x
	}
	switch x {
	case y:
		b.steps = append(b.steps, step{op: op, form: simd.OfItself})
	case b.soFar:
		b.appendStep(op, y, false)
	default:
		b.appendStep(op, x, true)
	}
	if t.Func == ir.MulAdd {
		b.appendStep(simd.Add, t.Args[2], true)
	}
	b.soFar = ir.Ref(term)
}

// appendStep adds a step to the chain in progress. isFirst says that its operand comes before the value so far.
func (b *chainBuilder[T]) appendStep(op simd.Op, operand ir.Ref, isFirst bool) {
	s, place := step{op: op, isBroadcast: b.isBroadcast[operand], operand: operand}, b.slots[operand].place
	isNumber := place == inNumber || s.isBroadcast && b.instr.In[b.Terms[operand].Args[0]].Strides[b.colAxis] == 0
	switch {
	case isFirst && isNumber:
		s.form = simd.OfNumber
	case isFirst:
		s.form = simd.OfVector
	case isNumber:
		s.form = simd.WithNumber
	}
	b.steps = append(b.steps, s)
	b.usesRegisters = b.usesRegisters || place == inRegister && !s.isBroadcast
}

// endChain stores the value of the chain in progress, if there is one, and makes it a stage.
func (b *chainBuilder[T]) endChain() {
	if b.soFar != noTerm {
		b.appendStep(simd.Write, b.soFar, false)
		b.stages = append(b.stages, stage{steps: b.steps})
		b.steps, b.soFar = nil, noTerm
	}
}
