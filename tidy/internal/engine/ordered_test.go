package engine_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
)

// withTies returns an untracked tensor in which many elements are equal. If it is of floats,
// they have one sign but for the zeros, and up to three are NaNs or infinities.
func withTies(r *rand.Rand, dt tensor.Dtype, shape ...int) *tensor.Dense {
	d := tensor.New(tensor.Of(dt), tensor.WithShape(shape...))
	levels, sign := 2+r.IntN(100), float64(1-2*r.IntN(2))
	for i := range d.Size() {
		x := float64(r.IntN(levels))
		if isFloat(dt) && (x != 0 || r.IntN(2) == 0) {
			x *= sign
		}
		d.Set(i, number(dt, x))
	}
	for n := r.IntN(4); n > 0 && isFloat(dt); n-- {
		place := []int{0, r.IntN(d.Size()), d.Size() - 1}[r.IntN(3)]
		d.Set(place, number(dt, []float64{math.NaN(), math.Inf(1), math.Inf(-1)}[r.IntN(3)]))
	}
	return d
}

func trackedCopy(d *tensor.Dense) *tensor.Dense { return tidy.Track(d.Clone().(*tensor.Dense)) }

// requireSame compares the numbers as they print, which tells the zeros apart but not the NaNs.
func requireSame(t *testing.T, want, got tensor.Tensor, about ...any) {
	t.Helper()
	require.Equal(t, fmt.Sprint(want.Dtype(), want.Shape(), want.Data()), fmt.Sprint(got.Dtype(), got.Shape(), got.Data()), about)
}

func TestSearchesAndReductionsHaveStocksResultsWithTiesAndNaNs(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for trial := range 400 {
		if trial == 200 {
			shareSmallWork(t)
			runtime.GOMAXPROCS(3)
		}
		dt := dtypes[trial%2]
		if trial%3 == 0 {
			dt = dtypes[r.IntN(12)] // any real type
		}
		shape := []int{1 + r.IntN(3), 1 + r.IntN(5), 2 + r.IntN(70)}[r.IntN(3):]
		x := withTies(r, dt, shape...)
		y := trackedCopy(x)
		for axis := tensor.AllAxes; axis < len(shape); axis++ {
			along := []int{axis}
			if axis == tensor.AllAxes {
				along = nil
			}
			requireSame(t, get(x.Argmax(axis)), get(y.Argmax(axis)), "Argmax", shape, axis)
			requireSame(t, get(x.Argmin(axis)), get(y.Argmin(axis)), "Argmin", shape, axis)
			requireSame(t, get(x.Max(along...)), get(y.Max(along...)), "Max", shape, axis)
			requireSame(t, get(x.Min(along...)), get(y.Min(along...)), "Min", shape, axis)
			requireSame(t, get(x.Sum(along...)), get(y.Sum(along...)), "Sum", shape, axis)
		}
	}
}

func TestASearchOfALongRowFindsTheFirstExtremeWhereverItIs(t *testing.T) {
	const length = 150_001
	for _, dt := range dtypes[:3] {
		for _, place := range []int{0, 65_535, 65_536, 100_000, length - 1} {
			x := tidy.New(tensor.Of(dt), tensor.WithShape(length))
			x.Set(length-1, number(dt, 7))
			x.Set(place, number(dt, 7))
			require.Equal(t, place, get(x.Argmax(0)).Data())
			require.Equal(t, place, get(tensor.Argmin(get(tensor.Neg(x)), tensor.AllAxes)).Data())
			require.Equal(t, number(dt, 7), get(x.Max()).Data())
			if isFloat(dt) {
				x.Set(99_999, number(dt, math.NaN()))
				require.Equal(t, 99_999, get(x.Argmax(0)).Data())
			}
		}
	}
}
