package layer

import (
	"fmt"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// RowNorm is a layer norm, and takes x, the scale and the bias. With RMS, it subtracts no mean.
type RowNorm struct {
	Eps float64
	RMS bool
}

// Build implements Layer.
func (l RowNorm) Build(c Context, in []*ir.View) (Result, error) {
	shape := in[0].Shape
	last := len(shape) - 1
	n := norm{Context: c, x: *in[0], axes: []int{last}, parameterShape: withAxes(shape[last:], len(shape))}
	if !l.RMS {
		n.centre()
	}
	n.setVariance(n.measureVariance(), l.Eps)
	return n.result(in[1], in[2]), nil
}

// BatchNorm takes x, the scale, the bias, the running mean and the running variance.
type BatchNorm struct {
	Momentum, Eps float64
	Frozen        bool
}

// Build implements Layer.
func (l BatchNorm) Build(c Context, in []*ir.View) (Result, error) {
	const meanOperand, varianceOperand = 3, 4
	x := *in[0]
	n := norm{Context: c, x: x, parameterShape: ir.WithLength(withAxes(nil, len(x.Shape)), 1, x.Shape[1])}
	mean, variance := n.parameter(in[meanOperand]), n.parameter(in[varianceOperand])
	if l.Frozen || !c.Training {
		n.means = []ir.View{mean}
		n.setVariance(variance, l.Eps)
		return n.result(in[1], in[2]), nil
	}
	n.axes = slices.Delete(ir.Axes(len(x.Shape)), 1, 2)
	if n.count() == 1 {
		return Result{}, fmt.Errorf("a batch of shape %v has one value for each channel, and so no variance to train on: use a larger batch, Frozen or graph.EvalMode", x.Shape)
	}
	n.centre()
	batchVariance := n.measureVariance()
	n.setVariance(batchVariance, l.Eps)
	moved := func(running ir.View, weight float64, batch ...ir.View) ir.View {
		f := c.Like(running)
		sum := f.Mul(f.Read(running), f.Constant(1-l.Momentum))
		for _, v := range batch {
			sum = f.Add(sum, f.Mul(f.Read(v), f.Constant(weight*l.Momentum)))
		}
		return c.reshaped(f.Value(sum), x.Shape[1])
	}
	r, unbiased := n.result(in[1], in[2]), float64(n.count())/float64(n.count()-1)
	r.Backward = func(dy ir.View, wanted []bool) []ir.View { return n.batchGradients(dy, in[1], in[2], wanted) }
	r.Updates = map[int]ir.View{meanOperand: moved(mean, 1, n.means...), varianceOperand: moved(variance, unbiased, batchVariance)}
	return r, nil
}

// norm is the normalisation of x, which subtracts means from it and multiplies it by a factor.
type norm struct {
	Context
	x              ir.View
	axes           []int // along which its statistics are measured; nil if they are given
	parameterShape []int // of the scale and the bias, with x's number of axes

	means  []ir.View // subtracted one after another
	factor ir.View
}

func (n *norm) parameter(v *ir.View) ir.View { return n.reshaped(*v, n.parameterShape...) }

// count returns how many elements each statistic is of.
func (n *norm) count() int {
	count := 1
	for _, axis := range n.axes {
		count *= n.x.Shape[axis]
	}
	return count
}

// sum adds a term along the norm's axes. A batch norm visits channel-major images a channel at a time, so that they stream.
func (n *norm) sum(term func(*build.Formula) ir.Ref) ir.View {
	f := n.Like(n.x)
	t := term(f)
	if len(f.Shape) != 4 || n.axes[0] != 0 || !build.IsChannelMajor(n.x) {
		return f.Sum(t, n.axes...)
	}
	f.PermuteInputs([]int{1, 0, 2, 3})
	f.Shape = build.SwapBatchAndChannels(n.x).Shape
	return n.reshaped(f.Sum(t, 1, 2, 3), n.parameterShape...)
}

// average returns the mean of a term along the norm's axes.
func (n *norm) average(term func(*build.Formula) ir.Ref) ir.View { return n.divided(n.sum(term)) }

// divided returns sums along the norm's axes, divided by the number of their terms.
func (n *norm) divided(sum ir.View) ir.View {
	f := n.Like(sum)
	return f.Value(f.Div(f.Read(sum), f.Count(n.count())))
}

func (n *norm) centred(f *build.Formula) ir.Ref {
	x := f.Read(n.x)
	for _, mean := range n.means {
		x = f.Sub(x, f.Read(mean))
	}
	return x
}

func (n *norm) normalised(f *build.Formula) ir.Ref { return f.Mul(n.centred(f), f.Read(n.factor)) }

// centre measures the mean. A float32 cannot hold a mean finely enough if that is large beside the spread, so what is left is measured too.
func (n *norm) centre() {
	n.means = append(n.means, n.average(n.centred))
	if n.TypeOf(n.x) == ir.Float32 {
		n.means = append(n.means, n.average(n.centred))
	}
}

func (n *norm) measureVariance() ir.View {
	return n.average(func(f *build.Formula) ir.Ref {
		distance := n.centred(f)
		return f.Mul(distance, distance)
	})
}

func (n *norm) setVariance(variance ir.View, eps float64) {
	f := n.Like(variance)
	n.factor = f.Value(f.InverseSqrt(f.Add(f.Read(variance), f.Constant(eps))))
}

// result normalises x, and applies the scale and the bias, of which either may be nil.
func (n *norm) result(scale, bias *ir.View) Result {
	scaled := func(f *build.Formula, term ir.Ref) ir.Ref {
		if scale == nil {
			return term
		}
		return f.Mul(term, f.Read(n.parameter(scale)))
	}
	f := n.Like(n.x)
	var y ir.Ref
	if n.axes == nil && scale != nil { // a frozen norm has one factor for each scale, so multiplying those first saves work
		perChannel := n.Like(n.factor)
		gain := perChannel.Value(scaled(perChannel, perChannel.Read(n.factor)))
		y = f.Mul(n.centred(f), f.Read(gain))
	} else {
		y = scaled(f, n.normalised(f))
	}
	if bias != nil {
		y = f.Add(y, f.Read(n.parameter(bias)))
	}
	return Result{View: f.Value(y), Backward: separately(
		func(dy ir.View) ir.View {
			return n.gradient(func(f *build.Formula) ir.Ref { return scaled(f, f.Read(dy)) })
		},
		func(dy ir.View) ir.View {
			f := n.Like(dy)
			return n.reshaped(n.sumTo(n.parameterShape, f, f.Mul(f.Read(dy), n.normalised(f))), scale.Shape...)
		},
		func(dy ir.View) ir.View { return n.reshaped(n.viewSumTo(n.parameterShape, dy), bias.Shape...) },
	)}
}

// gradient returns that of x, given the term for that of the normalised x. Measured statistics
// take away its mean, and its projection on the normalised x.
func (n *norm) gradient(given func(*build.Formula) ir.Ref) ir.View {
	f := n.Like(n.x)
	g := given(f)
	if n.axes != nil {
		if n.means != nil {
			g = f.Sub(g, f.Read(n.average(given)))
		}
		projection := n.average(func(f *build.Formula) ir.Ref { return f.Mul(given(f), n.normalised(f)) })
		g = f.Sub(g, f.Mul(n.normalised(f), f.Read(projection)))
	}
	return f.Value(f.Mul(g, f.Read(n.factor)))
}

// batchGradients is the Backward of a batch norm in training. Its scale is the same throughout each
// sum, so the two sums that are the gradients of the bias and the scale also serve for that of x.
func (n *norm) batchGradients(dy ir.View, scale, bias *ir.View, wanted []bool) []ir.View {
	ofBias := n.sum(func(f *build.Formula) ir.Ref { return f.Read(dy) })
	ofScale := n.sum(func(f *build.Formula) ir.Ref { return f.Mul(n.normalised(f), f.Read(dy)) })
	return separately(
		func(ir.View) ir.View {
			f := n.Like(n.x)
			g := f.Mul(n.normalised(f), f.Read(n.divided(ofScale)))
			g = f.Sub(f.Read(dy), f.Add(g, f.Read(n.divided(ofBias))))
			if scale != nil {
				g = f.Mul(g, f.Read(n.parameter(scale)))
			}
			return f.Value(f.Mul(g, f.Read(n.factor)))
		},
		func(ir.View) ir.View { return n.reshaped(ofScale, scale.Shape...) },
		func(ir.View) ir.View { return n.reshaped(ofBias, bias.Shape...) },
	)(dy, wanted)
}
