// Package bridge joins Gorgonia's values to the memory of a program. It describes a value's type and layout,
// checks that it is fit for use, and makes, copies and frees values on the host and on a GPU.
package bridge

import (
	"errors"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// Kind is the sort of G.Value that a Form describes.
type Kind uint8

// The kinds.
const (
	Dense  Kind = iota // a *tensor.Dense
	Scalar             // a G.Scalar
	Boxed              // one whose memory a program cannot use: sparse, masked, empty, of strings, a user's
)

// Form is how Gorgonia's users see a value.
type Form struct {
	Kind  Kind
	Dtype tensor.Dtype
	Shape []int
}

// Operand is a part of a program's memory that stands for a G.Value.
type Operand struct {
	View ir.View // its shape may differ from the form's in axes of length 1
	Form
}

// ErrUnbound is the error of a variable that has no value.
var ErrUnbound = errors.New("no value is bound to it: call gorgonia.Let first")

// Usable is Defect for a value that is about to be used, which a test's checker hears of.
func Usable(v G.Value) error { return tracker.Misuse(Defect(v)) }

// Defect says what is wrong with a value from outside a run, if anything.
func Defect(v G.Value) error {
	if d, ok := v.(*tensor.Dense); v == nil || ok && d == nil {
		return ErrUnbound
	}
	if a := offload.ArrayOf(v); a != nil {
		return a.Err()
	}
	if t, ok := v.(tensor.Tensor); ok {
		return engine.Err(t)
	}
	return nil
}

// TypeOf returns the element type that stands for dt.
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

func isScalar(v G.Value) bool {
	switch v.(type) {
	case *G.F32, *G.F64, *G.I, *G.I32, *G.I64, *G.U8, *G.B:
		return true
	}
	return false
}

// DeclaredForm is what n's value is if Gorgonia inferred it rightly.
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

// Equal reports whether a program that was made for f serves for o.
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

// Layout is all that a program assumes of a value from outside it.
type Layout struct {
	Form
	View ir.View
	GPU  offload.GPU // where it lies, or nil for the host. Such a value is Dense here, and Boxed to FormOf

	strides         []int // as the header has them
	IsView, Flipped bool
}

// LayoutOf describes a usable value.
func LayoutOf(v G.Value) Layout {
	var l Layout
	l.Form, l.View = FormOf(v)
	if l.GPU = offload.Where(v); l.GPU != nil {
		l.Kind = Dense
	}
	if d, ok := v.(*tensor.Dense); ok {
		l.strides, l.IsView, l.Flipped = slices.Clone(d.Strides()), d.IsView(), engine.Flipped(d)
	}
	return l
}

// DeclaredLayout is the layout of a dense value of n's declared form.
func DeclaredLayout(n *G.Node) Layout {
	l := Layout{Form: DeclaredForm(n)}
	l.View = ir.Whole(0, l.Shape)
	l.strides = l.View.Strides
	return l
}

// Fits reports whether a usable value has the layout. It allocates nothing unless l is Boxed.
func (l *Layout) Fits(v G.Value) bool {
	if gpu := offload.Where(v); gpu != nil || l.GPU != nil {
		return gpu == l.GPU && v.Dtype() == l.Dtype && slices.Equal(v.Shape(), l.Shape)
	}
	if l.Kind == Boxed {
		f, _ := FormOf(v)
		return l.Equal(f)
	}
	d, ok := v.(*tensor.Dense)
	if !ok {
		return l.Kind == Scalar && isScalar(v) && v.Dtype() == l.Dtype
	}
	return l.Kind == Dense && d.Dtype() == l.Dtype && slices.Equal(d.Shape(), l.Shape) && slices.Equal(d.Strides(), l.strides) &&
		d.IsView() == l.IsView && engine.Flipped(d) == l.Flipped && engine.Holds(d, l.View)
}
