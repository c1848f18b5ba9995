package layer

import (
	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Conv2d takes the images, the filters and the bias.
type Conv2d struct {
	Window ir.Window
	Groups int
}

// Build implements Layer.
func (l Conv2d) Build(c Context, in []*ir.View) (Result, error) {
	x, w, perChannel := *in[0], *in[1], []int{in[1].Shape[0], 1, 1}
	var r Result
	if l.Groups > 1 && w.Shape[1] == 1 {
		r = l.depthwise(c, x, w)
	} else {
		r = l.grouped(c, x, w)
	}
	if in[2] == nil {
		return r, nil
	}
	withoutBias := r.Backward
	r.View = c.plus(r.View, new(c.reshaped(*in[2], perChannel...)))
	r.Backward = func(dy ir.View, wanted []bool) []ir.View {
		gradients := withoutBias(dy, wanted)
		if wanted[2] {
			gradients[2] = c.reshaped(c.viewSumTo(perChannel, dy), in[2].Shape...)
		}
		return gradients
	}
	return r, nil
}

// depthwise stores its result, and the gradient of the images, in the order of the images.
func (l Conv2d) depthwise(c Context, x, w ir.View) Result {
	withDensePlanes := func(v ir.View) ir.View {
		if v.HasDensePlanes() {
			return v
		}
		return c.Copy(v)
	}
	x = withDensePlanes(x)
	t, filters := c.TypeOf(x), c.DenseAs(new(w), []int{w.Shape[0], w.Size() / w.Shape[0]})
	images := func(to ir.ConvolveOutput, shape []int, in ...ir.View) ir.View {
		out := c.Images(t, shape, build.IsChannelMajor(x))
		c.Emit(ir.Depthwise{Window: l.Window, To: to}, []ir.View{out}, in...)
		return out
	}
	y := images(ir.ToResults, ir.WithLength(l.Window.PooledShape(x.Shape), 1, w.Shape[0]), x, filters)
	return Result{View: y, Backward: func(dy ir.View, wanted []bool) []ir.View {
		return separately(
			func(dy ir.View) ir.View { return images(ir.ToImages, x.Shape, filters, dy) },
			func(dy ir.View) ir.View {
				return c.reshaped(c.Result(ir.Depthwise{Window: l.Window, To: ir.ToFilters}, t, filters.Shape, x, dy), w.Shape...)
			},
		)(withDensePlanes(dy), wanted)
	}}
}

// grouped convolves each group by itself, and joins the results.
func (l Conv2d) grouped(c Context, x, w ir.View) Result {
	part := func(v ir.View, axis, group int) ir.View {
		length := v.Shape[axis] / l.Groups
		return v.Slice(axis, group*length, length, 1)
	}
	// Channels are joined a channel at a time, which is how a Convolve stores them.
	joinChannels := func(parts []ir.View) ir.View {
		for i := range parts {
			parts[i] = build.SwapBatchAndChannels(parts[i])
		}
		return build.SwapBatchAndChannels(c.Concat(parts, 0))
	}
	groups, results := make([]Result, l.Groups), make([]ir.View, l.Groups)
	for i := range groups {
		groups[i] = l.plain(c, part(x, 1, i), part(w, 0, i))
		results[i] = groups[i].View
	}
	return Result{View: joinChannels(results), IsPlain: true, Backward: func(dy ir.View, wanted []bool) []ir.View {
		var ofImages, ofFilters []ir.View
		for i, group := range groups {
			gradients := group.Backward(part(dy, 1, i), wanted)
			ofImages, ofFilters = append(ofImages, gradients[0]), append(ofFilters, gradients[1])
		}
		return separately(
			func(ir.View) ir.View { return joinChannels(ofImages) },
			func(ir.View) ir.View { return c.Concat(ofFilters, 0) },
		)(dy, wanted)
	}}
}

// plain is a convolution with one group, as products with the images' columns. Package rewrite makes each a Convolve, if the back end wants that.
func (l Conv2d) plain(c Context, x, w ir.View) Result {
	unfolded := c.Unfold(&x, l.Window)
	columns, count := c.asRows(unfolded), w.Shape[0]
	filters := c.DenseAs(new(w), []int{1, count, columns.Shape[2]})
	y := c.Product(ir.Gemm, build.Matrices(columns, false), &build.Factor{View: filters, Shape: filters.Shape, Transposed: true, InPlace: c.Values[filters.Value].External})
	y = c.reshaped(y, ir.WithLength(unfolded.Shape, 3, count)...).Permute([]int{0, 3, 1, 2})
	return Result{View: y, Backward: func(dy ir.View, wanted []bool) []ir.View {
		return separately(
			func(dy ir.View) ir.View {
				return c.Refold(new(c.reshaped(c.multiply(dy.Transposed(), filters), unfolded.Shape...)), l.Window, x.Shape)
			},
			func(dy ir.View) ir.View { return c.reshaped(c.multiply(dy, columns), w.Shape...) },
		)(c.reshaped(build.SwapBatchAndChannels(dy), 1, count, columns.Shape[1]), wanted)
	}}
}
