package kernel

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// Images are a batch under a window, seen as a matrix: the transpose of ir.Unfold's
// result. It has a row for each channel and tap, and a column for each image and place.
type Images[T Float] struct {
	Data                   []T
	Count, Channels        int
	NextImage, NextChannel int // the planes are dense
	Plane                  Plane
	Window                 ir.Window
}

// Taps returns the rows that a channel has.
func (im *Images[T]) Taps() int { return im.Window.Size[0] * im.Window.Size[1] }

// Places returns the columns that an image has.
func (im *Images[T]) Places() int { return im.Window.Places[0] * im.Window.Places[1] }

func (im *Images[T]) plane(image, channel int) []T {
	return im.Data[image*im.NextImage+channel*im.NextChannel:][:im.Plane.Size()]
}

// Clear zeroes the planes of a range of rows and columns, which are whole channels and images.
func (im *Images[T]) Clear(fromRow, toRow, fromCol, toCol int) {
	for channel := fromRow / im.Taps(); channel < toRow/im.Taps(); channel++ {
		for image := fromCol / im.Places(); image < toCol/im.Places(); image++ {
			clear(im.plane(image, channel))
		}
	}
}

// Unfold writes so many rows and columns of the matrix to block, whose rows are pitch apart.
func (im *Images[T]) Unfold(block []T, pitch, row, rows, col, cols int) {
	im.slide(false, block, pitch, row, rows, col, cols)
}

// Refold adds a block of whole channels to the pixels, and spoils it. If the blocks come
// from left to right, each pixel is added to in the order of the places, as on stock.
func (im *Images[T]) Refold(block []T, pitch, row, rows, col, cols int) {
	im.slide(true, block, pitch, row, rows, col, cols)
}

// strip is the part of a row that is for one image, and where its tap lies.
type strip struct {
	first, down, across int // the first place, and its row and column
	top, left           int // the pixel under the tap at place 0
	low, high           int // the columns of places at which the tap is within the plane's width
}

func (im *Images[T]) slide(back bool, block []T, pitch, row, rows, col, cols int) {
	w, taps, places := &im.Window, im.Taps(), im.Places()
	isShift := w.Stride == [2]int{1, 1} && w.Places[1] == im.Plane[1]
	for tap := taps - 1; tap >= 0; tap-- { // a later place reaches a pixel by an earlier tap
		s := strip{top: tap/w.Size[1]*w.Dilation[0] - w.Pad[0], left: tap%w.Size[1]*w.Dilation[1] - w.Pad[1]}
		s.high = min(max(im.Plane[1]-s.left+w.Stride[1]-1, 0)/w.Stride[1], w.Places[1])
		s.low = min((max(-s.left, 0)+w.Stride[1]-1)/w.Stride[1], s.high)
		firstChannel := (row - tap + taps - 1) / taps
		image, place := col/places, col%places
		for done := 0; done < cols; image, place = image+1, 0 {
			n := min(places-place, cols-done)
			s.first, s.down, s.across = place, place/w.Places[1], place%w.Places[1]
			for channel := firstChannel; channel*taps+tap < row+rows; channel++ {
				line := block[(channel*taps+tap-row)*pitch+done:][:n]
				if isShift {
					shifted(back, line, im.plane(image, channel), &s, im.Plane[1])
				} else {
					strided(back, line, im.plane(image, channel), &s, w, im.Plane)
				}
			}
			done += n
		}
	}
}

// shifted is for places that lie as the pixels do. A line is then one run of the
// plane, but for the places at which the tap has passed an edge.
func shifted[T Float](back bool, line, plane []T, s *strip, width int) {
	offset := s.first + s.top*width + s.left
	from := min(max(-offset, 0), len(line))
	to := max(min(len(plane)-offset, len(line)), from)
	if !back {
		clear(line[:from])
		clear(line[to:])
		if from < to {
			copy(line[from:to], plane[offset+from:])
		}
	}
	for outside := s.high; outside < width+s.low; outside++ {
		at := outside - s.across
		if at >= width {
			at -= width
		} else if at < 0 {
			at += width
		}
		for ; at < len(line); at += width {
			line[at] = 0
		}
	}
	if back && from < to { // a sum that began as +0 is the same with another 0
		pixels := plane[offset+from : offset+to]
		Binary(ir.Add, pixels, pixels, line[from:to])
	}
}

func strided[T Float](back bool, line, plane []T, s *strip, w *ir.Window, in Plane) {
	if !back {
		clear(line)
	}
	for at, y := -s.across, s.top+s.down*w.Stride[0]; at < len(line); at, y = at+w.Places[1], y+w.Stride[0] {
		from, to := max(s.low, -at), min(s.high, len(line)-at)
		if y < 0 || y >= in[0] || from >= to {
			continue
		}
		run, pixels := line[at+from:at+to], plane[y*in[1]+s.left+from*w.Stride[1]:]
		switch {
		case !back:
			moveRun(run, 1, pixels, w.Stride[1], len(run))
		case w.Stride[1] == 1:
			Binary(ir.Add, pixels[:len(run)], pixels, run)
		default:
			for i, x := range run {
				pixels[i*w.Stride[1]] += x
			}
		}
	}
}
