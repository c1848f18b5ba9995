package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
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
	for _, op := range []Op{Add, Sub, Mul, Div, MulAdd, Gt, Gte, Lt, Lte, Neg, Sqrt} {
		for _, n := range []int{1, 15, 16, 33, 100, 4096*32 + 37} {
			a, b, start := random(n), random(n), random(n)
			same0 := slices.Repeat(b[:1], n)
			check := func(name string, x, y []T, run func(dst []T)) {
				want, got := slices.Clone(start), append(slices.Clone(start), 7)
				portable(op, want, x, y)
				run(got[:n])
				require.True(t, slices.EqualFunc(append(want, 7), got, same), fmt.Sprint(name, " op ", op, " length ", n))
			}
			check("vectors", a, b, func(dst []T) { Vectors(op, dst, a, b) })
			check("scalar on the right", a, same0, func(dst []T) { Scalar(op, dst, a, b[0], true) })
			check("scalar on the left", same0, a, func(dst []T) { Scalar(op, dst, a, b[0], false) })
			check("in place", start, b, func(dst []T) { Vectors(op, dst, dst, b) })
		}
	}
}
