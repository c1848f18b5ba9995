package pages_test

import (
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/pages"
)

var sink byte

func TestABufferThatSpansReservationsIsProtectedWhole(t *testing.T) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	// The heap grows a piece at a time, and a large buffer then takes the place of many pieces.
	var pieces [][]byte
	for range 48 {
		pieces = append(pieces, make([]byte, 1<<20))
	}
	runtime.KeepAlive(pieces)
	runtime.GC()
	b := pages.New(32 << 20)
	require.NoError(t, pages.Protect(b))
	for at := 0; at < len(b); at += 1<<20 - 1 {
		require.Panics(t, func() { sink = b[at] })
	}
	require.NoError(t, pages.Unprotect(b))
	pages.Poison(b)
	require.EqualValues(t, 0xff, b[len(b)-1])
}
