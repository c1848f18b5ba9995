package tracker_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tracker"
)

func alloc(t *testing.T, size int64) (tracker.Buffer, []byte) {
	b, mem, err := tracker.Alloc(tracker.Request{Size: size, Empty: testkit.NoHeader})
	assert.NoError(t, err)
	return b, mem
}

func TestFindByAnyAddress(t *testing.T) {
	testkit.Balanced(t)
	for _, size := range []int64{1, 16, 17, 1023, 16 << 10, 16<<10 + 1, 3 << 20} {
		b, mem := alloc(t, size)
		for _, at := range []int64{0, size / 2, size - 1} {
			require.Equal(t, b, tracker.Find(unsafe.Pointer(&mem[at])), size)
		}
		require.Zero(t, uintptr(unsafe.Pointer(&mem[0]))%16)
		require.Zero(t, tracker.Find(unsafe.Pointer(&make([]byte, size)[0])))
		b.Dispose()
		require.ErrorIs(t, tracker.Find(unsafe.Pointer(&mem[0])).Err(), tracker.ErrDisposed)
		again, _ := alloc(t, size)
		b.Dispose()
		require.True(t, again.Live(), "an old handle does not name the memory's next buffer")
	}
	_, _, err := tracker.Alloc(tracker.Request{})
	require.ErrorContains(t, err, "0 bytes")
}

func TestACollectedAddressIsNotMistakenForABuffer(t *testing.T) {
	testkit.Balanced(t)
	for range 20 {
		for range 500 {
			alloc(t, 256)
		}
		runtime.GC() // its cleanups are still to run
		for range 500 {
			require.Zero(t, tracker.Find(unsafe.Pointer(&make([]byte, 256)[0])))
		}
	}
}

func TestCollectFreesGarbageWhileOthersCollect(t *testing.T) {
	testkit.Balanced(t)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 20 {
				buffers := make([]tracker.Buffer, 100)
				for i := range buffers {
					buffers[i], _ = alloc(t, 64)
				}
				tracker.Collect()
				assert.False(t, slices.ContainsFunc(buffers, tracker.Buffer.Live))
			}
		})
	}
	wg.Wait()
}

func TestCountersAddUpWhenGoroutinesRaceForBuffers(t *testing.T) {
	testkit.Balanced(t)
	var latest atomic.Pointer[tracker.Buffer]
	var root tracker.Scope
	root.Open(nil)
	var wg sync.WaitGroup
	for i := range 6 {
		wg.Go(func() {
			for j := range 2000 {
				var s tracker.Scope
				s.Open(&tracker.Config{Parent: []*tracker.Scope{nil, &root}[i%2]})
				b, _ := alloc(t, 64)
				if other := latest.Swap(&b); other != nil {
					[]func(){other.Dispose, other.Keep, func() { s.Own(*other) }, func() { root.Sweep() }}[j%4]()
				}
				assert.NoError(t, s.Close())
			}
		})
	}
	wg.Wait()
	require.NoError(t, root.Close())
	require.Zero(t, root.Stats().Bytes)
}

// arena is a user's allocator with room for one block.
type arena struct {
	tracker.Allocator
	taken   atomic.Bool
	failure error
}

func (a *arena) Reuse(int64) tracker.Block { return nil }
func (a *arena) Free() error               { a.taken.Store(false); return a.failure }

func (a *arena) Alloc(int64) (tracker.Block, error) {
	if a.taken.Swap(true) {
		return nil, fmt.Errorf("arena: %w", tracker.ErrOutOfMemory)
	}
	return a, nil
}

func TestAFullAllocatorGetsACollectionAndThenAnError(t *testing.T) {
	testkit.Balanced(t)
	a := new(arena)
	for range 3 {
		_, _, _, err := tracker.AllocOn(a, 1<<30)
		require.NoError(t, err)
	}
	_, anchor, _, _ := tracker.AllocOn(a, 8)
	_, _, _, err := tracker.AllocOn(a, 8)
	require.ErrorIs(t, err, tracker.ErrOutOfMemory)
	runtime.KeepAlive(anchor)
}

func TestAFailedFreeReachesCloseOrTheLog(t *testing.T) {
	testkit.Balanced(t)
	var log bytes.Buffer
	logs.Set(slog.New(slog.NewTextHandler(&log, nil)))
	defer logs.Set(nil)
	a := &arena{failure: errors.New("stuck")}
	for _, free := range []func(*tracker.Scope, tracker.Buffer){
		func(*tracker.Scope, tracker.Buffer) {},
		func(s *tracker.Scope, _ tracker.Buffer) { s.Sweep() },
		func(_ *tracker.Scope, b tracker.Buffer) { b.Dispose() },
	} {
		var s tracker.Scope
		s.Open(nil)
		b, _, _, _ := tracker.AllocOn(a, 8)
		free(&s, b)
		require.ErrorIs(t, s.Close(), a.failure)
	}
	require.Empty(t, log.String())
	_, _, _, _ = tracker.AllocOn(a, 8)
	tracker.Collect()
	require.Contains(t, log.String(), "stuck")
}
