package lower

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// decodeGroupNorm serves the gradient too, whose operands are the input and the result's gradient.
func decodeGroupNorm(d decoder) rule {
	groups, epsilon, state := d.Int("numGroups"), d.Float("epsilon"), stock.Pointer[tensor.Dense](d.Fields, "mean")
	return func(b *builder, args []*value) (value, error) {
		if err := floatsOfOneShape(args...); err != nil {
			return value{}, err
		}
		shape := args[0].Shape
		if len(shape) < 2 || groups < 1 || shape[1]%groups != 0 {
			return value{}, fmt.Errorf("the channels of shape %v do not divide into %d groups", tensor.Shape(shape), groups)
		}
		x := tensorOf(b.denseAs(args[0], shape[0]*groups, shape[1]/groups, ir.Size(shape[2:])), args[0].dtype)
		key := normKey{state, b.at.operands[0]}
		s, ok := b.norms[key]
		if !ok {
			s = b.groupStatistics(x, epsilon)
			b.norms[key] = s
		}
		var y value
		if len(args) == 1 {
			y = b.normalised(x, s, func(grad value) value { return b.groupNormGradient(x, grad, s) })
		} else {
			y = b.groupNormGradient(x, b.reshaped(args[1], x.Shape), s)
		}
		return b.reshaped(&y, shape), nil
	}
}

// groupStatistics takes x as (groups, channels in each, the rest).
func (b *builder) groupStatistics(x value, epsilon float64) statistics {
	groups := x.Shape[0]
	if x.dtype == tensor.Float32 && !b.keepsStocksBits() {
		s, _ := b.remeasure(x, b.divided(b.fold(ir.SumFromZero, x, 1, 2), x.Size()/groups), epsilon, 1, 2)
		return s
	}
	perGroup := func() value { return x.viewed(b.Temp(b.TypeOf(x.View), []int{groups, 1, 1})) }
	mean, variance := perGroup(), perGroup()
	b.Emit(ir.Moments{}, []ir.View{mean.View, variance.View}, b.denseAs(&x, groups, x.Size()/groups))
	f := b.like(variance)
	s := statistics{mean: mean, scale: b.scaleFor(f.value(f.Apply(ir.Max, f.of(variance), f.Constant(0))), epsilon)}
	if x.dtype == tensor.Float32 {
		accurate, _ := b.remeasure(x, mean, epsilon, 1, 2)
		s, _ = b.bestOf(x, s, accurate, 1, 2)
	}
	return s
}

func (b *builder) groupNormGradient(x, grad value, s statistics) value {
	if x.dtype == tensor.Float32 { // it subtracts two sums that are as large as the mean
		s = b.recentred(s, kernel.MostDrift(x.Shape[1]+x.Shape[2]))
	}
	f := b.like(x)
	dot := b.fold(ir.SumFromZero, f.fold(ir.SumFromZero, f.Mul(f.of(grad), s.centred(f, x)), 2), 1)
	sum := b.fold(ir.SumFromZero, b.fold(ir.SumFromZero, grad, 2), 1)
	share := func(f formula) ir.Ref { return f.Div(f.Constant(1), f.Count(x.Shape[1]*x.Shape[2])) }

	f = b.like(sum)
	scale := f.of(s.scale)
	slope := f.value(f.Mul(f.Sub(f.Mul(f.of(sum), f.of(s.mean)), f.of(dot)), scale, scale, scale, share(f)))
	f = b.like(sum)
	offset := f.value(f.Sub(f.Mul(f.Apply(ir.Neg, f.of(slope)), f.of(s.mean)), f.Mul(f.of(sum), f.of(s.scale), share(f))))

	f = b.like(x)
	return f.value(f.Add(f.Add(f.Mul(f.of(s.scale), f.of(grad)), f.Mul(f.of(slope), s.centred(f, x))), f.of(offset)))
}
