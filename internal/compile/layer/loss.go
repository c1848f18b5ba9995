package layer

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// CrossEntropy takes the logits and the labels.
type CrossEntropy struct{}

// Build implements Layer.
func (CrossEntropy) Build(c Context, in []*ir.View) (Result, error) {
	logits := *in[0]
	last := len(logits.Shape) - 1
	l := c.newLoss(c.TypeOf(logits), in[1], logits.Shape[last], ir.WithLength(logits.Shape, last, 1))
	isLabel := func(f *build.Formula) ir.Ref {
		return f.Apply(ir.Eq, f.Read(broadcast(l.classes, logits.Shape)), f.Read(l.labels))
	}
	f := c.Like(logits)
	l.greatest = f.Reduce(ir.Reduce{Fold: ir.MaxFirst}, f.Apply(ir.Max, f.Read(logits), f.Constant(mostNegative[l.float])), last)
	exp := func(f *build.Formula) ir.Ref { return f.Apply(ir.Exp, f.Sub(f.Read(logits), f.Read(l.greatest))) }
	f = c.Like(logits)
	l.total = f.Sum(exp(f), last)
	f = c.Like(logits)
	l.picked = f.Sum(f.Apply(ir.Where, isLabel(f), f.Read(logits)), last)
	return Result{View: l.mean(), Backward: separately(func(dy ir.View) ir.View {
		f, weights := c.Like(logits), l.weights(dy)
		weight := f.Read(weights)
		return f.Value(f.Apply(ir.Where, weight, f.Mul(f.Sub(f.Div(exp(f), f.Read(l.total)), isLabel(f)), weight)))
	})}, nil
}

var mostNegative = map[ir.Type]float64{ir.Float32: -math.MaxFloat32, ir.Float64: -math.MaxFloat64}

// LinearCrossEntropy takes x, the weight and the labels.
type LinearCrossEntropy struct{}

// A block of logits has at most mostBlockRows rows. It has leastBlock elements, or as many as x if that is more.
const mostBlockRows, leastBlock = 2048, 1 << 20

// Build implements Layer.
func (LinearCrossEntropy) Build(c Context, in []*ir.View) (Result, error) {
	shape, t := in[0].Shape, c.TypeOf(*in[0])
	rows, classes := in[2].Size(), in[1].Shape[0]
	x, w := c.DenseAs(in[0], []int{rows, in[1].Shape[1]}), c.Dense(in[1])
	l := c.newLoss(t, in[2], classes, []int{rows})
	block := func() ir.View {
		height := min(rows, mostBlockRows)
		return c.Temp(t, []int{height, min(classes, max(leastBlock, x.Size())/height)})
	}
	operands := []ir.View{x, w, l.labels, l.classes}
	l.greatest, l.total, l.picked = c.Temp(t, l.labels.Shape), c.Temp(t, l.labels.Shape), c.Temp(t, l.labels.Shape)
	c.Emit(ir.LinearCrossEntropy{}, []ir.View{l.greatest, l.total, l.picked, block()}, operands...)
	return Result{View: l.mean(), Backward: func(dy ir.View, wanted []bool) []ir.View {
		gradients, out := make([]ir.View, len(wanted)), []ir.View(nil)
		for i, operand := range operands[:2] {
			if wanted[i] {
				gradients[i] = c.Temp(t, operand.Shape)
				out = append(out, gradients[i])
			}
		}
		weights := c.Dense(new(l.weights(dy)))
		c.Emit(ir.LinearCrossEntropy{ToX: wanted[0], ToW: wanted[1]}, append(out, block()), slices.Concat(operands, []ir.View{l.greatest, l.total, weights})...)
		if wanted[0] {
			gradients[0] = c.reshaped(gradients[0], shape...)
		}
		return gradients
	}}, nil
}

// loss is what the two cross-entropies share. All its views but classes and count have an element for each row.
type loss struct {
	Context
	float                   ir.Type
	labels, classes         ir.View // as ir.Labels writes them
	count                   ir.View // of the labels that are not negative
	greatest, total, picked ir.View // as in ir.LossOperands
}

// newLoss checks and counts the labels. The views for the rows get the given shape.
func (c Context) newLoss(t ir.Type, labels *ir.View, classes int, shape []int) *loss {
	l := &loss{Context: c, float: t, labels: c.Temp(t, shape), classes: c.Temp(t, []int{classes})}
	c.Emit(ir.Labels{}, []ir.View{l.labels, l.classes}, c.Dense(labels))
	f := c.Like(l.labels)
	l.count = c.sumTo(nil, f, l.isCounted(f))
	return l
}

func (l *loss) isCounted(f *build.Formula) ir.Ref {
	return f.Apply(ir.Gte, f.Read(l.labels), f.Constant(0))
}

// perLabel divides a term by the number of labels that count, or by 1 if none does.
func (l *loss) perLabel(f *build.Formula, term ir.Ref) ir.Ref {
	return f.Div(term, f.Apply(ir.Max, f.Read(l.count), f.Constant(1)))
}

// mean returns the loss.
func (l *loss) mean() ir.View {
	f := l.Like(l.labels)
	ofRow := f.Add(f.Apply(ir.Log, f.Read(l.total)), f.Sub(f.Read(l.greatest), f.Read(l.picked)))
	sum := l.sumTo(nil, f, f.Apply(ir.Where, l.isCounted(f), ofRow))
	f = l.Like(sum)
	return f.Value(l.perLabel(f, f.Read(sum)))
}

// weights returns the gradient of each row's loss, given that of the mean.
func (l *loss) weights(dy ir.View) ir.View {
	f := l.Like(l.labels)
	return f.Value(f.Apply(ir.Where, l.isCounted(f), l.perLabel(f, f.Read(dy))))
}
