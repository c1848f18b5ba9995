package kernel

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// Integer is any of Go's integer types that stock can order.
type Integer interface {
	int | int8 | int16 | int32 | int64 | uint | uint8 | uint16 | uint32 | uint64
}

// Search is an Argmax or an Argmin along the middle axis of an array whose shape is (any, Size, Inner).
// A line is the Size elements that give one result. Of equal elements, the first wins.
type Search struct {
	IsMax       bool
	Size, Inner int
}

// FindIntegers sets dst to the results of s on x, beginning with that of the line first.
func FindIntegers[T Integer](s Search, dst []int, x []T, first int) {
	for i := range dst {
		line := lineOf(s, x, first+i)
		best, at := line[0], 0
		for j := s.Inner; j < len(line); j += s.Inner {
			if beats(s.IsMax, line[j], best) {
				best, at = line[j], j
			}
		}
		dst[i] = at / s.Inner
	}
}

// FindFloats is FindIntegers for floats. As on stock, a search ends at the first NaN, or infinity that
// nothing can beat, after the line's first element. If it meets neither, a NaN in the first place wins.
func FindFloats[T Float](s Search, dst []int, x []T, first int) {
	switch {
	case s.Inner == 1 && s.Size > simd.LongestSearch:
		for i := range dst {
			dst[i] = findInLongRow(s.IsMax, lineOf(s, x, first+i))
		}
	case s.Inner == 1 && simd.FindExtremes(s.IsMax, dst, x[first*s.Size:][:len(dst)*s.Size]):
	default:
		Fill(dst, -1)
	}
	for i, at := range dst {
		if at < 0 {
			dst[i] = findFloat(s.IsMax, lineOf(s, x, first+i), s.Inner)
		}
	}
}

// lineOf returns the elements of x from the first of a line to its last.
func lineOf[T any](s Search, x []T, line int) []T {
	return x[line/s.Inner*s.Size*s.Inner+line%s.Inner:][:(s.Size-1)*s.Inner+1]
}

func beats[T Integer | Float](isMax bool, x, best T) bool {
	return isMax && x > best || !isMax && x < best
}

// findFloat is FindFloats in plain Go, for one line whose elements are step apart.
func findFloat[T Float](isMax bool, line []T, step int) int {
	unbeatable := T(math.Inf(choose(isMax, 1, -1)))
	best, at := line[0], 0
	for i := step; i < len(line); i += step {
		if !beats(isMax, unbeatable, line[i]) {
			return i / step
		}
		if beats(isMax, line[i], best) {
			best, at = line[i], i
		}
	}
	return at / step
}

// findInLongRow is simd.FindExtremes for one row that is too long for it. It gives -1 if there is no vector code.
func findInLongRow[T Float](isMax bool, row []T) (at int) {
	var found [1]int
	for from := 0; from < len(row); from += simd.LongestSearch {
		from = min(from, len(row)-simd.LongestSearch) // the last piece moves back, and repeats some work
		if !simd.FindExtremes(isMax, found[:], row[from:][:simd.LongestSearch]) || found[0] < 0 {
			return -1
		}
		if beats(isMax, row[from+found[0]], row[at]) {
			at = from + found[0]
		}
	}
	return at
}

// foldExtremes accumulates each row of x into its element of acc, by a maximum or a minimum.
// Vector code picks the row's extreme element, which then stands for the whole row.
func foldExtremes[T Float](f ir.Fold, isFirst bool, acc, x []T) {
	var batch [64]int
	isMax, takesLast := f == ir.MaxFirst || f == ir.MaxLast, f == ir.MaxLast || f == ir.MinLast
	width := len(x) / len(acc)
	for results := range slices.Chunk(acc, len(batch)) {
		found := batch[:len(results)]
		hasVectors := simd.FindExtremes(isMax, found, x[:len(found)*width])
		for i, at := range found {
			row := x[i*width:][:width]
			if !hasVectors || at < 0 {
				foldRow(f, false, isFirst, results[i:i+1], row, 0)
				continue
			}
			best := row[at]
			if best == 0 && takesLast { // equal elements differ only in the sign of a zero
				best = lastZero(row)
			}
			if !isFirst {
				best = extreme(f, results[i], best)
			}
			results[i] = best
		}
		x = x[len(found)*width:]
	}
}

// lastZero returns the last of the zeros in x, which has one.
func lastZero[T Float](x []T) T {
	at := len(x) - 1
	for x[at] != 0 {
		at--
	}
	return x[at]
}

// FoldIntegers returns the sum, the maximum or the minimum of x, which is not empty. A sum wraps around.
func FoldIntegers[T Integer](f ir.Fold, x []T) (sum T) {
	switch {
	case f == ir.MaxFirst || f == ir.MaxLast:
		return slices.Max(x)
	case !f.IsSum():
		return slices.Min(x)
	}
	for _, v := range x {
		sum += v
	}
	return sum
}
