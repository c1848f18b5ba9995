package unscoped

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/tracker"
)

func TestOnlyLiveBuffersAreRemembered(t *testing.T) {
	lasting := func(size int64) (b tracker.Buffer, mem []byte) {
		mem, err := Make("weights", func() (mem []byte, err error) {
			b, mem, err = tracker.Alloc(tracker.Request{Size: size})
			return mem, err
		})
		require.NoError(t, err)
		return b, mem
	}
	kept, mem := lasting(100)
	defer kept.Dispose()
	for range 1000 {
		b, _ := lasting(8)
		b.Dispose()
	}
	require.Less(t, cap(remembered.list), 10)
	require.Equal(t, []Lasting{{kept, 100, "weights"}}, Live())
	require.Len(t, mem, 100)
}
