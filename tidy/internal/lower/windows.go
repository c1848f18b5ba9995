package lower

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

func isImages(x *value) error {
	if len(x.Shape) != 4 || x.kind == Boxed {
		return fmt.Errorf("its operand has the shape %v, not that of a dense batch of images", tensor.Shape(x.Shape))
	}
	return nil
}

func floatImages(x *value) error {
	if !x.isFloat() {
		return fmt.Errorf("it takes floats, not %v", x.dtype)
	}
	return isImages(x)
}

// slider is a window that does not know its images yet.
type slider struct {
	ir.Window
	padding [2]int // on both sides together
}

func (d decoder) pair(name string) [2]int { return [2]int{d.int(name + "H"), d.int(name + "W")} }

func (d decoder) window() ir.Window {
	return ir.Window{Size: [2]int{d.int("h"), d.int("w")}, Stride: d.pair("stride"), Dilation: [2]int{1, 1}}
}

func (d decoder) convolution() slider {
	s := slider{Window: d.window()}
	s.Dilation, s.Pad = d.pair("dilation"), d.pair("pad")
	s.padding = [2]int{2 * s.Pad[0], 2 * s.Pad[1]}
	return s
}

// pooling keeps stock's swap of the sides of uneven padding, which programs may allow for.
func (d decoder) pooling() slider {
	s := slider{Window: d.window()}
	s.Pad = [2]int{d.int("padSouth"), d.int("padEast")}
	s.padding = [2]int{s.Pad[0] + d.int("padNorth"), s.Pad[1] + d.int("padWest")}
	return s
}

// over returns the window on images of a shape.
func (s slider) over(images []int) (ir.Window, error) {
	w := s.Window
	for axis, length := range images[2:] {
		room := length + s.padding[axis] - w.Dilation[axis]*(w.Size[axis]-1) - 1
		if w.Places[axis] = room/w.Stride[axis] + 1; w.Places[axis] < 1 || w.Size[axis] < 1 {
			return w, fmt.Errorf("a window of %v does not fit images of shape %v", w.Size, tensor.Shape(images))
		}
	}
	if images[2]*images[3] > math.MaxInt32 {
		return w, fmt.Errorf("an image of %d by %d has over 2³¹ pixels", images[2], images[3])
	}
	return w, nil
}

func (s slider) on(x *value) (ir.Window, error) {
	if err := floatImages(x); err != nil {
		return ir.Window{}, err
	}
	return s.over(x.Shape)
}

func columnsOf(images []int, w ir.Window) []int {
	return []int{images[0], w.Places[0], w.Places[1], images[1] * w.Size[0] * w.Size[1]}
}

func poolsOf(images []int, w ir.Window) []int {
	return []int{images[0], images[1], w.Places[0], w.Places[1]}
}

func isGradientOf(grad *value, shape []int) error {
	if !slices.Equal(grad.Shape, shape) {
		return fmt.Errorf("its gradient has the shape %v, not %v", tensor.Shape(grad.Shape), tensor.Shape(shape))
	}
	return floatImages(grad)
}

func decodeUnfold(d decoder) rule {
	s := d.convolution()
	return func(b *builder, args []*value) (value, error) {
		x := args[0]
		w, err := s.on(x)
		if err != nil {
			return value{}, err
		}
		return b.unfold(x, w), nil
	}
}

func decodeRefold(d decoder) rule {
	s, images := d.convolution(), []int{d.int("unpaddedB"), d.int("unpaddedC"), d.int("unpaddedH"), d.int("unpaddedW")}
	return func(b *builder, args []*value) (value, error) {
		grad := args[0]
		w, err := s.over(images)
		if err == nil {
			err = isGradientOf(grad, columnsOf(images, w))
		}
		if err != nil {
			return value{}, err
		}
		return b.refold(grad, w, images), nil
	}
}

// pooled is where the greatest elements under a window were.
type pooled struct {
	value
	window ir.Window
}

func decodeMaxPool(d decoder) rule {
	s := d.pooling()
	return func(b *builder, args []*value) (value, error) {
		x := args[0]
		w, err := s.on(x)
		if err != nil {
			return value{}, err
		}
		order := isByChannel(x)
		y, winners := b.planes(x.dtype, poolsOf(x.Shape, w), order), b.planes(tensor.Int32, poolsOf(x.Shape, w), order)
		b.emit(ir.MaxPool{Window: w}, []ir.View{b.stacked(&y, order), b.stacked(&winners, order)}, b.stacked(x, order))
		if b.winners == nil {
			b.winners = map[*vertex]pooled{}
		}
		b.winners[b.at] = pooled{winners, w}
		return y, nil
	}
}

// maxPoolGradient takes the input, the result and its gradient.
func maxPoolGradient(b *builder, args []*value) (value, error) {
	winners, ok := b.winners[b.at.operands[1]]
	if !ok {
		return value{}, errors.ErrUnsupported
	}
	grad := args[2]
	if err := isGradientOf(grad, winners.Shape); err != nil {
		return value{}, err
	}
	return b.byPlanes(ir.Unpool{Window: winners.window}, args[0].Shape, isByChannel(&winners.value), grad, &winners.value), nil
}

func decodeMeanPool(d decoder) rule {
	s := d.pooling()
	return func(b *builder, args []*value) (value, error) {
		x := args[0]
		w, err := s.on(x)
		if err != nil {
			return value{}, err
		}
		return b.byPlanes(ir.MeanPool{Window: w}, poolsOf(x.Shape, w), isByChannel(x), x), nil
	}
}

func decodeMeanPoolGradient(d decoder) rule {
	s := d.pooling()
	return func(b *builder, args []*value) (value, error) {
		x, grad := args[0], args[2]
		w, err := s.on(x)
		if err == nil {
			err = isGradientOf(grad, poolsOf(x.Shape, w))
		}
		if err != nil {
			return value{}, err
		}
		return b.byPlanes(ir.MeanUnpool{Window: w}, x.Shape, isByChannel(x), grad), nil
	}
}
