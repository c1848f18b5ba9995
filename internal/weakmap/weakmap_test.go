package weakmap

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAnEntryLastsAsLongAsItsKey(t *testing.T) {
	var m Map[[64]byte, int]
	key := new([64]byte)
	require.Nil(t, m.Find(key))
	*m.Get(key) = 7
	runtime.GC()
	require.Equal(t, 7, *m.Get(key))
	require.Eventually(t, func() bool {
		runtime.GC()
		isEmpty := true
		m.entries.Range(func(_, _ any) bool { isEmpty = false; return false })
		return isEmpty
	}, time.Minute, time.Millisecond)
}
