package host

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// chains is a quicker way to compute an evaluator's blocks, with the same bits. Consecutive simple terms, such as
// sums, products and comparisons, run as one simd.Chain, which stores only the terms that are needed later.
//
// A chain reads a broadcast input where it lies. For that it sees the elements as matrices, in which every
// such input has one stride from row to row, and along a row is either dense or one number.
type chains struct {
	stages           []stage
	width, height    int // of the matrices
	colAxis, rowAxis int // the axes whose strides are the matrices'

	usesRegisters bool // if it does not, a block may be of any length
	needsRuns     bool // some stage is given an input or an output as one run of elements, so a block can have no gaps
}

// stage is a chain, or else one term that has a loop of its own.
type stage struct {
	steps []step
	term  int
}

// step is one of a chain.
type step struct {
	op          simd.Op
	form        simd.Form
	isBroadcast bool   // its operand is an input that is not dense, and is read where it lies
	operand     ir.Ref // unless the form is OfItself
}

const (
	leastChainedRow = 16 // a chain takes as long for a shorter row as for eight vectors
	mostChainedAxes = 8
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
	const leastElements = 128
	in := v.instr
	if simd.Best == simd.None || len(in.In) == 0 || in.In[0].Size() < leastElements || len(in.In[0].Shape) > mostChainedAxes {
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
	b.needsRuns = b.needsRuns || slices.ContainsFunc(v.slots[len(b.Terms):], func(s slot) bool { return s.place != inOutput })
	b.usesRegisters = b.usesRegisters || b.needsRuns
	return new(b.chains)
}

func (b *chainBuilder[T]) canChain(term int) bool {
	f := b.Terms[term].Func
	return kernel.ChainOp(f) != 0 || f == ir.MulAdd && !kernel.MayFuse
}

// findBroadcasts chooses the inputs that chains read where they lie, and the matrices that suit them all.
func (b *chainBuilder[T]) findBroadcasts() {
	b.isBroadcast = make([]bool, len(b.Terms))
	for i, t := range b.Terms {
		if s := b.slots[i]; t.Func == ir.Input && s.place == inRegister && !s.isDense && !s.isBool {
			row := b.paths[i].Runs(0, leastChainedRow)
			b.isBroadcast[i] = row.Cols == leastChainedRow && row.Col <= 1 && !slices.Contains(b.Results, ir.Ref(i))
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
	op, x, y := kernel.ChainOp(t.Func), t.Args[0], t.Args[min(t.Func.Arity()-1, 1)]
	if t.Func == ir.MulAdd {
		op = simd.Mul
	}
	if b.soFar != noTerm && (lastUse[b.soFar] != term || t.Func == ir.MulAdd && t.Args[2] == b.soFar) {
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

// rectangleAt returns the largest rectangle of one matrix that is no more than the n elements from a position on.
func (c *chains) rectangleAt(position, n int) kernel.Rectangle {
	r := kernel.Rectangle{At: position, Rows: 1, Cols: min(c.width-position%c.width, n), Pitch: c.width}
	if r.Cols == c.width {
		r.Rows = min(n/c.width, c.rowsFrom(position))
	}
	return r
}

// rowsFrom returns how many rows its matrix has from that of a position on.
func (c *chains) rowsFrom(position int) int { return c.height - position/c.width%c.height }

// leastChainedCols is a vector of either type.
const leastChainedCols = simd.VectorBytes / 4

// runStages computes the terms for r, which is the present block and lies in one matrix. Registers hold its rows with no gaps.
func (f *frame[T]) runStages(r kernel.Rectangle) {
	var index [mostChainedAxes]int
	shape, rest := f.instr.In[0].Shape, r.At
	for axis := len(shape) - 1; rest > 0; axis-- {
		index[axis], rest = rest%shape[axis], rest/shape[axis]
	}
	for i := range f.chains.stages {
		if s := &f.chains.stages[i]; s.steps == nil {
			f.compute(s.term)
		} else {
			f.runChain(s.steps, r, index[:len(shape)])
		}
	}
}

// runChain runs a chain on r, whose first element has the given index.
func (f *frame[T]) runChain(steps []step, r kernel.Rectangle, index []int) {
	c := simd.Chain[T]{Rows: r.Rows, Cols: r.Cols}
	for _, s := range steps {
		var operand []T
		var pitch int
		switch slot := f.slots[s.operand]; {
		case s.form == simd.OfItself:
		case s.isBroadcast:
			view := &f.instr.In[f.Terms[s.operand].Args[0]]
			at := view.Offset
			for axis, i := range index {
				at += i * view.Strides[axis]
			}
			operand, pitch = elements[T](f.memory, view)[at:], view.Strides[f.chains.rowAxis]
		case slot.place == inInput:
			operand, pitch = denseFrom[T](f, &f.instr.In[slot.index]), r.Pitch
		case slot.place == inOutput:
			operand, pitch = denseFrom[T](f, &f.instr.Out[slot.index]), r.Pitch
		case slot.place == inRegister:
			operand, pitch = f.register(slot.index), r.Cols
		default:
			operand = f.value(s.operand)
		}
		c.Append(s.op, s.form, operand, pitch)
	}
	c.Run()
}
