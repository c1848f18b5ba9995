package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSoftMaxesInPiecesEqualPlainLoops(t *testing.T) {
	t.Run("float32", func(t *testing.T) { addsPieces[float32](t, 1e-5) })
	t.Run("float64", func(t *testing.T) { addsPieces[float64](t, 1e-13) })
}

// scoresToAdd returns a piece of a row. It may be ordinary, wholly hidden, padded, or have one odd number.
func scoresToAdd[T Float](r *rand.Rand, width int) []T {
	x := make([]T, width)
	for i := range x {
		x[i] = T(3 * r.NormFloat64())
	}
	switch at := r.IntN(width); r.IntN(8) {
	case 0:
		Fill(x, T(math.Inf(-1)))
	case 1:
		Fill(x, -maxFinite[T]())
	case 2, 3:
		Fill(x[at:], T(math.Inf(-1)))
	case 4:
		x[at] = T([]float64{math.NaN(), math.Inf(1), 1e30}[r.IntN(3)])
	}
	return x
}

func addsPieces[T Float](t *testing.T, tolerance float64) {
	r := rand.New(rand.NewPCG(5, 0))
	near := func(what string, want, got float64) {
		if !(math.Abs(got-want) <= tolerance*want) && (!math.IsNaN(want) || !math.IsNaN(got)) {
			t.Fatalf("%s is %v, not %v", what, got, want)
		}
	}
	for range 300 {
		rows := 1 + r.IntN(5)
		softMaxes, soFar := slices.Repeat([]RunningSoftMax[T]{NewRunningSoftMax[T]()}, rows), make([][]T, rows)
		for range 3 {
			width := (1 + r.IntN(32)) * []int{1, 4, 8}[r.IntN(3)]
			var block []T
			for row := range rows {
				piece := scoresToAdd[T](r, width)
				block, soFar[row] = append(block, piece...), append(soFar[row], piece...)
			}
			block = append(block, 7)
			before, shrunk := slices.Clone(softMaxes), make([]T, rows)
			AddPieces(softMaxes, block[:rows*width], shrunk, make([]T, rows))
			require.Equal(t, T(7), block[rows*width], "it wrote past the block")

			for row, scores := range soFar {
				greatest, total := -maxFinite[T](), 0.0
				for _, x := range scores {
					if x > greatest {
						greatest = x
					}
				}
				weight := func(x T) float64 { return math.Exp(float64(x) - float64(greatest)) }
				for _, x := range scores {
					total += weight(x)
				}
				require.Equal(t, greatest, softMaxes[row].Greatest)
				near("the total", total, softMaxes[row].Total)
				for i, x := range scores[len(scores)-width:] {
					near("a weight", weight(x), float64(block[row*width+i]))
				}
				if before[row].Total > 0 {
					near("the factor", weight(before[row].Greatest), float64(shrunk[row]))
				}
			}
		}
	}
}
