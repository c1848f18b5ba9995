package backendtest

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// function is what the suite knows about an [ir.Func].
type function struct {
	// eval computes it in float64, with no code of any back end's.
	eval func(x, y, w float64) float64
	// low and high bound the operands of its samples. It is finite and well conditioned between them.
	low, high float64
	// exact says that it takes whole numbers to whole numbers, and that every back end must give eval's
	// result to the bit on those, on zeros of either sign, on infinities and on NaNs.
	exact bool
}

func exact(eval func(x, y, w float64) float64) function { return function{eval, -3, 3, true} }

func rounded(eval func(float64) float64, low, high float64) function {
	return function{func(x, _, _ float64) float64 { return eval(x) }, low, high, false}
}

// functions has a row for each ir.Func that takes operands.
var functions = [ir.NumFuncs]function{
	ir.Add:    exact(func(x, y, _ float64) float64 { return x + y }),
	ir.Sub:    exact(func(x, y, _ float64) float64 { return x - y }),
	ir.Mul:    exact(func(x, y, _ float64) float64 { return x * y }),
	ir.Min:    exact(func(x, y, _ float64) float64 { return choose(y < x, y, x) }),
	ir.Max:    exact(func(x, y, _ float64) float64 { return choose(y > x, y, x) }),
	ir.Lt:     exact(func(x, y, _ float64) float64 { return oneIf(x < y) }),
	ir.Lte:    exact(func(x, y, _ float64) float64 { return oneIf(x <= y) }),
	ir.Gt:     exact(func(x, y, _ float64) float64 { return oneIf(x > y) }),
	ir.Gte:    exact(func(x, y, _ float64) float64 { return oneIf(x >= y) }),
	ir.Eq:     exact(func(x, y, _ float64) float64 { return oneIf(x == y) }),
	ir.Ne:     exact(func(x, y, _ float64) float64 { return oneIf(x != y) }),
	ir.Where:  exact(func(x, y, _ float64) float64 { return choose(x != 0, y, 0) }),
	ir.MulAdd: exact(func(x, y, w float64) float64 { return w + x*y }),
	ir.Neg:    exact(func(x, _, _ float64) float64 { return -x }),
	ir.Abs:    exact(func(x, _, _ float64) float64 { return math.Abs(x) }),
	ir.Sign:   exact(func(x, _, _ float64) float64 { return choose(x > 0, 1, choose(x < 0, -1, x)) }),
	ir.Ceil:   exact(func(x, _, _ float64) float64 { return math.Ceil(x) }),
	ir.Floor:  exact(func(x, _, _ float64) float64 { return math.Floor(x) }),

	ir.Div: {eval: func(x, y, _ float64) float64 { return x / y }, low: 0.25, high: 4},
	ir.Pow: {eval: func(x, y, _ float64) float64 { return math.Pow(x, y) }, low: 0.25, high: 3},

	ir.Sqrt:     rounded(math.Sqrt, 0.1, 9),
	ir.Cbrt:     rounded(math.Cbrt, 0.1, 9),
	ir.Exp:      rounded(math.Exp, -5, 5),
	ir.Expm1:    rounded(math.Expm1, -3, 3),
	ir.Log:      rounded(math.Log, 0.1, 9),
	ir.Log2:     rounded(math.Log2, 0.1, 9),
	ir.Log10:    rounded(math.Log10, 0.1, 9),
	ir.Log1p:    rounded(math.Log1p, -0.9, 9),
	ir.Sin:      rounded(math.Sin, -7, 7),
	ir.Cos:      rounded(math.Cos, -7, 7),
	ir.Tanh:     rounded(math.Tanh, -4, 4),
	ir.Sigmoid:  rounded(func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }, -8, 8),
	ir.Softplus: rounded(func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }, -8, 8),

	ir.NormalCDF: rounded(func(x float64) float64 { return (1 + math.Erf(x/math.Sqrt2)) / 2 }, -6, 6),
}

// Funcs returns every ir.Func that takes operands.
func Funcs() (all []ir.Func) {
	for f := range ir.NumFuncs {
		if f != ir.Input && f != ir.Constant {
			all = append(all, f)
		}
	}
	return all
}

// Kinds returns every ir.Kind that a back end runs, which is all but KindCall.
func Kinds() (all []ir.Kind) {
	for kind := range ir.NumKinds {
		if kind != ir.KindCall {
			all = append(all, kind)
		}
	}
	return all
}

func choose[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

func oneIf(b bool) float64 { return choose(b, 1.0, 0) }
