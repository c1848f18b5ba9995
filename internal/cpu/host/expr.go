package host

import (
	"slices"
	"unsafe"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// blockLength returns how many elements of an expression are computed at a time. The blocks of its
// terms then stay in the first-level cache, and the cost of calling a loop is small beside the loop's.
func blockLength[T kernel.Float]() int { return 8 << 10 / int(unsafe.Sizeof(T(0))) }

// evaluator computes the expression of a Map or a Reduce, a block of elements at a time, with one loop for each term,
// or with its chains if it has any.
//
// A register is room for one block in a thread's scratch. The scratch holds the terms' registers, two spare
// ones, and then one number for each term. A program can have thousands of evaluators, so they are kept small.
type evaluator[T kernel.Float] struct {
	instr  *ir.Instr
	slots  []slot        // one for each term, and then one for each output of a Map
	paths  []kernel.Path // by slot, for the views that are not dense; nil if there are none
	chains *chains       // nil if each term has a loop of its own

	block, registers int32 // the elements in a block, and how many registers the terms use
	fast             bool
}

// slot says where a term's block lies, and how an input or an output is stored.
type slot struct {
	index           int32 // of the register, the input or the output
	place           place
	isBool, isDense bool
}

type place uint8

const (
	inRegister place = iota
	inNumber         // the term is the same for every element, so it is one number, which is computed once
	inInput          // it is a dense input, which is read where it lies
	inOutput         // it is computed straight into a dense output; an output's own slot has this place too
)

// compile fills in the slots for the terms of in's expression, and for outs. It returns the rough cycles for 16 elements.
func (v *evaluator[T]) compile(values []ir.Value, in *ir.Instr, outs []ir.View) (cycles int) {
	e := in.Expr()
	v.instr, v.slots = in, make([]slot, len(e.Terms)+len(outs))
	cycles = 4 * (len(in.In) + len(outs))
	lastUse := append(make([]int, 0, 64), make([]int, len(e.Terms))...) // on the stack, unless the expression is long
	for i, t := range e.Terms {
		isUniform := t.Func != ir.Input || in.In[t.Args[0]].Uniform()
		if t.Func == ir.Input {
			v.describe(i, values, &in.In[t.Args[0]], isUniform)
		}
		for _, operand := range t.Operands() {
			isUniform = isUniform && v.slots[operand].place == inNumber
			lastUse[operand] = i
		}
		if isUniform {
			v.slots[i].place = inNumber
		} else {
			cycles += int(t.Func.Info().Cost)
		}
	}
	for _, result := range e.Results {
		lastUse[result] = len(e.Terms)
	}
	for i := range outs {
		out := v.describe(len(e.Terms)+i, values, &outs[i], false)
		result := int(e.Results[i])
		isDirect := out.isDense && !out.isBool && v.slots[result].place == inRegister && e.Terms[result].Func != ir.Input
		// The output may be an input, or reuse the buffer of one. So every such input must have been read by then.
		for j, t := range e.Terms {
			if t.Func == ir.Input && v.slots[j].place != inNumber && max(lastUse[j], j) > result {
				id := in.In[t.Args[0]].Value
				isDirect = isDirect && id != outs[i].Value && values[id].External
			}
		}
		if isDirect {
			out.place, v.slots[result] = inOutput, slot{place: inOutput, index: int32(i)}
		}
	}
	v.allocateRegisters(e, lastUse)
	v.chains = v.findChains(lastUse)
	return cycles
}

// describe records in slot i how an input or an output is stored, and returns the slot.
func (v *evaluator[T]) describe(i int, values []ir.Value, view *ir.View, isUniform bool) *slot {
	s := &v.slots[i]
	s.isBool, s.isDense = values[view.Value].Type == ir.Bool, isUniform || view.Dense()
	if !s.isDense {
		if v.paths == nil {
			v.paths = make([]kernel.Path, len(v.slots))
		}
		v.paths[i] = kernel.PathOf(*view)
	}
	return s
}

// allocateRegisters gives a register to each term that needs one, until its last use.
func (v *evaluator[T]) allocateRegisters(e ir.Expr, lastUse []int) {
	free := make([]int32, 0, 16)
	for i, t := range e.Terms {
		operands := t.Operands()
		for j, operand := range operands {
			if s := v.slots[operand]; s.place == inRegister && lastUse[operand] == i && !slices.Contains(operands[:j], operand) {
				free = append(free, s.index)
			}
		}
		switch s := &v.slots[i]; {
		case s.place != inRegister:
		// An input that is one of several results is copied to a register, since another result may overwrite it.
		case s.isDense && !s.isBool && (lastUse[i] < len(e.Terms) || len(e.Results) == 1):
			s.place, s.index = inInput, int32(t.Args[0])
		case len(free) > 0:
			s.index, free = free[len(free)-1], free[:len(free)-1]
		default:
			s.index = v.registers
			v.registers++
		}
	}
}

const spareRegisters = 2

// scratchSize returns the bytes of scratch that a frame needs.
func (v *evaluator[T]) scratchSize() int {
	return (int(v.registers+spareRegisters)*int(v.block) + len(v.slots)) * int(unsafe.Sizeof(T(0)))
}

// frame is the state of one thread's evaluation.
type frame[T kernel.Float] struct {
	*evaluator[T]
	ir.Expr
	memory      []backend.Memory
	scratch     []T
	position, n int // the first element of the present block, and its length
	done        int // while a block is computed in pieces, the elements of the earlier ones
}

// begin starts an evaluation in f, and computes the terms that are one number.
func (f *frame[T]) begin(v *evaluator[T], memory []backend.Memory, scratch []byte) {
	f.evaluator, f.Expr, f.memory, f.scratch = v, v.instr.Expr(), memory, kernel.Elements[T](scratch)
	for i := range f.Terms {
		if v.slots[i].place != inNumber {
			continue
		}
		if t := &f.Terms[i]; t.Func == ir.Constant {
			f.value(ir.Ref(i))[0] = T(t.Number)
		} else {
			f.compute(i)
		}
	}
}

// evaluate computes the block of n elements that begins at a position.
func (f *frame[T]) evaluate(position, n int) {
	for f.done = 0; f.done < n; f.done += f.n {
		f.position, f.n = position+f.done, n-f.done
		if f.chains == nil {
			f.runLoops()
			continue
		}
		r := f.chains.rectangleAt(f.position, f.n)
		f.n = r.Rows * r.Cols
		if r.Cols < leastChainedCols {
			f.runLoops()
		} else {
			f.runStages(r)
		}
	}
	f.position, f.n, f.done = position, n, 0
}

// runLoops computes the present block with one loop for each term.
func (f *frame[T]) runLoops() {
	for i := range f.Terms {
		if p := f.slots[i].place; p == inRegister || p == inOutput {
			f.compute(i)
		}
	}
}

func (f *frame[T]) register(i int32) []T { return f.scratch[int(i)*int(f.block)+f.done:][:f.n] }

// spareBools returns room for a block of bools.
func (f *frame[T]) spareBools() []bool {
	return kernel.Elements[bool](kernel.Bytes(f.register(f.registers + 1)))[:f.n]
}

// denseFrom returns the elements of a dense view from the present position on.
func denseFrom[E any, T kernel.Float](f *frame[T], view *ir.View) []E {
	return elements[E](f.memory, view)[view.Offset+f.position:]
}

// value returns a term's block. That is one element if the term is one number.
func (f *frame[T]) value(r ir.Ref) []T {
	switch s := f.slots[r]; s.place {
	case inNumber:
		return f.scratch[int(f.registers+spareRegisters)*int(f.block)+int(r):][:1]
	case inInput:
		return denseFrom[T](f, &f.instr.In[s.index])[:f.n]
	case inOutput:
		return denseFrom[T](f, &f.instr.Out[s.index])[:f.n]
	default:
		return f.register(s.index)
	}
}

// compute fills the block of term i, which is an input or a function.
func (f *frame[T]) compute(i int) {
	switch t, dst := &f.Terms[i], f.value(ir.Ref(i)); {
	case t.Func == ir.Input:
		f.load(dst, i, &f.instr.In[t.Args[0]])
	case t.Func.Arity() == 1:
		kernel.EitherUnary(f.fast, t.Func, dst, f.value(t.Args[0]))
	case t.Func.Arity() == 2:
		kernel.Binary(t.Func, dst, f.value(t.Args[0]), f.value(t.Args[1]))
	default: // kernel.Has allows no other function of three operands
		spare := f.scratch[int(f.registers)*int(f.block):]
		kernel.MulAdd(dst, f.value(t.Args[0]), f.value(t.Args[1]), f.value(t.Args[2]), spare)
	}
}

// load copies a block of the input that slot i describes to dst.
func (f *frame[T]) load(dst []T, i int, view *ir.View) {
	switch s := f.slots[i]; {
	case s.isBool && s.isDense:
		kernel.FromBools(dst, denseFrom[bool](f, view))
	case s.isBool:
		kernel.Load(f.spareBools(), elements[bool](f.memory, view), &f.paths[i], f.position)
		kernel.FromBools(dst, f.spareBools())
	case s.isDense:
		copy(dst, denseFrom[T](f, view))
	default:
		kernel.Load(dst, elements[T](f.memory, view), &f.paths[i], f.position)
	}
}

// result returns the block of result i. If that is one number, it repeats it in a spare register.
func (f *frame[T]) result(i int) []T {
	values := f.value(f.Results[i])
	if len(values) == f.n {
		return values
	}
	kernel.Fill(f.register(f.registers), values[0])
	return f.register(f.registers)
}
