package lower

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

func isImages(x *value) error {
	if len(x.Shape) != 4 || x.kind == bridge.Boxed {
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

// windowSpec is a window whose number of places is not known yet, since that depends on the images.
type windowSpec struct {
	ir.Window
	padding [2]int // on both sides together
}

func (d decoder) pair(name string) [2]int { return [2]int{d.Int(name + "H"), d.Int(name + "W")} }

func (d decoder) window() ir.Window {
	return ir.Window{Size: [2]int{d.Int("h"), d.Int("w")}, Stride: d.pair("stride"), Dilation: [2]int{1, 1}}
}

func (d decoder) convolution() windowSpec {
	s := windowSpec{Window: d.window()}
	s.Dilation, s.Pad = d.pair("dilation"), d.pair("pad")
	s.padding = [2]int{2 * s.Pad[0], 2 * s.Pad[1]}
	return s
}

// pooling reads a pool's window. With uneven padding, stock puts the south and east padding first. Programs may depend on that, so it is kept.
func (d decoder) pooling() windowSpec {
	s := windowSpec{Window: d.window()}
	s.Pad = [2]int{d.Int("padSouth"), d.Int("padEast")}
	s.padding = [2]int{s.Pad[0] + d.Int("padNorth"), s.Pad[1] + d.Int("padWest")}
	return s
}

// over returns the window on images of a shape.
func (s windowSpec) over(images []int) (ir.Window, error) {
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

func (s windowSpec) on(x *value) (ir.Window, error) {
	if err := floatImages(x); err != nil {
		return ir.Window{}, err
	}
	return s.over(x.Shape)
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
		return tensorOf(b.Unfold(b.operandOf(x), w), x.dtype), nil
	}
}

func decodeRefold(d decoder) rule {
	s, images := d.convolution(), []int{d.Int("unpaddedB"), d.Int("unpaddedC"), d.Int("unpaddedH"), d.Int("unpaddedW")}
	return func(b *builder, args []*value) (value, error) {
		grad := args[0]
		w, err := s.over(images)
		if err == nil {
			err = isGradientOf(grad, w.ColumnsShape(images))
		}
		if err != nil {
			return value{}, err
		}
		return tensorOf(b.Refold(b.operandOf(grad), w, images), grad.dtype), nil
	}
}

// poolWinners is where the greatest elements under a window were.
type poolWinners struct {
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
		shape, channelMajor := w.PooledShape(x.Shape), isChannelMajor(x)
		y := tensorOf(b.Images(bridge.TypeOf(x.dtype), shape, channelMajor), x.dtype)
		winners := tensorOf(b.Images(ir.Int32, shape, channelMajor), tensor.Int32)
		b.Emit(ir.MaxPool{Window: w}, []ir.View{b.planes(&y, channelMajor), b.planes(&winners, channelMajor)}, b.planes(x, channelMajor))
		b.winners[b.at] = poolWinners{winners, w}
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
	return b.perPlane(ir.Unpool{Window: winners.window}, args[0].Shape, isChannelMajor(&winners.value), grad, &winners.value), nil
}

func decodeMeanPool(d decoder) rule {
	s := d.pooling()
	return func(b *builder, args []*value) (value, error) {
		x := args[0]
		w, err := s.on(x)
		if err != nil {
			return value{}, err
		}
		return b.perPlane(ir.MeanPool{Window: w}, w.PooledShape(x.Shape), isChannelMajor(x), x), nil
	}
}

func decodeMeanPoolGradient(d decoder) rule {
	s := d.pooling()
	return func(b *builder, args []*value) (value, error) {
		x, grad := args[0], args[2]
		w, err := s.on(x)
		if err == nil {
			err = isGradientOf(grad, w.PooledShape(x.Shape))
		}
		if err != nil {
			return value{}, err
		}
		return b.perPlane(ir.MeanUnpool{Window: w}, x.Shape, isChannelMajor(x), grad), nil
	}
}

func isChannelMajor(x *value) bool { return !x.isConstant && build.IsChannelMajor(x.View) }

// planes returns images as a dense view, for an instruction that takes each plane by itself and so works in either order.
func (b *builder) planes(x *value, channelMajor bool) ir.View {
	if channelMajor {
		x = new(x.viewed(build.SwapBatchAndChannels(x.View)))
	}
	return b.dense(x)
}

// perPlane adds such an instruction, with one result of the given shape.
func (b *builder) perPlane(op ir.Op, shape []int, channelMajor bool, in ...*value) value {
	y := tensorOf(b.Images(bridge.TypeOf(in[0].dtype), shape, channelMajor), in[0].dtype)
	views := make([]ir.View, len(in))
	for i, x := range in {
		views[i] = b.planes(x, channelMajor)
	}
	b.Emit(op, []ir.View{b.planes(&y, channelMajor)}, views...)
	return y
}
