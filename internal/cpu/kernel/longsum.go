package kernel

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// Stock adds float32s one after another, and a long sum then drifts: 12 Mi times 0.6 comes out 11%
// short. So a long sum is also taken in float64, together with the sum of its terms' magnitudes. Stock's
// result stands while it is within the tolerance, and the float64 one replaces it beyond that.

const (
	sumTolerance = 1e-4 // of the sum of the terms' magnitudes

	// mostSafeTerms is the longest sum that cannot drift past the tolerance, since each addition is off by at most 2⁻²⁴ of those magnitudes.
	mostSafeTerms = 1677
	// leastWideTerms is the shortest sum that is worth taking in float64, if it need not have stock's bits.
	leastWideTerms = 256
)

// IsLong reports whether a sum of so many terms must be taken in float64 too, in order to keep its accuracy.
func IsLong[T Float](terms int, accuracy ir.Accuracy) bool {
	return is[T, float32]() && accuracy != ir.InOrder && terms >= leastLong(accuracy)
}

func leastLong(accuracy ir.Accuracy) int {
	return choose(accuracy == ir.Accurate, leastWideTerms, mostSafeTerms+1)
}

// MostDrift bounds the error of a float32 sum of so many terms, relative to the sum of their magnitudes.
func MostDrift(terms int) float64 { return min(float64(terms)*0x1p-24, sumTolerance) }

// AccuracyOf returns the accuracy of a sum under graph.Fast, or without it.
func AccuracyOf(fast bool) ir.Accuracy { return choose(fast, ir.Accurate, ir.Checked) }

// wideSum is a sum in float64, and the sum of its terms' magnitudes.
type wideSum struct{ sum, magnitudes float64 }

func (w *wideSum) add(term float64) {
	w.sum += term
	w.magnitudes += math.Abs(term)
}

// addAll adds a run of terms, in any order.
func (w *wideSum) addAll(x []float32) {
	if len(x) >= 8*lanes && simd.Best != simd.None {
		var narrow [lanes]float32
		var sums, magnitudes [lanes]float64
		simd.AddColumns(narrow[:], sums[:], magnitudes[:], x, len(x)/lanes)
		for i := range lanes {
			w.sum, w.magnitudes = w.sum+sums[i], w.magnitudes+magnitudes[i]
		}
		x = x[len(x)/lanes*lanes:]
	}
	rest := *w // in registers
	for _, v := range x {
		rest.add(float64(v))
	}
	*w = rest
}

// chooseSum returns the result of a long sum: inOrder, which is stock's sum, if that is accurate enough, and otherwise w's.
func chooseSum[T Float](inOrder T, w wideSum, accuracy ir.Accuracy) T {
	if accuracy == ir.Accurate || math.Abs(float64(inOrder)-w.sum) > sumTolerance*w.magnitudes {
		return T(w.sum)
	}
	return inOrder
}

// lineSum follows a sum that a loop takes one term at a time. If the sum is long, it takes it in float64 too.
type lineSum[T Float] struct {
	wide     wideSum
	isLong   bool
	accuracy ir.Accuracy
}

func newLineSum[T Float](fast bool, terms int) lineSum[T] {
	return lineSum[T]{isLong: IsLong[T](terms, AccuracyOf(fast)), accuracy: AccuracyOf(fast)}
}

func (s *lineSum[T]) add(term T) {
	if s.isLong {
		s.wide.add(float64(term))
	}
}

func (s *lineSum[T]) finish(inOrder T) T {
	if s.isLong {
		return chooseSum(inOrder, s.wide, s.accuracy)
	}
	return inOrder
}

// LongSums is Fold for float32 sums that are long. It serves a range of the reduction's results.
type LongSums struct {
	sums             []float32
	wide, magnitudes []float64
	first            int // the index of sums[0] among the results
	accuracy         ir.Accuracy
}

// LongSumBytes is the scratch that LongSums takes for each result.
const LongSumBytes = 16

// StartLongSums begins the sums dst[first:end].
func StartLongSums(f ir.Fold, accuracy ir.Accuracy, dst []float32, first, end int, scratch []byte) LongSums {
	n := end - first
	wide := Elements[float64](scratch)[:2*n]
	clear(wide)
	Fill(dst[first:end], choose(f == ir.Sum, float32(math.Copysign(0, -1)), 0)) // -0 + x is x
	return LongSums{dst[first:end], wide[:n], wide[n:], first, accuracy}
}

// Add accumulates a block of the input, with arguments as for Fold.
func (l *LongSums) Add(p *Path, position int, block []float32) {
	for len(block) > 0 {
		r := p.Runs(position, len(block))
		at, x := r.At-l.first, block[:r.Rows*r.Cols]
		switch {
		case r.Col == 0 && r.Row == 1:
			l.addRows(at, r.Rows, x)
		case r.Col == 1 && r.Row == 0:
			l.addColumns(at, r.Cols, x)
		default:
			for row := range r.Rows {
				if line := x[row*r.Cols:][:r.Cols]; r.Col == 0 {
					l.addRows(at+row*r.Row, 1, line)
				} else {
					l.addColumns(at+row*r.Row, r.Cols, line)
				}
			}
		}
		block, position = block[len(x):], position+len(x)
	}
}

// addRows adds each of so many rows of x to its own sum, starting with sums[at].
func (l *LongSums) addRows(at, rows int, x []float32) {
	width := len(x) / rows
	if l.accuracy == ir.Accurate { // nothing is checked, so neither stock's sums nor the magnitudes are needed
		for row := range rows {
			l.wide[at+row] += simd.SumInFloat64(x[row*width:][:width])
		}
		return
	}
	addRows(false, l.sums[at:][:rows], x)
	for row := range rows {
		w := wideSum{l.wide[at+row], l.magnitudes[at+row]}
		w.addAll(x[row*width:][:width])
		l.wide[at+row], l.magnitudes[at+row] = w.sum, w.magnitudes
	}
}

// addColumns adds each of so many columns of x to its own sum, starting with sums[at].
func (l *LongSums) addColumns(at, cols int, x []float32) {
	sums, wide, magnitudes := l.sums[at:][:cols], l.wide[at:][:cols], l.magnitudes[at:][:cols]
	done := simd.AddColumns(sums, wide, magnitudes, x, len(x)/cols)
	for ; done < cols && len(x) > 0; x = x[cols:] {
		for i := done; i < cols; i++ {
			sums[i] += x[i]
			wide[i] += float64(x[i])
			magnitudes[i] += math.Abs(float64(x[i]))
		}
	}
}

// Finish writes the results.
func (l *LongSums) Finish() {
	for i, sum := range l.sums {
		l.sums[i] = chooseSum(sum, wideSum{l.wide[i], l.magnitudes[i]}, l.accuracy)
	}
}
