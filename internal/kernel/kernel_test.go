package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/ir"
)

func TestWideLoopsEqualPortableOnes(t *testing.T) {
	t.Run("float32", wideEqualsPortable[float32])
	t.Run("float64", wideEqualsPortable[float64])
}

func wideEqualsPortable[T Float](t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	odd := []float64{0, math.Copysign(0, -1), math.Inf(1), math.Inf(-1), math.NaN(), 1e-42, 5e-324, 1}
	random := func(n int) []T {
		v := make([]T, n+1)[1:] // unaligned
		for i := range v {
			if v[i] = T(r.NormFloat64()); r.IntN(4) == 0 {
				v[i] = T(odd[r.IntN(len(odd))])
			}
		}
		return v
	}
	same := func(x, y T) bool {
		return math.Float64bits(float64(x)) == math.Float64bits(float64(y)) || math.IsNaN(float64(x)) && math.IsNaN(float64(y))
	}
	for _, op := range []ir.Func{ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Min, ir.Max, ir.Gt, ir.Gte, ir.Lt, ir.Lte, ir.Eq, ir.Ne, ir.Where, ir.Neg, ir.Abs, ir.Sign, ir.Sqrt, ir.Exp, ir.Tanh, ir.Sigmoid} {
		for _, n := range []int{1, 15, 16, 33, 100, 4096*32 + 37} {
			a, b, start := random(n), random(n), random(n)
			same0 := slices.Repeat(b[:1], n)
			check := func(name string, x, y []T, run func(dst []T)) {
				want, got := slices.Clone(start), append(slices.Clone(start), 7)
				if op.Arity() == 1 {
					unary(op, want, x)
				} else {
					binary(op, want, x, y)
				}
				run(got[:n])
				require.True(t, slices.EqualFunc(append(want, 7), got, same), fmt.Sprint(name, " op ", op, " length ", n))
			}
			if op.Arity() == 1 {
				check("a vector", a, nil, func(dst []T) { Unary(op, dst, a) })
				check("a scalar", same0, nil, func(dst []T) { Unary(op, dst, b[:1]) })
				continue
			}
			check("vectors", a, b, func(dst []T) { Binary(op, dst, a, b) })
			check("scalar on the right", a, same0, func(dst []T) { Binary(op, dst, a, b[:1]) })
			check("scalar on the left", same0, a, func(dst []T) { Binary(op, dst, b[:1], a) })
			check("in place", start, b, func(dst []T) { Binary(op, dst, dst, b) })
		}
	}
}

func TestKernelsAllocateNothing(t *testing.T) {
	x, y := make([]float32, 600), make([]float32, 600)
	matrix := ir.Whole(0, []int{20, 30})
	turned := ir.Whole(0, []int{30, 20}).Permute([]int{1, 0})
	path, rows := PathOf(turned), PathOf(ir.Whole(0, []int{2, 1}).Broadcast([]int{2, 300}))
	w := ir.Window{Size: [2]int{2, 2}, Stride: [2]int{2, 2}, Dilation: [2]int{1, 1}, Places: [2]int{10, 15}}
	require.Zero(t, testing.AllocsPerRun(3, func() {
		Binary(ir.Pow, x, y, y[:1])
		Unary(ir.Exp, x, y)
		MulAdd(x, y, y[:1], y)
		Copy(4, Bytes(x), matrix, Bytes(y), turned)
		Load(x, y, &path, 0)
		for i := range 4 {
			SoftMax(ir.SoftMax{Log: i&1 == 1, Gradient: i > 1}, i == 0, x, y, y, 20, 30, 0)
			SoftMax(ir.SoftMax{Log: i&1 == 1, Gradient: i > 1}, i == 0, x, y, y, 30, 1, 0)
		}
		Fold(ir.Sum, true, x, &rows, 0, y)
		FastUnary(ir.Tanh, x[:19], y)
		Unfold(x, y, &w, Plane{20, 30})
		MaxPool(x, nil, y, &w, Plane{20, 30})
		Random(ir.Random{Distribution: ir.Normal, B: 1}, x, 1, 0)
		x[0], x[1] = Moments(y)
	}))
}

func TestMendedFunctionsAreNearTheTruthOnEveryRangeOfFloat32(t *testing.T) {
	for f, truth := range map[ir.Func]func(float64) float64{
		ir.Exp: math.Exp, ir.Expm1: math.Expm1, ir.Log: math.Log, ir.Log2: math.Log2, ir.Log1p: math.Log1p,
		ir.Sin: math.Sin, ir.Cos: math.Cos, ir.Tanh: math.Tanh,
	} {
		floor := 1e-32 // exp gives no subnormal results
		if f == ir.Sin || f == ir.Cos || f == ir.Log2 {
			floor = 1
		}
		for bits := uint64(0); bits < 1<<32; bits += 16411 {
			x := math.Float32frombits(uint32(bits))
			got, want := float64(Function[float32](f)(x)), float64(float32(truth(float64(x))))
			if got != want && math.IsNaN(got) != math.IsNaN(want) || got != want && math.Abs(got-want) > 2e-5*min(max(math.Abs(want), floor), math.MaxFloat32) {
				t.Fatalf("function %d of %v is %v, not %v", f, x, got, want)
			}
		}
	}
}
