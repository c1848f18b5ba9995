package tracker_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tracker"
)

func TestBuffersOfOneCapacityShareMemoryAndCountOnlyTheirSize(t *testing.T) {
	testkit.Balanced(t)
	const capacity = 3 << 20
	tracker.TrimHost(0)
	var s tracker.Scope
	s.Open(&tracker.Config{Limit: 1 << 20})
	defer func() { require.NoError(t, s.Close()) }()
	var first *byte
	for _, size := range []int64{1, 1 << 20, 5000} {
		b, mem, err := tracker.Alloc(tracker.Request{Size: size, Capacity: capacity, Empty: testkit.NoHeader})
		require.NoError(t, err)
		if first == nil {
			first = &mem[0]
		}
		require.Same(t, first, &mem[0])
		require.Equal(t, [3]int64{size, size, size}, [3]int64{int64(len(mem)), int64(cap(mem)), s.Stats().Bytes})
		require.Zero(t, slices.Max(mem), "it is cleared")
		copy(mem, bytes.Repeat([]byte{1}, len(mem)))
		b.Dispose()
		require.GreaterOrEqual(t, tracker.HostUsage().Cached, int64(capacity))
	}
	_, mem, err := tracker.Alloc(tracker.Request{Size: 5000, Capacity: 1, Empty: testkit.NoHeader})
	require.NoError(t, err)
	require.Len(t, mem, 5000, "a capacity below the size counts for nothing")
}
