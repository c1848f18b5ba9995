// Package ir is the typed program that a graph is lowered to.
//
// A [Value] is a flat run of elements, and a [View] picks elements out of one
// with an offset and strides. Reshapes, slices, transpositions and broadcasts are
// views, so only an [Instr] moves data. One instruction writes each temporary
// value, and none has any state but its operands, so a pass may drop, move or
// repeat any that is not [Instr.Ordered].
//
// The package knows nothing of Gorgonia or of the tracker.
package ir

// Class is the sort of thing that an element is.
type Class uint8

// The classes of element.
const (
	Float Class = iota
	Signed
	Truth
	Bytes // can only be moved
	Boxed // not in memory at all: only a Call knows what it is
)

// Type is the type of an element.
type Type struct {
	Class Class
	Size  uint8 // in bytes: 1, 2, 4, 8 or 16, or 0 if Boxed
}

// The types that instructions compute with.
var (
	Float32 = Type{Float, 4}
	Float64 = Type{Float, 8}
	Int32   = Type{Signed, 4}
	Int64   = Type{Signed, 8}
	Bool    = Type{Truth, 1}
)

// ID is the index of a Value in its Program.
type ID int32

// Value is the memory that an instruction or the program's caller fills.
type Value struct {
	Type Type
	Len  int

	External bool // the caller binds it before a run; otherwise it is a temporary
	Zeroed   bool // it starts as zeros, since its instruction writes only a part
}

// Bytes returns the size of v.
func (v Value) Bytes() int64 { return int64(v.Len) * int64(v.Type.Size) }

// Instr reads the views In and writes the views Out.
type Instr struct {
	Op      Op
	In, Out []View
	Source  int32 // what it was lowered from, in its maker's own terms
	Again   bool  // it repeats an earlier one, to save memory
}

// Ordered reports whether in must run exactly once, whether or not anything
// reads what it writes.
func (in *Instr) Ordered() bool {
	switch op := in.Op.(type) {
	case Call:
		return !op.Pure
	case Check:
		return true
	}
	return false
}

// Program is a list of instructions, each after those whose results it reads.
type Program struct {
	Values  []Value
	Instrs  []Instr
	Results []ID // the values that the caller reads after a run
}

// Add adds a value and returns its ID.
func (p *Program) Add(v Value) ID {
	p.Values = append(p.Values, v)
	return ID(len(p.Values) - 1)
}

// Temp adds a temporary of the given shape and returns all of it.
func (p *Program) Temp(t Type, shape []int) View {
	return Whole(p.Add(Value{Type: t, Len: Size(shape)}), shape)
}

// TypeOf returns the type of v's elements.
func (p *Program) TypeOf(v View) Type { return p.Values[v.Value].Type }

// Covers reports whether v is all of its value, in row-major order.
func (p *Program) Covers(v View) bool {
	return v.Offset == 0 && v.Size() == p.Values[v.Value].Len && v.Dense()
}

// FloatOf returns the type of the floats that in works on, or the zero Type if it has none.
func FloatOf(values []Value, in *Instr) Type {
	for _, views := range [...][]View{in.Out, in.In} {
		for _, v := range views {
			if t := values[v.Value].Type; t.Class == Float {
				return t
			}
		}
	}
	return Type{}
}
