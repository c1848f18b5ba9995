package backendtest

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file has the references of the instructions that slide a window over images.

// tap is one element of a window at one of its places, and the pixel that lies under it.
type tap struct {
	image, channel int
	down, across   int // the window's place
	depth          int // the index along the last axis of the columns
	position       int // the pixel's index in its plane
	pixel          *float64
}

// inColumns returns t's element of what an Unfold writes.
func (t tap) inColumns(columns array) *float64 { return columns.at(t.image, t.down, t.across, t.depth) }

// inPooled returns t's element of what a pooling writes.
func (t tap) inPooled(pooled array) *float64 { return pooled.at(t.image, t.channel, t.down, t.across) }

// eachTap visits every tap that is not over padding.
func eachTap(w ir.Window, images array, visit func(tap)) {
	height, width := images.shape[2], images.shape[3]
	eachIndex([]int{images.shape[0], images.shape[1], w.Places[0], w.Places[1], w.Size[0], w.Size[1]}, func(i []int) {
		row := i[2]*w.Stride[0] - w.Pad[0] + i[4]*w.Dilation[0]
		column := i[3]*w.Stride[1] - w.Pad[1] + i[5]*w.Dilation[1]
		if row >= 0 && row < height && column >= 0 && column < width {
			visit(tap{
				image: i[0], channel: i[1], down: i[2], across: i[3], depth: (i[1]*w.Size[0]+i[4])*w.Size[1] + i[5],
				position: row*width + column, pixel: images.at(i[0], i[1], row, column),
			})
		}
	})
}

func (o operands) unfold() error {
	eachTap(o.op.(ir.Unfold).Window, o.in[0], func(t tap) { *t.inColumns(o.out[0]) = *t.pixel })
	return nil
}

func (o operands) refold() error {
	eachTap(o.op.(ir.Refold).Window, o.out[0], func(t tap) { *t.pixel += *t.inColumns(o.in[0]) })
	return nil
}

func (o operands) convolve() error {
	op := o.op.(ir.Convolve)
	images, filters, results := o.in[0], o.in[1], o.out[0]
	switch op.To {
	case ir.ToResults:
	case ir.ToFilters:
		filters, results = o.out[0], o.in[1]
	case ir.ToImages:
		images, filters, results = o.out[0], o.in[0], o.in[1]
	default:
		return missingRow(op.To, "of a convolution's outputs", "windows.go")
	}
	eachTap(op.Window, images, func(t tap) {
		place := (t.image*op.Places[0]+t.down)*op.Places[1] + t.across
		for filter := range filters.shape[1] {
			convolveTap(op.To, t.pixel, filters.at(0, filter, t.depth), results.at(0, filter, place))
		}
	})
	return nil
}

// convolveTap adds the product of two of the numbers to the one that to names.
func convolveTap(to ir.ConvolveOutput, pixel, weight, result *float64) {
	switch to {
	case ir.ToResults:
		*result += *pixel * *weight
	case ir.ToFilters:
		*weight += *pixel * *result
	case ir.ToImages:
		*pixel += *weight * *result
	}
}

func (o operands) maxPool() error {
	maxima, winners := o.out[0], zeros(o.out[0].shape)
	if len(o.out) > 1 {
		winners = o.out[1]
	}
	for i := range winners.elements {
		maxima.elements[i], winners.elements[i] = choose(o.compute == ir.Float32, -math.MaxFloat32, -math.MaxFloat64), -1
	}
	eachTap(o.op.(ir.MaxPool).Window, o.in[0], func(t tap) {
		if best, winner := t.inPooled(maxima), t.inPooled(winners); *winner < 0 || *t.pixel > *best {
			*best, *winner = *t.pixel, float64(t.position)
		}
	})
	return nil
}

func (o operands) unpool() error {
	gradient, winners, images := o.in[0], o.in[1], o.out[0]
	eachIndex(gradient.shape, func(i []int) {
		if position, width := int(*winners.at(i...)), images.shape[3]; position >= 0 {
			*images.at(i[0], i[1], position/width, position%width) += *gradient.at(i...)
		}
	})
	return nil
}

func (o operands) meanPool() error {
	w := o.op.(ir.MeanPool).Window
	eachTap(w, o.in[0], func(t tap) { *t.inPooled(o.out[0]) += *t.pixel / float64(w.Size[0]*w.Size[1]) })
	return nil
}

func (o operands) meanUnpool() error {
	w := o.op.(ir.MeanUnpool).Window
	eachTap(w, o.out[0], func(t tap) { *t.pixel += *t.inPooled(o.in[0]) / float64(w.Size[0]*w.Size[1]) })
	return nil
}
