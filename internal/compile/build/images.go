package build

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// Images always have the shape (batch, channels, height, width), and are stored in one of two orders. Dense images
// lie an image at a time. Channel-major images lie a channel at a time, which is how a Convolve writes them.

var swapBatchAndChannels = []int{1, 0, 2, 3}

// SwapBatchAndChannels exchanges the first two axes of images, which makes channel-major ones dense.
func SwapBatchAndChannels(images ir.View) ir.View { return images.Permute(swapBatchAndChannels) }

// IsChannelMajor reports whether images are stored a channel at a time, and are not dense.
func IsChannelMajor(images ir.View) bool {
	return !images.Dense() && SwapBatchAndChannels(images).Dense()
}

// Images adds a temporary for images, in either order.
func (b *Builder) Images(t ir.Type, shape []int, channelMajor bool) ir.View {
	if !channelMajor {
		return b.Temp(t, shape)
	}
	return SwapBatchAndChannels(b.Temp(t, []int{shape[1], shape[0], shape[2], shape[3]}))
}

// Unfold returns the columns of images.
func (b *Builder) Unfold(images *ir.View, w ir.Window) ir.View {
	op := ir.Unfold{Window: w}
	if b.Rewriter != nil {
		if columns, ok := b.Rewriter.Unfold(op, images); ok {
			return columns
		}
	}
	return b.Result(op, b.TypeOf(*images), w.ColumnsShape(images.Shape), b.Dense(images))
}

// Refold returns the gradient of images of the given shape, from that of their columns.
func (b *Builder) Refold(columns *ir.View, w ir.Window, shape []int) ir.View {
	op := ir.Refold{Window: w}
	if b.Rewriter != nil {
		if images, ok := b.Rewriter.Refold(op, shape, *columns); ok {
			return images
		}
	}
	return b.Result(op, b.TypeOf(*columns), shape, b.Dense(columns))
}
