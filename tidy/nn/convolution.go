package nn

import (
	"cmp"
	"math"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/layer"
)

// ConvOptions are the options of [Conv2d].
type ConvOptions struct {
	// Each pair is for the height and then the width. A Stride or a Dilation of 0 means 1.
	// Padding is the zeros that are added on each side. None may be over 65,536.
	Stride, Padding, Dilation [2]int
	// Groups cuts the channels and the filters into so many groups, where each filter reads only the channels of its own. Zero means 1.
	// With a group for each channel the convolution is depthwise.
	Groups int
}

// Conv2d convolves the images x, of the shape (batch, channels, height, width), with the filters w, of the shape (filters,
// channels / groups, window height, window width). It adds b, which is (filters) or nil. The result is (batch, filters, height, width),
// where the last two count the places at which the window fits.
func Conv2d(x, w, b *G.Node, o ConvOptions) (*G.Node, error) {
	c := call{function: "Conv2d"}
	images, filters, groups := c.floats("x", x), c.floats("w", w), cmp.Or(o.Groups, 1)
	c.require(len(images) == 4 && len(filters) == 4, "x and w must have four axes")
	if c.vector("b", b, lengthOf(filters, 0)); c.err != nil {
		return nil, c.failure()
	}
	if c.require(groups > 0 && images[1]%groups == 0 && filters[0]%groups == 0, "%d channels and %d filters do not make %d groups", images[1], filters[0], groups) {
		c.require(filters[1] == images[1]/groups, "with Groups %d, the second axis of w must have the length %d", groups, images[1]/groups)
	}
	window := c.window(images[2:], filters[2:], o)
	return c.node(layer.Conv2d{Window: window, Groups: groups}, ir.WithLength(window.PooledShape(images), 1, filters[0]))
}

// window returns the window of the given size that o slides over a plane.
func (c *call) window(plane, size []int, o ConvOptions) ir.Window {
	const most = 1 << 16
	w := ir.Window{Size: [2]int(size), Pad: o.Padding}
	for axis := range 2 {
		stride, dilation, pad := cmp.Or(o.Stride[axis], 1), cmp.Or(o.Dilation[axis], 1), o.Padding[axis]
		isInRange := min(stride, dilation, pad) >= 0 && max(stride, dilation, pad) <= most
		c.require(isInRange, "the Stride %v, Padding %v and Dilation %v must be from 0 to %d", o.Stride, o.Padding, o.Dilation, most)
		room := int64(plane[axis]) + 2*int64(pad) - int64(dilation)*int64(size[axis]-1) - 1
		if c.require(room >= 0, "with Padding %v and Dilation %v, the window is larger than the images", o.Padding, o.Dilation) {
			w.Stride[axis], w.Dilation[axis], w.Places[axis] = stride, dilation, int(room/int64(stride))+1
		}
	}
	c.require(float64(plane[0])*float64(plane[1]) <= math.MaxInt32, "an image has over 2³¹ pixels")
	return w
}
