package caching_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tensortidy/tensortidy/cuda/internal/caching"
)

func TestReservesAndGrowthPredictWhatTheAllocatorTakes(t *testing.T) {
	sizes := rapid.SliceOfN(rapid.OneOf(rapid.Int64Range(1, 4096), rapid.Int64Range(mib/2, mib+1024), rapid.Int64Range(4*mib, 12*mib)), 0, 6)
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(rapid.Bool().Draw(t, "no cache"))
		getAll := func(sizes []int64) (blocks []*caching.Block, grown int64) {
			before := r.Usage().Reserved
			for _, size := range sizes {
				b, err := r.get(size)
				require.NoError(t, err)
				blocks = append(blocks, b)
			}
			return blocks, r.Usage().Reserved - before
		}
		first, second := sizes.Draw(t, "first"), sizes.Draw(t, "second")
		blocks, grown := getAll(first)
		require.Equal(t, grown, r.Reserves(first), "it ignores the idle blocks")
		for _, b := range blocks {
			if rapid.Bool().Draw(t, "free") {
				require.NoError(t, b.Free())
			}
		}
		predicted := r.Growth(second)
		_, grown = getAll(second)
		require.Equal(t, grown, predicted)
	})
}
