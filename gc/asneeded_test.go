package gc

import (
	"math"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tracker"
)

// forced counts the collections that tensortidy runs from now on.
func forced(t *testing.T) *int {
	n := new(int)
	t.Cleanup(tracker.Watch(func(e tracker.Event) {
		if e.Kind == tracker.Collection {
			*n++
		}
	}))
	return n
}

func TestAsNeededFollowsTheBoundsAndTheDelay(t *testing.T) {
	m := fakeMachine(t, LowerBound(1000), UpperBound(5000))
	_, anchor := fakeDevice(t, 0).alloc(t, 600)
	_, mem := alloc(t, 300)
	require.False(t, AsNeeded(100), "the delay has not passed since start-up")
	m.wait(time.Second)
	require.False(t, AsNeeded(99))
	require.False(t, AsNeeded(math.MinInt64))
	require.True(t, AsNeeded(100), "host and device bytes add up")
	m.wait(time.Second - 1)
	require.False(t, AsNeeded(4099))
	require.True(t, AsNeeded(4100), "the upper bound does not wait")
	require.True(t, AsNeeded(math.MaxInt64))
	runtime.KeepAlive(anchor)
	runtime.KeepAlive(mem)
}

func TestLiveDataAboveTheBoundBacksOffAndGarbageComesDown(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	m := fakeMachine(t, LowerBound(0), UpperBound(1<<20))
	weights, mem := alloc(t, 4<<20)
	n := forced(t)
	for range 1000 {
		new(scope).do(func() { alloc(t, 1000) })
	}
	require.LessOrEqual(t, *n, 1)
	m.wait(time.Second)
	before := *n
	new(scope).do(func() { new(scope).do(func() {}); require.Equal(t, before, *n, "an inner scope does not ask") })
	require.Equal(t, before+1, *n, "an outermost one does")

	tracker.ResetPeaks()
	for range 1000 {
		alloc(t, 64<<10)
	}
	require.Less(t, tracker.Memory().PeakBytes, int64(5500<<10), "a quarter more than the live data")
	runtime.KeepAlive(mem)
	weights.Dispose()
	m.wait(time.Second)
	tracker.TrimHost(0)
	require.True(t, AsNeeded(0))
	tracker.ResetPeaks()
	for range 1000 {
		alloc(t, 64<<10)
	}
	require.LessOrEqual(t, tracker.Memory().PeakBytes, int64(1<<20))
	require.Equal(t, 1, strings.Count(m.log.String(), "collected rather than disposed"))
}

func TestASlowFruitlessCollectionRestsLonger(t *testing.T) {
	m := fakeMachine(t, LowerBound(0), UpperBound(0))
	t.Cleanup(tracker.Watch(func(tracker.Event) { m.wait(time.Second) }))
	require.True(t, AsNeeded(0))
	m.wait(199 * time.Second)
	require.False(t, AsNeeded(0))
	m.wait(time.Second)
	require.True(t, AsNeeded(0))
}

type scope struct{ tracker.Scope }

func (s *scope) do(fn func()) {
	s.Open(nil)
	defer func() { _ = s.Close() }()
	fn()
}

var garbage []byte

func TestSmallGarbageDoesNotGrowToTheSizeOfThePool(t *testing.T) {
	testkit.PassesInChild(t, func() {
		m := fakeMachine(t, LowerBound(1<<40), UpperBound(1<<40))
		cache(t, 128)
		runtime.GC()
		var most int64
		for range 400 {
			new(scope).do(func() { alloc(t, 1<<20); garbage = make([]byte, 256<<10) })
			m.wait(time.Second)
			_, other, _ := readHeap()
			most = max(most, other)
		}
		require.Less(t, most, int64(16<<20))
	})
}
