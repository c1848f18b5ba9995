package gc

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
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
		m := fakeMachine(t, Delay(time.Hour))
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

		configure(t, LowerBound(1<<40), UpperBound(1<<40))
		n := forced(t)
		for range 400 {
			new(scope).do(func() { alloc(t, 1<<20); garbage = make([]byte, 256<<10) })
			m.wait(time.Minute)
		}
		require.Zero(t, *n, "the bounds are out of reach")
	})
}

func TestTheBackOffEndsWithItsCause(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	m := fakeMachine(t)
	d := fakeDevice(t, 0)
	t.Cleanup(tracker.Watch(func(e tracker.Event) {
		if e.Kind == tracker.Collection {
			m.wait(time.Second)
		}
	}))
	new(scope).do(func() {
		for range 440 {
			d.alloc(t, 256<<20)
		}
	})
	ResetPeaks()
	for range 1000 {
		d.alloc(t, 256<<20)
	}
	require.LessOrEqual(t, d.Usage().PeakAllocated, int64(5e9))
}

// Each collection takes a second of the fake clock, so every rest is long.
func TestTheBoundHoldsThroughRandomPhases(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	type held struct {
		buffer tracker.Buffer
		anchor *tracker.Anchor
		size   int64
		isOld  bool // the last collection left it
	}
	for seed := range uint64(testkit.Trials(25)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			const upper = 1_000_000
			r := rand.New(rand.NewPCG(seed, 11))
			m := fakeMachine(t, LowerBound(r.Int64N(upper)), UpperBound(upper), Delay(time.Duration(r.IntN(3))*time.Minute))
			d := fakeDevice(t, 0)
			var (
				live           []held
				left, idleTime int64
				before         int64
			)
			t.Cleanup(tracker.Watch(func(e tracker.Event) {
				if e.Kind != tracker.Collection {
					return
				}
				m.wait(time.Second)
				if left = tracker.Bytes(); before-left <= before/8 {
					idleTime += int64(time.Second)
				}
				for i := range live {
					live[i].isOld = true
				}
			}))
			allocate := func(size int64) held {
				before = tracker.Bytes()
				b, anchor := d.alloc(t, size)
				require.LessOrEqual(t, tracker.Bytes()-size, max(upper, left+left/4))
				return held{b, anchor, size, false}
			}
			take := func() held {
				i := r.IntN(len(live))
				h := live[i]
				live = slices.Delete(live, i, i+1)
				return h
			}
			for range 12 {
				phase, most := r.IntN(5), 1+r.Int64N(upper/4)
				for range r.IntN(200) {
					m.wait(time.Duration(r.IntN(100)) * time.Millisecond)
					if phase <= 1 { // growth, or with the next a turnover
						live = append(live, allocate(1+r.Int64N(most)))
					}
					switch {
					case phase == 4:
						allocate(1 + r.Int64N(most))
					case phase == 0 || len(live) == 0:
					case phase == 3:
						take()
					default:
						h := take()
						if h.buffer.Dispose(); h.isOld {
							left -= h.size
						}
						runtime.KeepAlive(h.anchor)
					}
				}
			}

			// The live bytes are now steady, and some of each step's are forgotten.
			idleTime = 0
			start, forgets := m.now.Load(), r.IntN(3)
			for m.now.Load()-start < int64(2000*time.Second) {
				m.wait(time.Second)
				h := allocate(1 + r.Int64N(upper/50))
				if r.IntN(2) >= forgets {
					h.buffer.Dispose()
				}
				runtime.KeepAlive(h.anchor)
				before = tracker.Bytes()
				AsNeeded(0)
			}
			require.Less(t, float64(idleTime)/float64(m.now.Load()-start), 0.02)
			runtime.KeepAlive(live)
			live = nil
		})
	}
}

func TestGoroutinesCannotOutrunACollection(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	fakeMachine(t)
	SetLogger(nil)
	d := fakeDevice(t, 0)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for range 300 {
				d.alloc(t, 256<<20)
			}
		})
	}
	workers.Wait()
	require.LessOrEqual(t, d.Usage().PeakAllocated, int64(5e9+4*256<<20))
}

func TestALiveSetThatTurnsOverAboveTheBoundGetsAHint(t *testing.T) {
	m := fakeMachine(t, LowerBound(0), UpperBound(1000))
	d := fakeDevice(t, 0)
	for step := range 20 {
		new(scope).do(func() {
			for range 40 {
				d.alloc(t, 100)
			}
		})
		if step == 0 {
			require.NotContains(t, m.log.String(), "upper-bound-too-low")
		}
	}
	require.Equal(t, 1, strings.Count(m.log.String(), "upper-bound-too-low"))
}

func TestWhatThePoolDropsIsFreedThoughGoDoesNotCollect(t *testing.T) {
	testkit.PassesInChild(t, func() {
		debug.SetGCPercent(-1)
		for i := range 30 {
			size := int64(4<<10) << (i % 3)
			new(scope).do(func() {
				for range 24 << 20 / size {
					alloc(t, size)
				}
			})
			_, other, _ := readHeap()
			require.Less(t, other, int64(160<<20))
		}
	})
}
