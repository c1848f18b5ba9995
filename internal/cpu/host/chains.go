package host

import (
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

// step is one operation of a chain.
type step struct {
	op          simd.Op
	form        simd.Form
	isBroadcast bool   // its operand is an input that is not dense, and is read where it lies
	operand     ir.Ref // unless the form is OfItself
}

const (
	leastBroadcastRow = 16                   // a broadcast of shorter rows is copied, since a chain takes as long for any row as for eight vectors
	leastChainedCols  = simd.VectorBytes / 4 // a vector of either type
	mostChainedAxes   = 8
)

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
