package plan

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestExtentsThatAreLiveTogetherDoNotOverlapAndWasteLittle(t *testing.T) {
	const alignment = 256
	r := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{1, 30, 1000, 5000} {
		extents, live := make([]*Extent, n), make([]int64, n+200)
		for i := range extents {
			extents[i] = &Extent{Size: 1 + r.Int64N(1<<20), First: i, Last: i + r.IntN(200)}
			for at := i; at <= extents[i].Last; at++ {
				live[at] += extents[i].Size
			}
		}
		end := Pack(slices.Clone(extents), 24, alignment)
		for i, a := range extents {
			require.True(t, a.Offset >= 24 && a.Offset%alignment == 0 && a.Offset+a.Size <= end)
			for _, b := range extents[i+1 : min(a.Last+1, n)] {
				if a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size {
					t.Fatalf("%v overlaps %v", a, b)
				}
			}
		}
		require.Less(t, float64(end), 1.3*float64(slices.Max(live)), n)
	}
}
