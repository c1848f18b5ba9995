package tidy_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tracker"
)

func noScopeIsOpen() bool { return testkit.Settle().Buffers == 0 && len(tracker.OpenScopes()) == 0 }

func TestAForgottenCloseOnABusyGoroutinePinsNothing(t *testing.T) {
	testkit.Balanced(t)
	busy := func() {
		lost := tidy.Open()
		filled(4, 1)
		var gone atomic.Bool
		runtime.AddCleanup(lost, func(struct{}) { gone.Store(true) }, struct{}{})
		before := tidy.Memory().Collected
		for i := 0; !gone.Load() || tidy.Memory().Collected == before; i++ {
			require.Less(t, i, 8000, "nothing was collected")
			tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(16<<10))
			do(t, func(*tidy.Scope) { filled(4, 1) })
			s := tidy.Open()
			s.Defer(func() error { return nil })
			require.NoError(t, s.Close())
		}
	}
	busy()
	do(t, func(*tidy.Scope) { busy() })
	require.Eventually(t, noScopeIsOpen, time.Minute, time.Millisecond)
}

func TestALostScopeKeepsItsDeferredFunctionsForTheCloseAroundIt(t *testing.T) {
	testkit.Balanced(t)
	ran := 0
	forget := func() {
		tidy.Open()
		tidy.Open().Defer(func() error { ran++; return nil })
		for range 3 {
			runtime.GC()
			time.Sleep(time.Millisecond)
		}
	}
	outer := tidy.Open()
	forget()
	require.NoError(t, outer.Close())
	do(t, func(*tidy.Scope) { forget() })
	require.Equal(t, 2, ran)
}

func TestALoopThatNeverClosesHoldsFewScopes(t *testing.T) {
	testkit.Balanced(t)
	var last *tidy.Scope
	heapAfter := func(turns int) int64 {
		for range turns {
			last = tidy.Open()
			filled(2, 1)
		}
		require.Eventually(t, func() bool { return testkit.Settle().Buffers == 1 }, time.Minute, time.Millisecond)
		require.NoError(t, tidy.Open().Close())
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	heapAfter(10_000)
	few := heapAfter(10_000)
	require.Less(t, heapAfter(10_000)-few, int64(1<<20))
	require.NoError(t, last.Close())
}

func TestWorkersThatDropTheirResultsAreNeverRefused(t *testing.T) {
	testkit.Balanced(t)
	const size = 16 << 10
	do(t, func(s *tidy.Scope) {
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for range 400 {
					_, err := tidy.Tidy(func(*tidy.Scope) (*tensor.Dense, error) {
						return tidy.New(tensor.Of(tensor.Uint8), tensor.WithShape(size)), nil
					}, tidy.Parent(s))
					assert.NoError(t, err)
				}
			})
		}
		wg.Wait()
		require.LessOrEqual(t, s.Stats().PeakBytes, int64(16*size))
	}, tidy.Limit(16*size))
}
