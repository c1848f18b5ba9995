package kernel

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// area is the rows and columns of a plane that a window with no dilation covers.
type area struct{ top, bottom, left, right int }

func areaAt(w *ir.Window, in Plane, down, across int) area {
	top, left := down*w.Stride[0]-w.Pad[0], across*w.Stride[1]-w.Pad[1]
	return area{max(top, 0), min(top+w.Size[0], in[0]), max(left, 0), min(left+w.Size[1], in[1])}
}

// MaxPool carries out ir.MaxPool for one plane. winners may be nil. As on stock, a
// NaN loses to any number, and a window of padding alone gives the least finite one.
func MaxPool[T Float](dst []T, winners []int32, plane []T, w *ir.Window, in Plane) {
	if singles, ok := any(dst).([]float32); ok && maxPoolVectors(singles, winners, any(plane).([]float32), w, in) {
		return
	}
	if w.Size == [2]int{2, 2} && w.Pad == [2]int{} && areaAt(w, in, w.Places[0]-1, w.Places[1]-1).size() == 4 && maxPool2x2(dst, winners, plane, w, in[1]) {
		return
	}
	for down := range w.Places[0] {
		for across := range w.Places[1] {
			a := areaAt(w, in, down, across)
			best, winner := -maxFinite[T](), -1
			for r := a.top; r < a.bottom; r++ {
				for at := r*in[1] + a.left; at < r*in[1]+a.right; at++ {
					if v := plane[at]; winner < 0 || v > best || best != best { //nolint:gocritic // the test for a NaN
						best, winner = v, at
					}
				}
			}
			dst[down*w.Places[1]+across] = best
			if winners != nil {
				winners[down*w.Places[1]+across] = int32(winner)
			}
		}
	}
}

func (a area) size() int { return max(a.bottom-a.top, 0) * max(a.right-a.left, 0) }

// maxPoolVectors is MaxPool with vector instructions. It reports false, and does nothing, if the window does not suit them.
func maxPoolVectors(dst []float32, winners []int32, plane []float32, w *ir.Window, in Plane) bool {
	p := simd.Pooling{Width: in[1], Left: -w.Pad[1], Cols: w.Size[1], Stride: w.Stride[1], Places: w.Places[1]}
	if !p.Suits(w.Size[0]) {
		return false
	}
	for down := range w.Places[0] {
		a, at := areaAt(w, in, down, 0), down*p.Places
		p.Max(dst[at:], winners[min(at, len(winners)):], plane, a.top, a.bottom)
	}
	return true
}

// maxPool2x2 is MaxPool for a window of 2 by 2 that never meets padding. It has no branch that depends on the
// numbers. It reports false if one of those may be a NaN, and its results are then not to be used.
func maxPool2x2[T Float](dst []T, winners []int32, plane []T, w *ir.Window, width int) bool {
	var sum T
	places, step := w.Places[1], w.Stride[1]
	for down := range w.Places[0] {
		at, row := down*w.Stride[0]*width, dst[down*places:][:places]
		for i := range row {
			upper, lower := (*[2]T)(plane[at:]), (*[2]T)(plane[at+width:])
			sum += (upper[0] + upper[1]) + (lower[0] + lower[1])
			a, b := oneIf(upper[1] > upper[0]), oneIf(lower[1] > lower[0])
			winner := at + a + (width+b-a)&-oneIf(lower[b&1] > upper[a&1])
			row[i] = plane[winner]
			if winners != nil {
				winners[down*places+i] = int32(winner)
			}
			at += step
		}
	}
	return !math.IsNaN(float64(sum))
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}

// Unpool carries out ir.Unpool for one plane.
func Unpool[T Float](plane, grad []T, winners []int32) {
	clear(plane)
	for i, at := range winners {
		if at >= 0 {
			plane[at] += grad[i]
		}
	}
}

// MeanPool carries out ir.MeanPool for one plane.
func MeanPool[T Float](fast bool, dst, plane []T, w *ir.Window, in Plane) {
	for down := range w.Places[0] {
		for across := range w.Places[1] {
			a := areaAt(w, in, down, across)
			var sum T
			long := newLineSum[T](fast, a.size())
			for r := a.top; r < a.bottom; r++ {
				for c := a.left; c < a.right; c++ {
					sum += plane[r*in[1]+c]
					long.add(plane[r*in[1]+c])
				}
			}
			dst[down*w.Places[1]+across] = long.finish(sum) / T(w.Size[0]*w.Size[1])
		}
	}
}

// MeanUnpool carries out ir.MeanUnpool for one plane.
func MeanUnpool[T Float](plane, grad []T, w *ir.Window, in Plane) {
	clear(plane)
	for down := range w.Places[0] {
		for across := range w.Places[1] {
			a := areaAt(w, in, down, across)
			share := grad[down*w.Places[1]+across] / T(w.Size[0]*w.Size[1])
			for r := a.top; r < a.bottom; r++ {
				for c := a.left; c < a.right; c++ {
					plane[r*in[1]+c] += share
				}
			}
		}
	}
}
