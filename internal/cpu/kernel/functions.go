package kernel

import (
	"math"

	"github.com/chewxy/math32"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// functions are the scalar functions for one type. They are those that stock calls, corrected for the
// arguments on which those are wrong by more than about 2e-5. For other arguments they have stock's bits.
type functions[T Float] struct {
	unary [ir.NumFuncs]func(T) T
	pow   func(x, y T) T
}

// Function returns the scalar code for f, which takes one operand. It returns nil if f is computed only by a loop of Unary's.
func Function[T Float](f ir.Func) func(T) T { return functionsOf[T]().unary[f] }

func functionsOf[T Float]() *functions[T] {
	if f, ok := any(&functions32).(*functions[T]); ok {
		return f
	}
	return any(&functions64).(*functions[T])
}

var functions32 = functions[float32]{
	unary: [ir.NumFuncs]func(float32) float32{
		ir.Ceil: math32.Ceil, ir.Floor: math32.Floor, ir.Cbrt: math32.Cbrt, ir.Exp: exp32, ir.Expm1: expm132,
		ir.Log: log32, ir.Log2: math32.Log2, ir.Log10: math32.Log10, ir.Log1p: math32.Log1p,
		ir.Sin: sin32, ir.Cos: cos32, ir.Tanh: math32.Tanh, ir.Sigmoid: sigmoid32, ir.Softplus: softplus32,
		ir.NormalCDF: func(x float32) float32 { return float32(normalCDF(float64(x))) },
	},
	pow: pow32,
}

var functions64 = functions[float64]{
	unary: [ir.NumFuncs]func(float64) float64{
		ir.Ceil: math.Ceil, ir.Floor: math.Floor, ir.Cbrt: math.Cbrt, ir.Exp: exp64, ir.Expm1: math.Expm1,
		ir.Log: log64, ir.Log2: math.Log2, ir.Log10: log1064, ir.Log1p: math.Log1p,
		ir.Sin: math.Sin, ir.Cos: math.Cos, ir.Tanh: math.Tanh, ir.Sigmoid: sigmoid64, ir.Softplus: softplus64,
		ir.NormalCDF: normalCDF,
	},
	pow: pow64,
}

const (
	leastNormal32  = 0x1p-126
	leastNormal64  = 0x1p-1022
	subnormalShift = 54 // multiplying by 2 to this power makes any subnormal float64 normal
)

// The range of Exp in float32.
const (
	LeastExp32 = -103      // below it the result is at most the least subnormal number
	MostExp32  = 88.722832 // the greatest float32 whose result is finite
)

// exp32 corrects the ends of the range. On amd64, math32's Exp overflows early and then wraps
// round to zero. On arm64 it checks float64's range, so past float32's its exponent wraps round.
func exp32(x float32) float32 {
	switch {
	case x < LeastExp32:
		return 0
	case x > MostExp32:
		return float32(math.Inf(1))
	}
	y := math32.Exp(x)
	if x > 88 && (y == 0 || y > math.MaxFloat32) {
		return float32(math.Exp(float64(x)))
	}
	return y
}

// exp64 corrects math.Exp, which overflows too early on amd64.
func exp64(x float64) float64 {
	y := math.Exp(x)
	if y > math.MaxFloat64 {
		root := math.Exp(x / 2)
		return root * root
	}
	return y
}

func expm132(x float32) float32 {
	if x > 88.72 {
		return float32(math.Expm1(float64(x)))
	}
	return math32.Expm1(x)
}

// log32, log64 and log1064 correct the logarithms of subnormal numbers, which amd64's assembly takes for normal ones.
func log32(x float32) float32 {
	if x > 0 && x < leastNormal32 {
		return float32(math.Log(float64(x)))
	}
	return math32.Log(x)
}

func log64(x float64) float64 {
	if x > 0 && x < leastNormal64 {
		return math.Log(math.Ldexp(x, subnormalShift)) - subnormalShift*math.Ln2
	}
	return math.Log(x)
}

func log1064(x float64) float64 {
	if x > 0 && x < leastNormal64 {
		return log64(x) / math.Ln10
	}
	return math.Log10(x)
}

// largeAngle is the angle beyond which math32's range reduction loses too many bits.
const largeAngle = 512

func sin32(x float32) float32 {
	if math32.Abs(x) > largeAngle {
		return float32(math.Sin(float64(x)))
	}
	return math32.Sin(x)
}

func cos32(x float32) float32 {
	if math32.Abs(x) > largeAngle {
		return float32(math.Cos(float64(x)))
	}
	return math32.Cos(x)
}

// pow32 corrects subnormal and infinite bases, and large exponents, for which each squaring loses a bit.
func pow32(x, y float32) float32 {
	if math32.Abs(y) > 512 || math32.Abs(x) < leastNormal32 || x < -math.MaxFloat32 {
		return float32(math.Pow(float64(x), float64(y)))
	}
	return math32.Pow(x, y)
}

func pow64(x, y float64) float64 {
	if x > 0 && x < leastNormal64 && math.Abs(y) != 0.5 {
		return math.Pow(math.Ldexp(x, subnormalShift), y) * math.Exp2(-subnormalShift*y)
	}
	return math.Pow(x, y)
}

// Outside the range from low to high, sigmoid and softplus return their limits. Those bounds are stock's.

func sigmoid32(x float32) float32 { return float32(sigmoid(float64(x), -88, 15)) }
func sigmoid64(x float64) float64 { return sigmoid(x, -709, 19) }

func sigmoid(x, low, high float64) float64 {
	switch {
	case x < low:
		return 0
	case x > high:
		return 1
	}
	return 1 / (1 + math.Exp(-x))
}

func softplus32(x float32) float32 { return float32(softplus(float64(x), -103, 14)) }
func softplus64(x float64) float64 { return softplus(x, -708, 16) }

func softplus(x, low, high float64) float64 {
	switch {
	case x < low:
		return 0
	case x > high:
		return x
	}
	return math.Log1p(math.Exp(x))
}

func normalCDF(x float64) float64 { return math.Erfc(-x/math.Sqrt2) / 2 }

// maxFinite returns the greatest finite T.
func maxFinite[T Float]() T {
	if x, ok := any(float32(math.MaxFloat32)).(T); ok {
		return x
	}
	return any(math.MaxFloat64).(T)
}
