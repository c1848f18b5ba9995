// Package bridge converts between Gorgonia's values and the memory of a compiled program. It describes a value's type and layout,
// checks that it is fit for use, and makes, copies and frees values on the host and on a GPU.
package bridge

import (
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// Kind is the sort of G.Value that a Form describes.
type Kind uint8

// The kinds.
const (
	Dense  Kind = iota // a *tensor.Dense
	Scalar             // a G.Scalar
	Boxed              // one that a program can only pass on whole: sparse, masked, empty, of strings, or of a user's type
)

// Form is what Gorgonia's users see of a value besides its numbers: its Go type, element type and shape.
type Form struct {
	Kind  Kind
	Dtype tensor.Dtype
	Shape []int
}

// Operand is a view of a program's memory, with the form that it has when it is handed to Gorgonia as a G.Value.
type Operand struct {
	View ir.View // its shape may differ from the form's in axes of length 1
	Form
}

// TypeOf returns the program's element type for dt. It is Boxed for one that cannot be copied as plain bytes.
func TypeOf(dt tensor.Dtype) ir.Type {
	if dt.Type == nil || !kernel.Movable(dt.Size()) || tracker.HasPointers(dt.Type) {
		return ir.Type{Class: ir.Boxed}
	}
	t := ir.Type{Class: ir.Bytes, Size: uint8(dt.Size())}
	switch dt {
	case tensor.Float32, tensor.Float64:
		t.Class = ir.Float
	case tensor.Int, tensor.Int32, tensor.Int64:
		t.Class = ir.Signed
	case tensor.Bool:
		t.Class = ir.Boolean
	}
	return t
}

// FormOf describes v, and returns where its elements lie in [Bytes] of it.
func FormOf(v G.Value) (Form, ir.View) {
	f := Form{Kind: Boxed, Dtype: v.Dtype(), Shape: slices.Clone([]int(v.Shape()))}
	if d, ok := v.(*tensor.Dense); ok && TypeOf(f.Dtype).Class != ir.Boxed {
		if view, ok := engine.ViewOf(d); ok {
			f.Kind = Dense
			return f, view
		}
	} else if isScalar(v) {
		f.Kind = Scalar
	}
	return f, ir.Whole(0, f.Shape)
}

// IsBoxed reports whether v's form is Boxed. It allocates nothing for a plain tensor.
func IsBoxed(v G.Value) bool {
	if d, ok := v.(*tensor.Dense); ok && engine.Plain(d) {
		return TypeOf(d.Dtype()).Class == ir.Boxed || !d.IsNativelyAccessible()
	}
	if isScalar(v) {
		return false
	}
	f, _ := FormOf(v)
	return f.Kind == Boxed
}

// IsContiguous reports whether v is a tensor on the host whose elements follow one another in row-major order.
func IsContiguous(v G.Value) bool {
	d, ok := v.(*tensor.Dense)
	return ok && engine.Plain(d) && !IsBoxed(d)
}

func isScalar(v G.Value) bool {
	switch v.(type) {
	case *G.F32, *G.F64, *G.I, *G.I32, *G.I64, *G.U8, *G.B:
		return true
	}
	return false
}

// DeclaredForm returns the form that Gorgonia has inferred for n. The value that n is given may have another.
func DeclaredForm(n *G.Node) Form {
	f := Form{Kind: Dense, Dtype: n.Dtype(), Shape: n.Shape()}
	switch {
	case TypeOf(f.Dtype).Class == ir.Boxed || slices.ContainsFunc(f.Shape, func(length int) bool { return length < 1 }):
		f.Kind = Boxed
	case n.IsScalar() && NewScalar(f.Dtype) != nil:
		f.Kind = Scalar
	}
	return f
}

// Equal reports whether two forms have the same kind, type and shape.
func (f Form) Equal(o Form) bool {
	return f.Kind == o.Kind && f.Dtype == o.Dtype && slices.Equal(f.Shape, o.Shape)
}

// NewScalar returns a zero of type dt, or nil if Gorgonia has no such scalar.
func NewScalar(dt tensor.Dtype) G.Value {
	switch dt {
	case tensor.Float32:
		return new(G.F32)
	case tensor.Float64:
		return new(G.F64)
	case tensor.Int:
		return new(G.I)
	case tensor.Int32:
		return new(G.I32)
	case tensor.Int64:
		return new(G.I64)
	case tensor.Uint8:
		return new(G.U8)
	case tensor.Bool:
		return new(G.B)
	}
	return nil
}

// Bytes returns the memory of a value that is not Boxed.
func Bytes(v G.Value) []byte {
	if d, ok := v.(*tensor.Dense); ok {
		return d.Raw
	}
	return engine.BytesOf(reflect.ValueOf(v))
}
