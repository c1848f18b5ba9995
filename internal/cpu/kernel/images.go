package kernel

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// Images presents a batch of images as the transpose of ir.Unfold's result, which is never stored whole. That matrix has
// a row for each channel and tap, and a column for each image and place. A tap is an element of the window, and a place is a position of it.
type Images[T Float] struct {
	Data                   []T
	Count, Channels        int
	NextImage, NextChannel int // strides; each plane is dense
	Plane                  Plane
	Window                 ir.Window
}

// Taps returns the size of the window, which is the number of rows for each channel.
func (im *Images[T]) Taps() int { return im.Window.Size[0] * im.Window.Size[1] }

// Places returns the number of the window's positions, which is the number of columns for each image.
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

// Unfold writes a part of the matrix to block, whose rows are pitch apart. The part begins at (row, col), and is rows by cols.
func (im *Images[T]) Unfold(block []T, pitch, row, rows, col, cols int) {
	im.slide(false, block, pitch, row, rows, col, cols)
}

// Refold is the gradient of Unfold. It adds a block of whole channels to the pixels, and may overwrite the block. If the blocks come
// from left to right, each pixel is added to in the order of the places, as on stock.
func (im *Images[T]) Refold(block []T, pitch, row, rows, col, cols int) {
	im.slide(true, block, pitch, row, rows, col, cols)
}

// strip describes the part of a row of the matrix that belongs to one image.
type strip struct {
	first, down, across int // the first place, and its row and column
	top, left           int // the pixel under the tap at place 0
	low, high           int // the columns of places at which the tap is within the plane's width
}

// slide is Unfold or Refold.
func (im *Images[T]) slide(isRefold bool, block []T, pitch, row, rows, col, cols int) {
	w, taps, places := &im.Window, im.Taps(), im.Places()
	isContiguous := w.Stride == [2]int{1, 1} && w.Places[1] == im.Plane[1]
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
				if isContiguous {
					slideContiguous(isRefold, line, im.plane(image, channel), &s, im.Plane[1])
				} else {
					slideStrided(isRefold, line, im.plane(image, channel), &s, w, im.Plane)
				}
			}
			done += n
		}
	}
}

// slideContiguous unfolds or refolds a strip if the stride is 1 and the output is as wide as the input. The strip
// is then one contiguous range of the plane, except at the places where the tap is over padding.
func slideContiguous[T Float](isRefold bool, line, plane []T, s *strip, width int) {
	offset := s.first + s.top*width + s.left
	from := min(max(-offset, 0), len(line))
	to := max(min(len(plane)-offset, len(line)), from)
	if !isRefold {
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
	if isRefold && from < to { // adding the padding's zeros changes no sum, since each began as +0
		pixels := plane[offset+from : offset+to]
		Binary(ir.Add, pixels, pixels, line[from:to])
	}
}

// slideStrided unfolds or refolds a strip of any window, a row of places at a time.
func slideStrided[T Float](isRefold bool, line, plane []T, s *strip, w *ir.Window, in Plane) {
	if !isRefold {
		clear(line)
	}
	for at, y := -s.across, s.top+s.down*w.Stride[0]; at < len(line); at, y = at+w.Places[1], y+w.Stride[0] {
		from, to := max(s.low, -at), min(s.high, len(line)-at)
		if y < 0 || y >= in[0] || from >= to {
			continue
		}
		run, pixels := line[at+from:at+to], plane[y*in[1]+s.left+from*w.Stride[1]:]
		switch {
		case !isRefold:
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
