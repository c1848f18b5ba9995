package lower

import (
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// draw returns the random numbers of a node. They are the same however often a run asks.
func (b *builder) draw(op ir.Random, of *vertex, dt tensor.Dtype, shape []int) value {
	op.Stream = uint64(of.node.ID())
	return b.compute(op, dt, shape, b.randomKey())
}

// randomKey returns the input that the random numbers of a run depend on.
func (b *builder) randomKey() ir.View {
	if !b.program.Draws {
		b.program.Key, b.program.Draws = b.Add(ir.Value{Type: ir.Int64, Len: 1, External: true}), true
	}
	return ir.View{Value: b.program.Key}
}

// distributions is by the value of Gorgonia's randomness.
var distributions = map[int]ir.Distribution{0: ir.Uniform, 1: ir.Normal, 2: ir.Binomial}

func decodeRandom(d decoder) rule {
	distribution, isKnown := distributions[d.Enum("which")]
	op := ir.Random{Distribution: distribution, A: d.Float("a"), B: d.Float("b")}
	d.Missing = d.Missing || !isKnown
	return func(b *builder, _ []*value) (value, error) {
		form := bridge.DeclaredForm(b.at.node)
		if bridge.TypeOf(form.Dtype).Class != ir.Float || form.Kind == bridge.Boxed {
			return value{}, errors.ErrUnsupported
		}
		if op.Distribution == ir.Binomial && !(op.A >= 0 && op.A <= 1e12 && op.B >= 0 && op.B <= 1) {
			return value{}, fmt.Errorf("cannot draw %v trials with a chance of %v: want 0 to 1e12, and 0 to 1", op.A, op.B)
		}
		return b.draw(op, b.at, form.Dtype, form.Shape).asScalar(), nil
	}
}

// decodeDropout serves the gradient too, whose operands are the input, the result
// and its gradient. That draws the mask again, so nothing stores it.
func decodeDropout(d decoder) rule {
	rate, flag := d.Float("probability"), stock.Address[bool](d.Fields, "isTraining")
	if d.Missing {
		return nil
	}
	mode := stock.ClaimMode(flag, !d.graph.Eval)
	return func(b *builder, args []*value) (value, error) {
		x, forward := args[len(args)-1], b.at
		if len(args) > 1 {
			forward = b.at.operands[1]
		}
		if !b.training(mode) || rate == 0 {
			return *x, nil
		}
		if !(rate > 0 && rate <= 1) {
			return value{}, fmt.Errorf("its rate is %v, which is no probability", rate)
		}
		if err := floatsOfOneShape(x, args[0]); err != nil {
			return value{}, err
		}
		f := b.like(*x)
		keep := f.Constant(1 - rate)
		kept := f.Apply(ir.Lt, f.of(b.draw(ir.Random{B: 1}, forward, x.dtype, x.Shape)), keep)
		scaled := f.of(*x)
		if rate < 1 { // or else the slope of what is dropped would be 0 over 0
			scaled = f.Div(scaled, keep)
		}
		return f.value(f.Apply(ir.Where, kept, scaled)).inFormOf(x), nil
	}
}
