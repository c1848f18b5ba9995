package kernel

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// isNear reports whether a float32 result is within 2e-5 of the truth, or of floor if that is greater.
func isNear(got float32, truth, floor float64) bool {
	x, want := float64(got), float64(float32(truth))
	if math.IsNaN(x) || math.IsNaN(want) {
		return math.IsNaN(x) == math.IsNaN(want)
	}
	return x == want || math.Abs(x-want) <= 2e-5*min(max(math.Abs(want), floor), math.MaxFloat32)
}

func TestMendedFunctionsAreNearTheTruthOnEveryRangeOfFloat32(t *testing.T) {
	for f, truth := range map[ir.Func]func(float64) float64{
		ir.Exp: math.Exp, ir.Expm1: math.Expm1, ir.Log: math.Log, ir.Log2: math.Log2, ir.Log10: math.Log10, ir.Log1p: math.Log1p,
		ir.Sin: math.Sin, ir.Cos: math.Cos, ir.Tanh: math.Tanh, ir.Ceil: math.Ceil, ir.Floor: math.Floor,
	} {
		floor := 1e-32 // exp need give no subnormal results
		if f == ir.Sin || f == ir.Cos || f == ir.Log2 {
			floor = 1
		}
		for bits := uint64(0); bits < 1<<32; bits += 16411 {
			x := math.Float32frombits(uint32(bits))
			if got, want := Function[float32](f)(x), truth(float64(x)); !isNear(got, want, floor) {
				t.Fatalf("function %d of %v is %v, not %v", f, x, got, want)
			}
		}
	}
}

func TestExpIsRightAtBothEndsOfItsRange(t *testing.T) {
	inf := float32(math.Inf(1))
	x, got := []float32{-105, -700, -745, -1e30, -inf, 95, 709, 1e30, inf}, make([]float32, 9)
	Unary(ir.Exp, got, x)
	require.Equal(t, []float32{0, 0, 0, 0, 0, inf, inf, inf, inf}, got)
	for _, ends := range [][2]float32{{-104.5, -102.5}, {88.3, 89.1}} {
		for x := ends[0]; x < ends[1]; x = math.Nextafter32(x, inf) {
			if got, want := exp32(x), math.Exp(float64(x)); got < 0 || !isNear(got, want, 1e-38) {
				t.Fatalf("exp of %v is %v, not %v", x, got, want)
			}
		}
	}
}

func TestPowIsNearTheTruthWhereItOverflowsAndUnderflows(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 0))
	for range testkit.Trials(200_000) {
		x, y := math.Float32frombits(r.Uint32()), float32(r.NormFloat64()*math.Exp(2*r.NormFloat64()))
		if r.IntN(2) == 0 {
			x, y = float32(4*r.NormFloat64()), float32(math.Round(float64(8*y))/2)
		}
		if got, want := pow32(x, y), math.Pow(float64(x), float64(y)); !isNear(got, want, 1e-32) {
			t.Fatalf("%v to the %v is %v, not %v", x, y, got, want)
		}
	}
}
