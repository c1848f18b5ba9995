package bridge

import (
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
)

// Layout is all that a compiled program assumes about one of its inputs. A value that no longer fits needs a new plan.
type Layout struct {
	Form
	View ir.View     // where its elements lie in [Bytes] of it
	GPU  offload.GPU // nil for the host. A value on a GPU is Dense here, though FormOf calls it Boxed

	strides []int // as the tensor's header has them
	IsView  bool  // it shows another tensor's memory
	Flipped bool  // its header is transposed, and its data is not
}

// LayoutOf describes a value that passes [Err].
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

// DeclaredLayout returns the layout of a contiguous value on the host, of n's declared form.
func DeclaredLayout(n *G.Node) Layout {
	l := Layout{Form: DeclaredForm(n)}
	l.View = ir.Whole(0, l.Shape)
	l.strides = l.View.Strides
	return l
}

// Fits reports whether v, which passes [Err], has the layout. It allocates nothing unless l is Boxed.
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
