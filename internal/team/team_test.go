package team

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type job func(part int, scratch []byte)

func (j job) Do(part int, scratch []byte) { j(part, scratch) }

func withThreads(t *testing.T, n int) {
	was := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(was) })
}

func TestEveryPartRunsOnceInScratchOfItsOwn(t *testing.T) {
	withThreads(t, 12)
	var callers sync.WaitGroup
	for range 9 { // more than the board holds
		callers.Go(func() {
			for parts := range 150 {
				runs := make([]int, parts)
				Run(job(func(part int, scratch []byte) {
					scratch[99] = byte(part)
					runtime.Gosched()
					if len(scratch) == 100 && scratch[99] == byte(part) {
						runs[part]++
					}
				}), parts, 100)
				for part, n := range runs {
					assert.Equal(t, 1, n, "part %d of %d", part, parts)
				}
			}
		})
	}
	callers.Wait()
}

func TestThereAreNoMoreWorkersThanThreads(t *testing.T) {
	for _, threads := range []int{1, 2, 7} {
		withThreads(t, threads)
		var now, most atomic.Int32
		Run(job(func(int, []byte) {
			if n := now.Add(1); n > most.Load() {
				most.Store(n)
			}
			for start := time.Now(); int(most.Load()) < threads && time.Since(start) < time.Second; {
				runtime.Gosched()
			}
			now.Add(-1)
		}), 50, 0)
		require.Equal(t, threads, int(most.Load()))
	}
}

func TestAPanicComesToTheCallerOnceNoPartIsRunning(t *testing.T) {
	withThreads(t, 2)
	for failing := range 2 { // the caller's part, and the helper's
		var begun, ended atomic.Int32
		require.PanicsWithValue(t, "planned", func() {
			Run(job(func(part int, _ []byte) {
				for begun.Add(1); begun.Load() < 2; {
					runtime.Gosched()
				}
				if part == failing {
					panic("planned")
				}
				time.Sleep(5 * time.Millisecond)
				ended.Add(1)
			}), 2, 0)
		})
		require.EqualValues(t, 1, ended.Load())
	}
}

func TestHelpersGoWhenThereIsNoWork(t *testing.T) {
	withThreads(t, 4)
	synctest.Test(t, func(*testing.T) { Run(job(func(int, []byte) {}), 4, 0) }) // which waits for its goroutines
	Run(job(func(int, []byte) {}), 4, 0)
	require.Eventually(t, func() bool { return board.alive.Load() == 0 }, 10*time.Second, time.Millisecond)
}

func TestPartsCoverTheUnits(t *testing.T) {
	withThreads(t, 7)
	for units := 1; units < 100; units++ {
		parts, next := Parts(units, units*Grain/3), 0
		require.True(t, parts >= 1 && parts <= max(units/3, 1))
		for part := range parts {
			from, to := Range(part, parts, units)
			require.True(t, from == next && to > from)
			next = to
		}
		require.Equal(t, units, next)
	}
}
