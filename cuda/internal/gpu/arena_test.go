package gpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAllocationsThatAreLiveTogetherDoNotOverlapAndWasteLittle(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{1, 30, 1000, 5000} {
		allocations, live := make([]*allocation, n), make([]int64, n+200)
		for i := range allocations {
			allocations[i] = &allocation{size: 1 + r.Int64N(1<<20), first: i, last: i + r.IntN(200)}
			for at := i; at <= allocations[i].last; at++ {
				live[at] += allocations[i].size
			}
		}
		end := pack(slices.Clone(allocations), 24)
		for i, a := range allocations {
			require.True(t, a.offset >= 24 && a.offset%alignment == 0 && a.offset+a.size <= end)
			for _, b := range allocations[i+1 : min(a.last+1, n)] {
				if a.offset < b.offset+b.size && b.offset < a.offset+a.size {
					t.Fatalf("%v overlaps %v", a, b)
				}
			}
		}
		require.Less(t, float64(end), 1.3*float64(slices.Max(live)), n)
	}
}
