package lower

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/grad"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file is what batch norm and group norm share.
//
// In float32, stock's statistics can be far off. Its sums drift, and a mean that is large beside the
// spread cannot even be stored finely enough. So they are measured a second time, from the distances
// to a rough mean, which are small. A group whose output stock would get wrong takes those instead.

const (
	normTolerance = 1e-3    // how far a group's output may be off and still have stock's bits
	rounding      = 0x1p-23 // the relative error of a product and a sum in float32
)

// normKey identifies one use of a norm, for its gradient to find.
type normKey struct {
	state *tensor.Dense
	input *vertex
}

// statistics give a norm's output, which is ((x - centre) - mean) * scale. The optional centre takes the bulk of a large mean,
// and mean is then the small remainder. Where centre is 0, the arithmetic is stock's.
type statistics struct {
	centre      *value
	mean, scale value
}

// centred returns the term for x less the centre.
func (s statistics) centred(f formula, x value) ir.Ref {
	if s.centre == nil {
		return f.of(x)
	}
	return f.Sub(f.of(x), f.of(*s.centre))
}

// normalised applies statistics as stock does, with one product and one sum. Backprop calls gradient
// to get that of x from that of the result, which takes fewer passes than differentiating each instruction would.
func (b *builder) normalised(x value, s statistics, gradient func(dy value) value) value {
	f := b.like(s.mean)
	shift := f.value(f.Apply(ir.Neg, f.Mul(f.of(s.mean), f.of(s.scale))))
	f = b.like(x)
	y := f.value(f.Add(f.Mul(s.centred(f, x), f.of(s.scale)), f.of(shift)))
	if !y.Repeats() {
		b.customGradients[y.Value] = func(p *grad.Pass) { p.Add(x.View, gradient(tensorOf(p.Of(y.View), y.dtype)).View) }
	}
	return y
}

// keepsStocksBits reports whether the machine has stock's results to keep at all.
func (b *builder) keepsStocksBits() bool { return b.Target.StockBits && !b.graph.Fast }

// scaleFor returns 1 / √(variance + epsilon).
func (b *builder) scaleFor(variance value, epsilon float64) value {
	f := b.like(variance)
	return f.value(f.InverseSqrt(f.Add(f.of(variance), f.Constant(epsilon))))
}

// remeasure returns accurate statistics of x along some axes, given a rough mean, and the sum of the squared distances from the mean.
func (b *builder) remeasure(x, rough value, epsilon float64, axes ...int) (s statistics, squares value) {
	count := x.Size() / rough.Size()
	s.centre = &rough
	f := b.like(x)
	s.mean = b.divided(f.sum(ir.Accurate, s.centred(f, x), axes...), count)
	f = b.like(x)
	distance := f.Sub(s.centred(f, x), f.of(s.mean))
	squares = f.sum(ir.Accurate, f.Mul(distance, distance), axes...)
	s.scale = b.scaleFor(b.divided(squares, count), epsilon)
	return s, squares
}

// bestOf returns stock's statistics for each group whose output they keep within the tolerance, and the
// accurate ones for the others, for which isOff is 1.
func (b *builder) bestOf(x value, stock, accurate statistics, axes ...int) (s statistics, isOff value) {
	f := b.like(x)
	farthest := f.fold(ir.MaxFirst, f.Apply(ir.Abs, f.Sub(accurate.centred(f, x), f.of(accurate.mean))), axes...)

	f = b.like(stock.mean)
	byMean := f.Mul(f.Apply(ir.Abs, f.Sub(accurate.centred(f, stock.mean), f.of(accurate.mean))), f.of(stock.scale))
	byScale := f.Mul(f.Apply(ir.Abs, f.Sub(f.of(stock.scale), f.of(accurate.scale))), f.of(farthest))
	isOff = f.value(f.Apply(ir.Gt, f.Add(f.Add(byMean, byScale), stock.outputError(f, rounding)), f.Constant(normTolerance)))

	centre := b.either(isOff, *accurate.centre, number(0, x.dtype))
	return statistics{&centre, b.either(isOff, accurate.mean, stock.mean), b.either(isOff, accurate.scale, stock.scale)}, isOff
}

// outputError returns the term for how far the output is off, if numbers as large as the mean have the given relative error.
func (s statistics) outputError(f formula, relative float64) ir.Ref {
	return f.Mul(f.Apply(ir.Abs, f.of(s.mean)), f.of(s.scale), f.Constant(relative))
}

// recentred moves the mean into the centre, for each group in which such an error would pass the tolerance.
func (b *builder) recentred(s statistics, relative float64) statistics {
	before := number(0, s.mean.dtype)
	if s.centre != nil {
		before = *s.centre
	}
	f := b.like(s.mean)
	isOff := f.Apply(ir.Gt, s.outputError(f, relative), f.Constant(normTolerance))
	centre := f.value(f.Add(f.of(before), f.Apply(ir.Where, isOff, f.of(s.mean))))
	f = b.like(s.mean)
	return statistics{&centre, f.value(f.Sub(f.of(s.mean), f.Sub(f.of(centre), f.of(before)))), s.scale}
}

// either returns x where first is 1, and y where it is 0.
func (b *builder) either(first, x, y value) value {
	f := b.like(first)
	isFirst := f.of(first)
	return f.value(f.Add(f.Apply(ir.Where, isFirst, f.of(x)), f.Apply(ir.Where, f.Sub(f.Constant(1), isFirst), f.of(y))))
}
