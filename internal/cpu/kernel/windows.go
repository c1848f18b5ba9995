package kernel

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// Plane is the height and the width of one channel of an image.
type Plane [2]int

// Size returns the number of its elements.
func (p Plane) Size() int { return p[0] * p[1] }

// tapRange returns the pixel at which the window starts along an axis, when it is at the given place,
// and the range of its elements, or taps, that are not over padding.
func tapRange(w *ir.Window, in Plane, axis, place int) (start, low, high int) {
	start, high = place*w.Stride[axis]-w.Pad[axis], w.Size[axis]
	for low < high && start+low*w.Dilation[axis] < 0 {
		low++
	}
	for high > low && start+(high-1)*w.Dilation[axis] >= in[axis] {
		high--
	}
	return start, low, high
}

// Unfold carries out ir.Unfold for one image.
func Unfold[T Float](columns, image []T, w *ir.Window, in Plane) {
	taps := w.Size[0] * w.Size[1]
	width := len(image) / in.Size() * taps
	for down := range w.Places[0] {
		top, r0, r1 := tapRange(w, in, 0, down)
		for across := range w.Places[1] {
			left, c0, c1 := tapRange(w, in, 1, across)
			row := columns[(down*w.Places[1]+across)*width:][:width]
			if (r1-r0)*(c1-c0) < taps {
				clear(row)
			}
			for plane, to := 0, 0; to < width; plane, to = plane+in.Size(), to+taps {
				for r := r0; r < r1; r++ {
					line, at := row[to+r*w.Size[1]:], plane+(top+r*w.Dilation[0])*in[1]+left
					for c := c0; c < c1; c++ {
						line[c] = image[at+c*w.Dilation[1]]
					}
				}
			}
		}
	}
}

// Refold carries out ir.Refold for one image.
func Refold[T Float](image, columns []T, w *ir.Window, in Plane) {
	clear(image)
	taps := w.Size[0] * w.Size[1]
	width := len(image) / in.Size() * taps
	for down := range w.Places[0] {
		top, r0, r1 := tapRange(w, in, 0, down)
		for across := range w.Places[1] {
			left, c0, c1 := tapRange(w, in, 1, across)
			row := columns[(down*w.Places[1]+across)*width:][:width]
			for plane, from := 0, 0; from < width; plane, from = plane+in.Size(), from+taps {
				for r := r0; r < r1; r++ {
					line, at := row[from+r*w.Size[1]:], plane+(top+r*w.Dilation[0])*in[1]+left
					for c := c0; c < c1; c++ {
						image[at+c*w.Dilation[1]] += line[c]
					}
				}
			}
		}
	}
}
