package kernel

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// This file has the loops over one row from which the blocked instructions are made. They keep no order of stock's.

// AddScaled adds factor times x to dst, which must not overlap it.
func AddScaled[T Float](dst, x []T, factor T) {
	x = x[:len(dst)]
	for i := simd.Apply(simd.AddProduct, dst, x, []T{factor}); i < len(dst); i++ {
		dst[i] += x[i] * factor
	}
}

// Dot returns the dot product of x and y. scratch is at least as long as x.
func Dot[T Float](x, y, scratch []T) float64 {
	Binary(ir.Mul, scratch[:len(x)], x, y)
	return total(scratch[:len(x)])
}

// total adds short pieces of x in T, and their sums in float64.
func total[T Float](x []T) (sum float64) {
	const piece = 512
	for ; len(x) > piece; x = x[piece:] {
		sum += float64(sumInAnyOrder(x[:piece]))
	}
	return sum + float64(sumInAnyOrder(x))
}

// RunningSoftMax is the denominator of a softmax whose row arrives in pieces.
type RunningSoftMax[T Float] struct {
	Greatest T       // of the elements so far, or the most negative finite number
	Total    float64 // of exp(element - Greatest)
}

// NewRunningSoftMax returns that of no elements. Its Greatest is finite, so a row of -Inf gives zeros and not NaNs.
func NewRunningSoftMax[T Float]() RunningSoftMax[T] {
	return RunningSoftMax[T]{Greatest: -maxFinite[T]()}
}

// Add takes in a piece, and replaces each of its elements with exp(element - Greatest).
// It returns the factor by which that has shrunk for the earlier pieces.
func (r *RunningSoftMax[T]) Add(piece []T) (shrunk T) {
	before := r.Greatest
	if len(piece) >= lanes {
		r.Greatest = max(before, maxIgnoringNaNs(piece))
	} else {
		for _, x := range piece {
			r.Greatest = choose(x > r.Greatest, x, r.Greatest)
		}
	}
	ExpLess(piece, r.Greatest)
	return r.addTotal(before, total(piece))
}

// addTotal adds a piece's sum to Total, which was measured from the Greatest before. It returns the factor by which that has shrunk.
func (r *RunningSoftMax[T]) addTotal(before T, sum float64) (shrunk T) {
	shrunk = 1
	if r.Greatest != before && r.Total != 0 {
		shrunk = T(math.Exp(float64(before) - float64(r.Greatest)))
	}
	r.Total = r.Total*float64(shrunk) + sum
	return shrunk
}

// AddPieces calls Add for each of several softmaxes, whose short pieces are the rows of a block, and sets shrunk to what those return.
// It is quickest if a row is whole vectors long. scratch has an element for each row.
func AddPieces[T Float](softMaxes []RunningSoftMax[T], block, shrunk, scratch []T) {
	greatest, totals := scratch[:len(softMaxes)], shrunk[:len(softMaxes)]
	for row := range softMaxes {
		greatest[row] = softMaxes[row].Greatest
	}
	if !simd.LessGreatest(greatest, block) {
		for row, width := 0, len(block)/len(softMaxes); row < len(softMaxes); row++ {
			shrunk[row] = softMaxes[row].Add(block[row*width:][:width])
		}
		return
	}
	FastUnary(ir.Exp, block, block)
	simd.RowTotals(totals, block)
	for row := range softMaxes {
		r := &softMaxes[row]
		before := r.Greatest
		r.Greatest = greatest[row]
		shrunk[row] = r.addTotal(before, float64(totals[row]))
	}
}

// ExpLess replaces each element of x with exp(element - shift).
func ExpLess[T Float](x []T, shift T) {
	Binary(ir.Sub, x, x, []T{shift})
	FastUnary(ir.Exp, x, x)
}

// Scale multiplies x by factor.
func Scale[T Float](x []T, factor T) { Binary(ir.Mul, x, x, []T{factor}) }
