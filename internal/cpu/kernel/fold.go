package kernel

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// Fold joins a block of a reduction's input, which begins at a position, into
// dst. p visits the element of dst that each element of the input belongs to, with
// a stride of 0 or 1. The blocks that join into one element must come in order.
// If fast, a long run within a block is added in another order. A sum that [IsLong] needs [LongSums].
func Fold[T Float](f ir.Fold, fast bool, dst []T, p *Path, position int, block []T) {
	for len(block) > 0 {
		r := p.Runs(position, len(block))
		fresh, x := p.Fresh(position), block[:r.Rows*r.Cols]
		switch {
		case r.Col == 0 && r.Row == 1 && f.IsSum():
			sums := dst[r.At:][:r.Rows]
			if fresh {
				Fill(sums, choose(f == ir.Sum, T(math.Copysign(0, -1)), 0)) // -0 + x is x
			}
			addRows(fast, sums, x)
		default:
			for row := range r.Rows {
				foldRow(f, fast, fresh && (row == 0 || r.Row != 0), dst[r.At+row*r.Row:][:1+(r.Cols-1)*r.Col], x[row*r.Cols:][:r.Cols], r.Col)
			}
		}
		block, position = block[len(x):], position+len(x)
	}
}

func foldRow[T Float](f ir.Fold, fast, fresh bool, acc, x []T, stride int) {
	switch {
	case !fresh:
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
			if top := greatestOf(x); top != 0 { // which of two zeros wins depends on their order
				x = []T{top}
			}
		}
		for _, v := range x {
			acc[0] = extreme(f, acc[0], v)
		}
	case len(x) > 0:
		foldAcross(f, acc, x)
	}
}

// addRows adds each row of x to its sum. One sum waits for its last addition, so
// it takes four rows at a time.
func addRows[T Float](fast bool, sums, x []T) {
	width := len(x) / len(sums)
	if fast && width >= 256 && simd.Best != simd.None {
		for i := range sums {
			sums[i] += total(x[i*width:][:width])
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

func total[T Float](x []T) (sum T) {
	var vector [lanes]T
	for _, v := range x[simd.Fold(simd.Total, vector[:], x):] {
		sum += v
	}
	for _, v := range vector {
		sum += v
	}
	return sum
}

func foldAcross[T Float](f ir.Fold, acc, x []T) {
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
	}
}

func extreme[T Float](f ir.Fold, acc, v T) T {
	switch f {
	case ir.MaxFirst:
		return choose(v > acc, v, acc)
	case ir.MaxLast:
		return choose(acc > v, acc, v)
	case ir.MinFirst:
		return choose(v < acc, v, acc)
	default:
		return choose(acc < v, acc, v)
	}
}
