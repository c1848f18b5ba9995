package layer

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// This file has the layers that select some of an operand's elements.

// Narrow takes one operand, and is a view of it.
type Narrow struct{ Axis, Start, Length int }

// Of returns the part of v that l selects.
func (l Narrow) Of(v ir.View) ir.View { return v.Slice(l.Axis, l.Start, l.Length, 1) }

// Build implements Layer.
func (l Narrow) Build(c Context, in []*ir.View) (Result, error) {
	return Result{View: l.Of(*in[0]), IsPlain: true, Backward: separately(func(dy ir.View) ir.View {
		whole := c.Zeros(c.TypeOf(dy), in[0].Shape)
		c.Emit(ir.Copy{}, []ir.View{l.Of(whole)}, dy)
		return whole
	})}, nil
}

// Embedding takes the table and the ids.
type Embedding struct{}

// Build implements Layer.
func (l Embedding) Build(c Context, in []*ir.View) (Result, error) {
	table, ids, t := in[0], in[1], c.TypeOf(*in[0])
	tableShape, width := withAxes(table.Shape, 3), table.Shape[1]
	picked := c.Result(ir.Gather{}, t, []int{1, ids.Size(), width}, c.DenseAs(table, tableShape), c.Dense(ids))
	return Result{View: c.reshaped(picked, withLast(ids.Shape, width)...), Backward: separately(func(dy ir.View) ir.View {
		return c.reshaped(c.Result(ir.Scatter{}, t, tableShape, c.DenseAs(&dy, picked.Shape), c.Dense(ids)), table.Shape...)
	})}, nil
}

// withLast returns a copy of shape with more axes after it.
func withLast(shape []int, lengths ...int) []int {
	return append(shape[:len(shape):len(shape)], lengths...)
}
