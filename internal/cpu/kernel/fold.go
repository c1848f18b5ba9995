package kernel

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// Fold accumulates a block of a reduction's input, which begins at position, into the results in dst.
// p gives the result that each element of the input belongs to, and its innermost stride is 0 or 1.
// The blocks for one result must come in order, and the first initialises it.
//
// If fast, it may add a long row in another order. A sum for which [IsLong] holds needs [LongSums] instead.
func Fold[T Float](f ir.Fold, fast bool, dst []T, p *Path, position int, block []T) {
	for len(block) > 0 {
		r := p.Runs(position, len(block))
		isFirst, x := p.IsFirstVisit(position), block[:r.Rows*r.Cols]
		switch {
		case r.Col == 0 && r.Row == 1 && f.IsSum():
			sums := dst[r.At:][:r.Rows]
			if isFirst {
				Fill(sums, choose(f == ir.Sum, T(math.Copysign(0, -1)), 0)) // -0 + x is x
			}
			addRows(fast, sums, x)
		case r.Col == 0 && (r.Row == 1 || r.Rows == 1) && !f.IsSum():
			foldExtremes(f, isFirst, dst[r.At:][:r.Rows], x)
		default:
			for row := range r.Rows {
				foldRow(f, fast, isFirst && (row == 0 || r.Row != 0), dst[r.At+row*r.Row:][:1+(r.Cols-1)*r.Col], x[row*r.Cols:][:r.Cols], r.Col)
			}
		}
		block, position = block[len(x):], position+len(x)
	}
}

// foldRow accumulates a row into acc: into its one element if stride is 0, and otherwise element by element.
func foldRow[T Float](f ir.Fold, fast, isFirst bool, acc, x []T, stride int) {
	switch {
	case !isFirst:
	case f == ir.SumFromZero:
		clear(acc)
	case f == ir.Sum && stride == 0:
		acc[0] = T(math.Copysign(0, -1))
	default:
		x = x[copy(acc, x):]
	}
	switch {
	case stride == 0 && f.IsSum():
		addRows(fast, acc, x)
	case stride == 0:
		if f == ir.MaxFirst && len(x) > 2*lanes {
			if top := maxIgnoringNaNs(x); top != 0 { // which of two zeros wins depends on their order
				x = []T{top}
			}
		}
		for _, v := range x {
			acc[0] = extreme(f, acc[0], v)
		}
	case len(x) > 0:
		foldColumns(f, acc, x)
	}
}

// addRows adds each row of x to its element of sums. It interleaves four rows,
// since each addition to one sum must wait for the one before.
func addRows[T Float](fast bool, sums, x []T) {
	width := len(x) / len(sums)
	if fast && width >= 256 && simd.Best != simd.None {
		for i := range sums {
			sums[i] += sumInAnyOrder(x[i*width:][:width])
		}
		return
	}
	for ; len(sums) >= 4; sums, x = sums[4:], x[4*width:] {
		a, b, c, d := sums[0], sums[1], sums[2], sums[3]
		second, third, fourth := x[width:][:width], x[2*width:][:width], x[3*width:][:width]
		for i, v := range x[:width] {
			a, b, c, d = a+v, b+second[i], c+third[i], d+fourth[i]
		}
		sums[0], sums[1], sums[2], sums[3] = a, b, c, d
	}
	for i, sum := range sums {
		for _, v := range x[i*width:][:width] {
			sum += v
		}
		sums[i] = sum
	}
}

// sumInAnyOrder adds with vector instructions.
func sumInAnyOrder[T Float](x []T) (sum T) {
	var vector [lanes]T
	for _, v := range x[simd.Fold(simd.Total, vector[:], x):] {
		sum += v
	}
	for _, v := range vector {
		sum += v
	}
	return sum
}

// foldColumns accumulates each element of x into that of acc.
func foldColumns[T Float](f ir.Fold, acc, x []T) {
	switch f {
	case ir.Sum, ir.SumFromZero:
		Binary(ir.Add, acc, acc, x)
	case ir.MaxFirst:
		Binary(ir.Max, acc, acc, x)
	case ir.MaxLast:
		Binary(ir.Max, acc, x, acc)
	case ir.MinFirst:
		Binary(ir.Min, acc, acc, x)
	case ir.MinLast:
		Binary(ir.Min, acc, x, acc)
	default:
		panic(unknownFold)
	}
}

const unknownFold = "kernel: fold.go lacks this ir.Fold"

// extreme returns whichever of acc and v a maximum or a minimum keeps.
func extreme[T Float](f ir.Fold, acc, v T) T {
	switch f {
	case ir.MaxFirst:
		return choose(v > acc, v, acc)
	case ir.MaxLast:
		return choose(acc > v, acc, v)
	case ir.MinFirst:
		return choose(v < acc, v, acc)
	case ir.MinLast:
		return choose(acc < v, acc, v)
	default:
		panic(unknownFold)
	}
}
