package ir

import "slices"

// ID is the index of a Value in its Program.
type ID int32

// Value is a flat array of elements, which an instruction or the program's caller fills.
type Value struct {
	Type Type // how the elements are stored, which need not be the type that an instruction computes in
	Len  int

	External bool // the caller binds it before a run; otherwise it is a temporary
	Zeroed   bool // it starts as zeros, since its instruction writes only a part
}

// Bytes returns the size of v.
func (v Value) Bytes() int64 { return int64(v.Len) * int64(v.Type.Size) }

// Source says what an instruction was compiled from, so that errors and profiles can name that. It holds
// a number that the program's maker chooses, such as a node's index, and whether the instruction computes a gradient.
type Source int32

const backwardBit Source = 1 << 30

// NoSource stands for the program as a whole.
const NoSource Source = -1

// Index returns the number that the program's maker chose.
func (s Source) Index() int32 { return int32(s &^ backwardBit) }

// Backward returns the source of the instructions that take a gradient back through those of s.
func (s Source) Backward() Source { return s | backwardBit }

// IsBackward reports whether s came from [Source.Backward].
func (s Source) IsBackward() bool { return s&backwardBit != 0 }

// Instr is an instruction. It reads the views In and writes the views Out.
type Instr struct {
	Op      Op
	In, Out []View

	// Compute is the floating-point type of its arithmetic, or the zero Type if it does none.
	// [OpInfo.Converts] and [Instr.MayWiden] say which other types its operands may be stored in.
	Compute Type

	Fast       bool // it may be run as every instruction of a fast job may: see backend.Job. A GPU takes no notice
	Recomputed bool // it repeats an earlier instruction, so that the result need not be stored in between
	Source     Source
}

// Info returns the row of the instruction table for in.
func (in *Instr) Info() *OpInfo { return in.Op.Kind().Info() }

// HasEffect reports whether in does more than write its outputs. It must then run exactly once, in
// order with other such instructions, whether or not anything reads what it writes.
func (in *Instr) HasEffect() bool {
	if call, ok := in.Op.(Call); ok && call.Pure {
		return false
	}
	return in.Info().HasEffect
}

// MayWiden reports whether In[i] may be stored in a narrow type. The result has the bits that it would if that had been widened first.
func (in *Instr) MayWiden(i int) bool {
	convolve, isConvolve := in.Op.(Convolve)
	return in.Op.Kind() == KindProduct || isConvolve && convolve.To == ToResults && i == 1
}

// FeelsFast reports whether Fast may change what in writes.
func (in *Instr) FeelsFast() bool {
	op, isMap := in.Op.(Map)
	return !isMap || slices.ContainsFunc(op.Terms, func(t Term) bool { return t.Func.Info().Cost == Expensive })
}

// Expr returns the expression of an elementwise instruction, and an empty one for any other.
func (in *Instr) Expr() Expr {
	switch op := in.Op.(type) {
	case Map:
		return op.Expr
	case Reduce:
		return op.Expr
	}
	return Expr{}
}

// Program is a list of instructions, each after those whose results it reads.
type Program struct {
	Values  []Value
	Instrs  []Instr
	Results []ID // the values that the caller reads after a run
}

// SmallProgram is the most values for which the compiler keeps its working memory from one program to the next.
// Small programs may be compiled for every step of a loop, and the memory of a large one is better freed.
const SmallProgram = 1 << 13

// Add adds a value and returns its ID.
func (p *Program) Add(v Value) ID {
	p.Values = append(p.Values, v)
	return ID(len(p.Values) - 1)
}

// Temp adds a temporary of the given shape and returns a view of all of it.
func (p *Program) Temp(t Type, shape []int) View {
	return Whole(p.Add(Value{Type: t, Len: Size(shape)}), shape)
}

// TypeOf returns the type in which v's elements are stored.
func (p *Program) TypeOf(v View) Type { return p.Values[v.Value].Type }

// Covers reports whether v is all of its value, in row-major order.
func (p *Program) Covers(v View) bool {
	return v.Offset == 0 && v.Size() == p.Values[v.Value].Len && v.Dense()
}

// NewInstr returns an instruction over p's values, with the usual compute type. It does not add it.
func (p *Program) NewInstr(op Op, out []View, in ...View) Instr {
	return Instr{Op: op, In: in, Out: out, Compute: p.ComputeTypeOf(op, out, in)}
}

// Widening returns a Convert of the range of narrow elements that v spans to a new temporary, and v over that. It does not add the Convert.
// The elements keep their alignment, on which the order of a sum may depend.
func (p *Program) Widening(v View, to Type) (convert Instr, wide View) {
	const aligned = 64 // float32s in 256 bytes, the greatest alignment that a back end gives
	start := v.Offset / aligned * aligned
	out := p.Temp(to, []int{v.Span() - start})
	in := View{v.Value, start, out.Shape, out.Strides}
	v.Value, v.Offset = out.Value, v.Offset-start
	return p.NewInstr(Convert{}, []View{out}, in), v
}

// ComputeTypeOf returns the usual Instr.Compute: if op does arithmetic, the type of its first operand of floats, taking outputs before inputs.
func (p *Program) ComputeTypeOf(op Op, out, in []View) Type {
	for _, views := range [...][]View{out, in} {
		for _, v := range views {
			if t := p.TypeOf(v); t.IsFloat() && op.Kind().Info().Computes {
				return t
			}
		}
	}
	return Type{}
}
