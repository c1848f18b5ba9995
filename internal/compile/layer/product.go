package layer

import (
	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// multiply multiplies two batches of matrices, and copies neither if its rows or its columns are dense.
func (c Context) multiply(a, b ir.View) ir.View {
	left, right := build.AsStored(a), build.AsStored(b)
	right.InPlace = c.Values[b.Value].External
	return c.Product(ir.Gemm, &left, &right)
}

// asRows returns v as a batch of one matrix, with a row for each index of all its axes but the last.
func (c Context) asRows(v ir.View) ir.View {
	width := v.Shape[len(v.Shape)-1]
	return c.reshaped(v, 1, v.Size()/width, width)
}

// Linear takes x, the weight and the bias.
type Linear struct{}

// Build implements Layer.
func (Linear) Build(c Context, in []*ir.View) (Result, error) {
	x, w, shape := c.asRows(*in[0]), c.asRows(*in[1]), in[0].Shape
	y := c.plus(c.multiply(x, w.Transposed()), in[2])
	return Result{View: c.reshaped(y, ir.WithLength(shape, len(shape)-1, w.Shape[1])...), IsPlain: true, Backward: func(dy ir.View, wanted []bool) []ir.View {
		return separately(
			func(dy ir.View) ir.View { return c.reshaped(c.multiply(dy, w), shape...) },
			func(dy ir.View) ir.View { return c.reshaped(c.multiply(dy.Transposed(), x), in[1].Shape...) },
			func(dy ir.View) ir.View { return c.viewSumTo(in[2].Shape, dy) },
		)(c.asRows(dy), wanted)
	}}, nil
}

// MatMul takes two operands. Shape is that of the result.
type MatMul struct{ Shape []int }

// Build implements Layer.
func (l MatMul) Build(c Context, in []*ir.View) (Result, error) {
	batch := l.Shape[:len(l.Shape)-2]
	// If one matrix serves the whole batch, the batch's rows make one product. That also sums the matrix's gradient.
	isShared := ir.Size(in[1].Shape[:len(in[1].Shape)-2]) == 1
	matrixOf := func(v ir.View) []int { return v.Shape[len(v.Shape)-2:] }
	asBatch := func(v ir.View) ir.View {
		if isShared {
			return c.asRows(v)
		}
		return c.reshaped(broadcast(v, withLast(batch, matrixOf(v)...)), withLast([]int{ir.Size(batch)}, matrixOf(v)...)...)
	}
	gradientOf := func(operand, products ir.View) ir.View {
		if isShared {
			return c.reshaped(products, operand.Shape...)
		}
		return c.viewSumTo(operand.Shape, c.reshaped(products, withLast(batch, matrixOf(operand)...)...))
	}
	a, b := asBatch(*in[0]), asBatch(*in[1])
	return Result{View: c.reshaped(c.multiply(a, b), l.Shape...), IsPlain: true, Backward: func(dy ir.View, wanted []bool) []ir.View {
		return separately(
			func(dy ir.View) ir.View { return gradientOf(*in[0], c.multiply(dy, b.Transposed())) },
			func(dy ir.View) ir.View { return gradientOf(*in[1], c.multiply(a.Transposed(), dy)) },
		)(asBatch(dy), wanted)
	}}, nil
}
