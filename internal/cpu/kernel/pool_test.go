package kernel_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// firstGreatest returns the position of the first greatest number under a window. Failing that, it is of the last NaN, or -1.
func firstGreatest(plane []float32, w *ir.Window, in kernel.Plane, place int) int {
	winner, lastNaN := -1, -1
	for tap := range w.Size[0] * w.Size[1] {
		y := place/w.Places[1]*w.Stride[0] - w.Pad[0] + tap/w.Size[1]
		x := place%w.Places[1]*w.Stride[1] - w.Pad[1] + tap%w.Size[1]
		switch at := y*in[1] + x; {
		case y < 0 || y >= in[0] || x < 0 || x >= in[1]:
		case math.IsNaN(float64(plane[at])):
			lastNaN = at
		case winner < 0 || plane[at] > plane[winner]:
			winner = at
		}
	}
	if winner < 0 {
		return lastNaN
	}
	return winner
}

func TestMaxPoolPicksTheFirstGreatestElement(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	inf := float32(math.Inf(1))
	numbers := []float32{float32(math.NaN()), -inf, float32(math.Copysign(0, -1)), 0, -1, -2, 1, 2, 3, 4}
	const margin, untouched = 20, 77
	for range 400 {
		var w ir.Window
		var in kernel.Plane
		for i, length := range [2]int{5, 50} {
			w.Size[i], w.Stride[i], w.Pad[i] = 1+r.IntN(4), 1+r.IntN(3), r.IntN(4)
			in[i] = w.Size[i] + r.IntN(length)
			w.Places[i] = (in[i]+2*w.Pad[i]-w.Size[i])/w.Stride[i] + 1
		}
		plane, choices := slices.Repeat([]float32{inf}, in.Size()+2*margin)[margin:][:in.Size()], 1+r.IntN(len(numbers))
		for i := range plane {
			plane[i] = numbers[r.IntN(choices)]
		}
		places := w.Places[0] * w.Places[1]
		got, gotWinners := slices.Repeat([]float32{untouched}, places+margin), slices.Repeat([]int32{untouched}, places+margin)
		alone, want, wantWinners := slices.Clone(got), slices.Clone(got), slices.Clone(gotWinners)
		for place := range places {
			at := firstGreatest(plane, &w, in, place)
			want[place], wantWinners[place] = -math.MaxFloat32, int32(at)
			if at >= 0 {
				want[place] = plane[at]
			}
		}
		kernel.MaxPool(got[:places], gotWinners[:places], plane, &w, in)
		kernel.MaxPool(alone[:places], nil, plane, &w, in)
		require.Equal(t, wantWinners, gotWinners, "%+v on %v", w, in)
		require.Equal(t, kernel.Bytes(want), kernel.Bytes(got), "%+v on %v", w, in)
		require.Equal(t, kernel.Bytes(want), kernel.Bytes(alone), "%+v on %v", w, in)
	}
}
