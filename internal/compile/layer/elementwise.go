package layer

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Add takes two operands, which it broadcasts to Shape.
type Add struct{ Shape []int }

// Build implements Layer.
func (l Add) Build(c Context, in []*ir.View) (Result, error) {
	gradientOf := func(i int) func(ir.View) ir.View {
		return func(dy ir.View) ir.View { return c.viewSumTo(in[i].Shape, dy) }
	}
	return Result{View: c.plus(broadcast(*in[0], l.Shape), in[1]), Backward: separately(gradientOf(0), gradientOf(1)), IsPlain: true}, nil
}

// Mul takes two operands, which it broadcasts to Shape.
type Mul struct{ Shape []int }

// Build implements Layer.
func (l Mul) Build(c Context, in []*ir.View) (Result, error) {
	factors := []ir.View{broadcast(*in[0], l.Shape), broadcast(*in[1], l.Shape)}
	gradientOf := func(i int) func(ir.View) ir.View {
		return func(dy ir.View) ir.View {
			f := c.Like(dy)
			return c.sumTo(in[i].Shape, f, f.Mul(f.Read(dy), f.Read(factors[1-i])))
		}
	}
	f := c.Like(factors[0])
	return Result{View: f.Value(f.Mul(f.Read(factors[0]), f.Read(factors[1]))), Backward: separately(gradientOf(0), gradientOf(1)), IsPlain: true}, nil
}

// Activation takes one operand, and applies a function to each element.
type Activation struct {
	value    func(f *build.Formula, x ir.Ref) ir.Ref
	gradient func(f *build.Formula, x, dy ir.Ref) ir.Ref
}

// Build implements Layer.
func (l Activation) Build(c Context, in []*ir.View) (Result, error) {
	x := *in[0]
	f := c.Like(x)
	return Result{View: f.Value(l.value(f, f.Read(x))), Backward: separately(func(dy ir.View) ir.View {
		f := c.Like(x)
		return f.Value(l.gradient(f, f.Read(x), f.Read(dy)))
	})}, nil
}

// gated returns the activation x * gate(x). slope gives the gate's derivative, from x and the gate's value.
func gated(gate func(f *build.Formula, x ir.Ref) ir.Ref, slope func(f *build.Formula, x, gate ir.Ref) ir.Ref) Activation {
	return Activation{
		value: func(f *build.Formula, x ir.Ref) ir.Ref { return f.Mul(x, gate(f, x)) },
		gradient: func(f *build.Formula, x, dy ir.Ref) ir.Ref {
			open := gate(f, x)
			return f.Mul(dy, f.Add(open, f.Mul(x, slope(f, x, open))))
		},
	}
}

// sigmoidSlope returns the derivative of a sigmoid whose value is s.
func sigmoidSlope(f *build.Formula, s ir.Ref) ir.Ref { return f.Mul(s, f.Sub(f.Constant(1), s)) }

// GELUTanh's gate, (1 + tanh u) / 2, is written as sigmoid(2u), which keeps its precision where it is small.
// These are the coefficients of x and of x³ in 2u.
var tanhLinear, tanhCubic = 2 * math.Sqrt(2/math.Pi), 2 * math.Sqrt(2/math.Pi) * 0.044715

// The activations that have no parameter.
var (
	GELU = gated(
		func(f *build.Formula, x ir.Ref) ir.Ref { return f.Apply(ir.NormalCDF, x) },
		func(f *build.Formula, x, _ ir.Ref) ir.Ref {
			return f.Mul(f.Apply(ir.Exp, f.Mul(x, x, f.Constant(-0.5))), f.Constant(1/math.Sqrt(2*math.Pi)))
		})
	GELUTanh = gated(
		func(f *build.Formula, x ir.Ref) ir.Ref {
			return f.Apply(ir.Sigmoid, f.Mul(x, f.Add(f.Mul(x, x, f.Constant(tanhCubic)), f.Constant(tanhLinear))))
		},
		func(f *build.Formula, x, gate ir.Ref) ir.Ref {
			outer := sigmoidSlope(f, gate) // it is 0 long before x² overflows, and the Where keeps it so
			return f.Apply(ir.Where, outer, f.Mul(outer, f.Add(f.Mul(x, x, f.Constant(3*tanhCubic)), f.Constant(tanhLinear))))
		})
	SiLU = gated(
		func(f *build.Formula, x ir.Ref) ir.Ref { return f.Apply(ir.Sigmoid, x) },
		func(f *build.Formula, _, gate ir.Ref) ir.Ref { return sigmoidSlope(f, gate) })
)

// Clamp returns the activation that limits its operand to a range. The gradient passes only between the bounds.
func Clamp(low, high float64) Activation {
	value := func(f *build.Formula, x ir.Ref) ir.Ref {
		return f.Apply(ir.Min, f.Apply(ir.Max, x, f.Constant(low)), f.Constant(high))
	}
	return Activation{value, func(f *build.Formula, x, dy ir.Ref) ir.Ref {
		isInside := f.Mul(f.Apply(ir.Gt, x, f.Constant(low)), f.Apply(ir.Lt, x, f.Constant(high)))
		return f.Apply(ir.Where, isInside, dy)
	}}
}
