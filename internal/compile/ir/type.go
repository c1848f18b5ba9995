package ir

import "fmt"

// Class is the family that an element type belongs to.
type Class uint8

// The classes of element. The zero Class belongs only to the zero Type, which stands for no type.
const (
	Float   Class = iota + 1
	Signed        // a signed integer
	Boolean       // one byte that is 0 or 1
	Bytes         // any other fixed-size element, which instructions can only move
	Boxed         // a Go value that lies outside the program's memory, which only a Call can use
	Half          // IEEE 754's float of 16 bits, which is only stored: see Type.IsNarrow
	Brain         // bfloat16, the upper half of a float32, which is only stored too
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
	Bool    = Type{Boolean, 1}
)

// The narrow types, in which published weights are often stored.
var (
	Float16  = Type{Half, 2}
	BFloat16 = Type{Brain, 2}
)

// IsNarrow reports whether t is a float that no instruction computes in. It can be moved, and widened exactly: by a
// Convert to floats, or as it is read by an instruction for which [Instr.MayWiden] says so.
func (t Type) IsNarrow() bool { return t == Float16 || t == BFloat16 }

// IsFloat reports whether t is a floating-point type that instructions can compute in.
func (t Type) IsFloat() bool { return t.Class == Float }

// IsNumber reports whether t is a floating-point or a signed integer type.
func (t Type) IsNumber() bool { return t.Class == Float || t.Class == Signed }

var classPrefixes = map[Class]string{Float: "f", Signed: "i", Bytes: "x", Half: "half", Brain: "bf"}

// String returns a name such as f32, i64, bool, x16 for two opaque bytes, or boxed.
func (t Type) String() string {
	switch t.Class {
	case 0:
		return "none"
	case Boolean:
		return "bool"
	case Boxed:
		return "boxed"
	}
	return fmt.Sprint(classPrefixes[t.Class], 8*int(t.Size))
}
