package lower

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
)

// Gorgonia builds a convolution, and each of its gradients, from a product and the
// columns of the images. Each such pair becomes one ir.Convolve, and the planner then
// drops the columns unless something else reads them.
//
// A Convolve stores its results a channel at a time, and pooling keeps that order.

// unfolding is where columns come from.
type unfolding struct {
	images ir.View
	window ir.Window
}

var channelsFirst = []int{1, 0, 2, 3}

// windowed identifies a convolution, for its gradient to find.
type windowed struct {
	shape  [4]int
	window ir.Window
}

// convolves reports whether a Convolve is the better way for images of a shape. It moves a run
// of places at a time, so those must not be short, and it saves nothing if the columns are the smaller.
func (b *builder) convolves(shape []int, w ir.Window) bool {
	taps, places := w.Size[0]*w.Size[1], w.Places[0]*w.Places[1]
	isOneRun := w.Stride == [2]int{1, 1} && w.Places[1] == shape[3]
	return (w.Places[1] >= 7 || isOneRun && places >= 16) && taps*places >= shape[2]*shape[3] && shape[1]*taps <= product.MostWhole && b.ownsProducts()
}

// unfold returns the columns of images.
func (b *builder) unfold(x *value, w ir.Window) value {
	shape := columnsOf(x.Shape, w)
	if !b.convolves(x.Shape, w) {
		return b.compute(ir.Unfold{Window: w}, x.dtype, shape, b.dense(x).View)
	}
	images := *x
	if !isByChannel(x) {
		images = b.dense(x)
	}
	dense := images
	if !dense.Dense() {
		dense = b.copied(images)
	}
	columns := b.compute(ir.Unfold{Window: w}, x.dtype, shape, dense.View)
	if b.unfolded == nil {
		b.unfolded, b.multiplied, b.byChannel = map[ir.ID]unfolding{}, map[ir.ID][2]ir.View{}, map[windowed]bool{}
	}
	b.unfolded[columns.Value] = unfolding{images.View, w}
	b.byChannel[windowed{[4]int(x.Shape), w}] = isByChannel(&images)
	return columns
}

// columns returns the unfolding that v is the matrix of.
func (b *builder) columns(v ir.View) (unfolding, bool) {
	u, ok := b.unfolded[v.Value]
	return u, ok && b.Covers(v) && slices.Equal(v.Shape, matrixOf(columnsOf(u.images.Shape, u.window)))
}

func matrixOf(columns []int) []int { return []int{1, ir.Size(columns[:3]), columns[3]} }

// convolution returns a product in which one factor is columns, if it is a convolution's.
func (b *builder) convolution(op ir.Product, dt tensor.Dtype, left, right ir.View) (value, bool) {
	if b.unfolded == nil {
		return value{}, false
	}
	to, other := ir.ToResults, right.Permute(swapped)
	u, ok := b.columns(left)
	if !op.TransB {
		to, other = ir.ToFilters, left
		u, ok = b.columns(right)
	}
	if !ok || op.Routine != ir.Gemm || op.TransA && op.TransB {
		return value{}, false
	}
	conv := ir.Convolve{Window: u.window, To: to, NoMinusZero: true}
	if to == ir.ToFilters {
		return b.compute(conv, dt, []int{1, left.Shape[1], right.Shape[2]}, u.images, other), true
	}
	z := b.compute(conv, dt, []int{1, right.Shape[2], left.Shape[1]}, u.images, other)
	return z.seenAs(z.Permute(swapped)), true
}

// refold returns the gradient of images of a shape, from that of their columns.
func (b *builder) refold(grad *value, w ir.Window, shape []int) value {
	factors, ok := b.multiplied[grad.Value]
	if ok && !grad.fixed && b.Covers(grad.View) && b.convolves(shape, w) {
		results, filters := factors[0], factors[1]
		if slices.Equal([]int{results.Shape[0], results.Shape[1], filters.Shape[2]}, matrixOf(grad.Shape)) && filters.Shape[1] <= product.MostWhole {
			images := b.planes(grad.dtype, shape, b.byChannel[windowed{[4]int(shape), w}])
			b.emit(ir.Convolve{Window: w, To: ir.ToImages, NoMinusZero: true}, []ir.View{images.View}, filters, results.Permute(swapped))
			return images
		}
	}
	return b.compute(ir.Refold{Window: w}, grad.dtype, shape, b.dense(grad).View)
}

// isByChannel reports whether images are stored a channel at a time, and not an image at a time.
func isByChannel(x *value) bool { return !x.fixed && !x.Dense() && x.Permute(channelsFirst).Dense() }

// planes returns a temporary for images, in either order.
func (b *builder) planes(dt tensor.Dtype, shape []int, byChannel bool) value {
	if !byChannel {
		return b.temp(dt, shape)
	}
	x := b.temp(dt, []int{shape[1], shape[0], shape[2], shape[3]})
	return x.seenAs(x.Permute(channelsFirst))
}

// stacked returns images as a dense view in either order, for an instruction that takes each plane by itself.
func (b *builder) stacked(x *value, byChannel bool) ir.View {
	if !byChannel {
		return b.dense(x).View
	}
	turned := x.seenAs(x.Permute(channelsFirst))
	return b.dense(&turned).View
}

// byPlanes adds such an instruction, with one result.
func (b *builder) byPlanes(op ir.Op, shape []int, byChannel bool, in ...*value) value {
	y := b.planes(in[0].dtype, shape, byChannel)
	views := make([]ir.View, len(in))
	for i, x := range in {
		views[i] = b.stacked(x, byChannel)
	}
	b.emit(op, []ir.View{b.stacked(&y, byChannel)}, views...)
	return y
}
