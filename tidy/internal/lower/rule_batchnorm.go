package lower

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// batchNorm is a G.BatchNormOp, which its gradient shares.
type batchNorm struct {
	momentum, epsilon float64
	mean, variance    *tensor.Dense // the running statistics
	mode              *stock.Mode
}

// runningStatistics are those of one batch norm, after the uses that are lowered so far.
type runningStatistics struct {
	batchNorm
	nextMean, nextVariance value
	updatedBy              *vertex
}

func decodeBatchNorm(d decoder) rule {
	n := batchNorm{
		momentum: d.Float("momentum"), epsilon: d.Float("epsilon"),
		mean: stock.Pointer[tensor.Dense](d.Fields, "runningMean"), variance: stock.Pointer[tensor.Dense](d.Fields, "runningVariance"),
	}
	flag := stock.Address[bool](d.Fields, "training")
	op, resets := d.op.(interface{ Reset() error })
	if d.Missing = d.Missing || !resets || n.mean == nil || n.variance == nil; d.Missing {
		return nil
	}
	n.mode = stock.ClaimMode(flag, !d.graph.Eval)
	// A new norm has a variance of 0, and counts on its first training machine to make that 1.
	nonzero := func(b byte) bool { return b != 0 }
	if !d.graph.Eval && !slices.ContainsFunc(n.mean.Raw, nonzero) && !slices.ContainsFunc(n.variance.Raw, nonzero) {
		d.Missing = op.Reset() != nil
	}
	return n.lower
}

// lower is the rule of the norm, whose operand is the input, and of its gradient, whose operands are the input and the result's gradient.
func (n batchNorm) lower(b *builder, args []*value) (value, error) {
	if err := floatsOfOneShape(args...); err != nil {
		return value{}, err
	}
	shape := args[0].Shape
	if len(shape) < 2 || shape[1] != n.mean.Size() || args[0].dtype != n.mean.Dtype() {
		return value{}, fmt.Errorf("it is for %d channels of %v, and its operand is a %v of shape %v", n.mean.Size(), n.mean.Dtype(), args[0].dtype, tensor.Shape(shape))
	}
	x, training := b.reshaped(args[0], around(shape, 1)), b.training(n.mode)
	key := normKey{n.mean, b.at.operands[0]}
	s, ok := b.norms[key]
	if !ok {
		s = n.statistics(b, x, training, len(args) == 1)
		b.norms[key] = s
	}
	var y value
	if len(args) == 1 {
		y = b.normalised(x, s, func(grad value) value { return b.batchNormGradient(x, grad, s, training) })
	} else {
		y = b.batchNormGradient(x, b.reshaped(args[1], x.Shape), s, training)
	}
	return b.reshaped(&y, shape), nil
}

// running returns the norm's running statistics, which become inputs at their first use.
func (n batchNorm) running(b *builder) *runningStatistics {
	if i := slices.IndexFunc(b.running, func(r *runningStatistics) bool { return r.mean == n.mean }); i >= 0 {
		return b.running[i]
	}
	read := func(d *tensor.Dense) value {
		x := b.input(Input{state: d, Layout: bridge.LayoutOf(d)})
		return b.reshaped(&x, []int{1, x.Size(), 1})
	}
	r := &runningStatistics{batchNorm: n, nextMean: read(n.mean), nextVariance: read(n.variance)}
	b.running = append(b.running, r)
	return r
}

// statistics returns those that normalise x, which has the shape (batch, channels, the rest). With updates, a training batch also updates the running ones.
func (n batchNorm) statistics(b *builder, x value, training, updates bool) statistics {
	r := n.running(b)
	if !training {
		s := statistics{mean: r.nextMean, scale: b.scaleFor(r.nextVariance, n.epsilon)}
		if x.dtype == tensor.Float32 {
			s = b.recentred(s, rounding)
		}
		return s
	}
	s, squares := n.measure(b, x)
	if updates {
		f := b.like(s.mean)
		mean := s.mean
		if s.centre != nil {
			mean = f.value(f.Add(f.of(*s.centre), f.of(mean)))
		}
		r.updatedBy, r.nextMean = b.at, n.movingAverage(b, r.nextMean, mean)
		if count := x.Shape[0] * x.Shape[2]; count > 1 { // one value says nothing of the variance
			r.nextVariance = n.movingAverage(b, r.nextVariance, b.divided(squares, count-1))
		}
	}
	return s
}

// measure returns a batch's statistics, and the sum of its squared distances from the mean.
func (n batchNorm) measure(b *builder, x value) (s statistics, squares value) {
	count, axes := x.Shape[0]*x.Shape[2], []int{0, 2}
	f := b.like(x)
	mean := b.divided(f.sum(ir.InOrder, f.of(x), axes...), count)
	if x.dtype == tensor.Float32 && !b.keepsStocksBits() {
		return b.remeasure(x, mean, n.epsilon, axes...)
	}
	f = b.like(x)
	distance := f.Sub(f.of(x), f.of(mean))
	squares = f.sum(ir.InOrder, f.Mul(distance, distance), axes...)
	s = statistics{mean: mean, scale: b.scaleFor(b.divided(squares, count), n.epsilon)}
	if x.dtype != tensor.Float32 {
		return s, squares
	}
	rough := mean
	if kernel.IsLong[float32](count, ir.Checked) { // stock's mean may then be too far off even to serve as the centre
		f = b.like(x)
		rough = b.divided(f.sum(ir.Accurate, f.of(x), axes...), count)
	}
	accurate, accurateSquares := b.remeasure(x, rough, n.epsilon, axes...)
	s, isOff := b.bestOf(x, s, accurate, axes...)
	return s, b.either(isOff, accurateSquares, squares)
}

func (n batchNorm) movingAverage(b *builder, running, batch value) value {
	f := b.like(running)
	momentum := f.Constant(n.momentum)
	return f.value(f.Add(f.Mul(momentum, f.of(batch)), f.Mul(f.Sub(f.Constant(1), momentum), f.of(running))))
}

// deliverStatistics has a successful run store the running statistics that it has updated.
func (b *builder) deliverStatistics() {
	for _, r := range b.running {
		if r.updatedBy == nil {
			continue
		}
		b.enter(r.updatedBy)
		store := func(into G.Value, x value) {
			x.stockShape = into.Shape().Clone()
			b.send(Delivery{Action: WriteInto, Into: &into}, &x)
		}
		store(r.mean, r.nextMean)
		store(r.variance, r.nextVariance)
	}
}

// batchNormGradient has two orders of arithmetic, as stock has for matrices and for images.
func (b *builder) batchNormGradient(x, grad value, s statistics, training bool) value {
	f := b.like(x)
	if !training {
		return f.value(f.Mul(f.of(grad), f.of(s.scale)))
	}
	count, isMatrix, axes := x.Shape[0]*x.Shape[2], x.Shape[2] == 1, []int{0, 2}
	var dot value
	if in, dy, mean := s.centred(f, x), f.of(grad), f.of(s.mean); isMatrix {
		dot = f.fold(ir.SumFromZero, f.Mul(f.Sub(in, mean), dy), axes...)
	} else {
		dot = f.fold(ir.SumFromZero, f.Sub(f.Mul(in, dy), f.Mul(mean, dy)), axes...)
	}
	meanGrad := b.divided(b.fold(ir.SumFromZero, grad, axes...), count)
	f = b.like(dot)
	scale := f.of(s.scale)
	slope := f.value(f.Div(f.Mul(f.of(dot), scale, scale), f.Count(count)))

	f = b.like(x)
	along := f.Mul(f.Sub(s.centred(f, x), f.of(s.mean)), f.of(slope))
	if isMatrix {
		return f.value(f.Mul(f.Sub(f.Sub(f.of(grad), along), f.of(meanGrad)), f.of(s.scale)))
	}
	return f.value(f.Mul(f.Sub(f.Sub(f.of(grad), f.of(meanGrad)), along), f.of(s.scale)))
}
