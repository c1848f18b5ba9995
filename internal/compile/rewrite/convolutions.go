// Package rewrite replaces instructions with others that compute the same, as a back end's capabilities ask:
// [Convolutions] joins simple instructions into a composite one, and [Decompose] splits the composite ones that a back end lacks.
package rewrite

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Convolutions returns the rewrite that turns a Product of the columns of images, or the Refold of a Product, into one Convolve.
// Gorgonia builds a convolution and its two gradients from such pairs. The Unfold or Product that is
// replaced stays in the program, and is pruned unless something else reads it.
//
// It applies as b adds instructions, since a Convolve stores its result channel-major, and what reads that is laid out to match.
// It returns nil if b's target wants no convolutions.
func Convolutions(b *build.Builder) build.Rewriter {
	if b.Target.Convolutions == (ir.ConvolutionLimits{}) {
		return nil
	}
	return &convolutions{Builder: b, unfolded: map[ir.ID]unfolding{}, channelMajor: map[geometry]bool{}}
}

type convolutions struct {
	*build.Builder
	unfolded     map[ir.ID]unfolding // by the value of the columns
	channelMajor map[geometry]bool   // whether a convolution's images are, so that their gradient is stored likewise
}

// unfolding is where some columns come from.
type unfolding struct {
	images ir.View
	window ir.Window
}

// geometry is all that a convolution and the gradient of its images have in common.
type geometry struct {
	images [4]int
	window ir.Window
}

// wants reports whether the target wants a Convolve for images of the given shape.
func (c *convolutions) wants(images []int, w ir.Window) bool {
	limits := c.Target.Convolutions
	suitsFast := w.Size[0]*w.Size[1] <= limits.MaxFastTaps && w.Places != [2]int{1, 1}
	return c.Fast && suitsFast || limits.Accepts(images, w)
}

// Unfold adds the Unfold, and notes it for a later Product. A Convolve reads channel-major images where they lie.
func (c *convolutions) Unfold(op ir.Unfold, operand *ir.View) (ir.View, bool) {
	if !c.wants(operand.Shape, op.Window) {
		return ir.View{}, false
	}
	images, channelMajor := *operand, build.IsChannelMajor(*operand)
	var dense ir.View
	if channelMajor {
		dense = c.Copy(images)
	} else {
		dense = c.Dense(operand)
		images = dense
	}
	columns := c.Result(op, c.TypeOf(dense), op.ColumnsShape(dense.Shape), dense)
	c.unfolded[columns.Value] = unfolding{images, op.Window}
	c.channelMajor[geometry{[4]int(images.Shape), op.Window}] = channelMajor
	return columns, true
}

// Product matches columns × filtersᵀ, which is the convolution, and gradient × columns, which is the gradient of its filters.
func (c *convolutions) Product(op ir.Product, left, right ir.View) (ir.View, bool) {
	columns := right
	if op.TransB {
		columns = left
	}
	u, ok := c.unfolded[columns.Value]
	if !ok || op.Routine != ir.Gemm || op.TransA && op.TransB || !c.Covers(columns) ||
		!slices.Equal(columns.Shape, asMatrix(u.window.ColumnsShape(u.images.Shape))) {
		return ir.View{}, false
	}
	t, m, n := c.TypeOf(columns), left.Shape[1], right.Shape[2]
	if op.TransB {
		return c.Result(c.convolve(u.window, ir.ToResults), t, []int{1, n, m}, u.images, right.Transposed()).Transposed(), true
	}
	return c.Result(c.convolve(u.window, ir.ToFilters), t, []int{1, m, n}, u.images, left), true
}

// Refold matches the Refold of gradientᵀ × filters, which is the gradient of the images.
func (c *convolutions) Refold(op ir.Refold, shape []int, columns ir.View) (ir.View, bool) {
	if !c.Covers(columns) || !c.wants(shape, op.Window) {
		return ir.View{}, false
	}
	writer := c.writerOf(columns.Value)
	product, ok := writer.Op.(ir.Product)
	if !ok || product.Routine != ir.Gemm || product.TransB || !slices.Equal(writer.Out[0].Shape, asMatrix(columns.Shape)) {
		return ir.View{}, false
	}
	gradient, filters := writer.In[0], writer.In[1]
	if filters.Shape[1] > c.Target.Convolutions.MaxDepth {
		return ir.View{}, false
	}
	images := c.Images(c.TypeOf(columns), shape, c.channelMajor[geometry{[4]int(shape), op.Window}])
	c.Emit(c.convolve(op.Window, ir.ToImages), []ir.View{images}, filters, gradient.Transposed())
	return images, true
}

// writerOf returns the instruction that writes a temporary, or the zero Instr. It is nearly always one of the last.
func (c *convolutions) writerOf(id ir.ID) ir.Instr {
	for _, in := range slices.Backward(c.Instrs) {
		if len(in.Out) > 0 && in.Out[0].Value == id && !c.Values[id].External {
			return in
		}
	}
	return ir.Instr{}
}

func (c *convolutions) convolve(w ir.Window, to ir.ConvolveOutput) ir.Op {
	return ir.Convolve{Window: w, To: to, NoMinusZero: c.Target.NoMinusZero}
}

// asMatrix returns the shape of columns as a batch of one matrix, with a row for each place of each image.
func asMatrix(columns []int) []int { return []int{1, ir.Size(columns[:3]), columns[3]} }
