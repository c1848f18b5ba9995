// Package build appends instructions to a program. Lowering, differentiation and rewrites all write through
// its [Builder], which chooses how each result is laid out, and copies an operand only if the instruction cannot read it where it lies.
package build

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// Builder appends instructions to a program for one back end.
//
// A method that takes a pointer to a view may need a dense copy of it. It then replaces the view with
// the copy, so that the caller's later uses share that and the original can be freed.
type Builder struct {
	*ir.Program
	Target   ir.Capabilities
	Source   ir.Source // given to each new instruction
	Fast     bool      // likewise
	Rewriter Rewriter  // may be nil

	formulas     []*Formula
	formulasUsed int

	// These hold the instructions' lists.
	views slab[ir.View]
	terms slab[ir.Term]
	refs  slab[ir.Ref]
}

// Reset empties b, so that another program can be built in the same memory. Nothing may use the instructions that it has added.
func (b *Builder) Reset() {
	b.views.reset()
	b.terms.reset()
	b.refs.reset()
	b.Program, b.Source, b.Fast, b.Rewriter, b.formulasUsed = nil, 0, false, nil, 0
}

// Rewriter replaces instructions as they are added. Unlike a pass over a finished program, it may lay its result out
// differently, since the instructions that read that are yet to be built. Each method is offered an
// instruction. It may add any instructions that compute the same, and return their result and true.
type Rewriter interface {
	Product(op ir.Product, left, right ir.View) (ir.View, bool)
	Unfold(op ir.Unfold, images *ir.View) (ir.View, bool)
	Refold(op ir.Refold, imagesShape []int, columns ir.View) (ir.View, bool)
}

// Emit adds an instruction.
func (b *Builder) Emit(op ir.Op, out []ir.View, in ...ir.View) {
	b.emit(op, b.ComputeTypeOf(op, out, in), out, in)
}

func (b *Builder) emit(op ir.Op, compute ir.Type, out, in []ir.View) {
	views, n := b.views.concat(in, out), len(in)
	b.Instrs = append(b.Instrs, ir.Instr{Op: op, In: views[:n:n], Out: views[n:], Compute: compute, Fast: b.Fast, Source: b.Source})
}

// Append is append for a list of operands that is being collected. It uses the memory that [Builder.Reset] recycles.
func (b *Builder) Append(list []ir.View, v ir.View) []ir.View {
	if len(list) == cap(list) {
		list = b.views.concat(list, list)[:len(list)]
	}
	return append(list, v)
}

// Result adds an instruction that writes one new dense temporary, and returns that.
func (b *Builder) Result(op ir.Op, t ir.Type, shape []int, in ...ir.View) ir.View {
	out := b.Temp(t, shape)
	b.Emit(op, []ir.View{out}, in...)
	return out
}

// Zeros adds a temporary that starts as zeros, for an instruction that writes only a part of it.
func (b *Builder) Zeros(t ir.Type, shape []int) ir.View {
	v := b.Temp(t, shape)
	b.Values[v.Value].Zeroed = true
	return v
}

// Copy returns v's elements in a new dense temporary.
func (b *Builder) Copy(v ir.View) ir.View { return b.Result(ir.Copy{}, b.TypeOf(v), v.Shape, v) }

// Dense returns v if it is dense, and otherwise a dense copy.
func (b *Builder) Dense(v *ir.View) ir.View {
	if v.Dense() {
		return *v
	}
	return b.compact(v)
}

// compact returns a dense copy of v, and replaces v with it unless that would keep more memory alive.
func (b *Builder) compact(v *ir.View) ir.View {
	c := b.Copy(*v)
	if !v.Repeats() && !b.Values[v.Value].External {
		*v = c
	}
	return c
}

// Reshape returns v in another shape of the same size, through a copy if no strides express that.
func (b *Builder) Reshape(v *ir.View, shape []int) ir.View {
	if reshaped, ok := v.Reshape(shape); ok {
		return reshaped
	}
	return b.DenseAs(v, shape)
}

// DenseAs returns v dense, in another shape of the same size.
func (b *Builder) DenseAs(v *ir.View, shape []int) ir.View {
	reshaped, _ := b.Dense(v).Reshape(shape)
	return reshaped
}

// Convert returns v's numbers in another type.
func (b *Builder) Convert(v *ir.View, to ir.Type) ir.View {
	return b.Result(ir.Convert{}, to, v.Shape, b.Dense(v))
}

// Concat returns views of one type side by side along an axis. That is a copy, unless there is just one.
func (b *Builder) Concat(views []ir.View, axis int) ir.View {
	if len(views) == 1 {
		return views[0]
	}
	length := 0
	for _, v := range views {
		length += v.Shape[axis]
	}
	whole := b.Temp(b.TypeOf(views[0]), ir.WithLength(views[0].Shape, axis, length))
	parts, start := make([]ir.View, len(views)), 0
	for i, v := range views {
		parts[i] = whole.Slice(axis, start, v.Shape[axis], 1)
		start += v.Shape[axis]
	}
	b.Emit(ir.Copy{}, parts, views...)
	return whole
}
