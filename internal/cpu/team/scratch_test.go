package team

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestScratchBytesCountsWhatHasNotBeenCollected(t *testing.T) {
	collected := func() int64 {
		runtime.GC() // a sync.Pool keeps what is idle through one collection
		runtime.GC()
		return ScratchBytes()
	}
	before := collected()
	s := Borrow(scratchUnit + 1)
	require.Equal(t, before+2*scratchUnit, collected())
	s.Release()
	require.Equal(t, before, collected())
}
