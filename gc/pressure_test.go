package gc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/pages"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tracker"
)

func level(t *testing.T) Level {
	t.Helper()
	l, err := Pressure()
	require.NoError(t, err)
	return l
}

func TestPressureIsMeasuredAgainstCapacity(t *testing.T) {
	m := fakeMachine(t)
	for mib, want := range map[int64]Level{749: Normal, 750: High, 849: High, 850: Critical} {
		m.used.Store(mib << 20)
		require.Equal(t, want, level(t), mib)
	}
	m.used.Store(100 << 20)
	d := fakeDevice(t, 1000)
	d.change(0, 990)
	require.Equal(t, Normal, level(t), "a device's cache is no pressure")
	d.change(800, 0)
	require.Equal(t, "high", level(t).String())
	configure(t, HighPressure(0.5), CriticalPressure(0.8))
	require.Equal(t, Critical, level(t))
}

func TestAdaptiveAndEmergencyCleanup(t *testing.T) {
	m := fakeMachine(t)
	var told []Level
	unregister := RegisterCache(func(l Level) { told = append(told, l) })
	d := fakeDevice(t, 0)
	d.change(0, 1000)
	cache(t, 8)
	n := forced(t)
	idle := func() [3]int64 { return [3]int64{tracker.HostUsage().Cached >> 20, d.Usage().Cached, int64(*n)} }

	m.used.Store(800 << 20)
	l, err := Adaptive()
	require.NoError(t, err)
	require.Equal(t, High, l)
	require.Equal(t, [3]int64{4, 1000, 0}, idle())

	m.used.Store(900 << 20)
	_, err = Adaptive()
	require.NoError(t, err)
	require.Equal(t, [3]int64{0, 1000, 1}, idle())

	m.used.Store(100 << 20)
	cache(t, 2)
	_, err = Adaptive()
	require.NoError(t, err)
	require.Equal(t, [3]int64{1, 500, 1}, idle())
	_, err = Emergency()
	require.NoError(t, err)
	require.Equal(t, [3]int64{0, 0, 2}, idle())
	require.Contains(t, m.log.String(), `level=WARN msg="gc: emergency cleanup"`)

	unregister()
	_, _ = Adaptive()
	require.Equal(t, []Level{High, Critical, Normal, Critical}, told)
}

func TestTheRuntimeGivesWayWhenThePoolsGrow(t *testing.T) {
	for name, squeeze := range map[string]func(*machine) (undo func()){
		"RSS": func(m *machine) func() { m.used.Store(900 << 20); return func() {} },
		"GOMEMLIMIT": func(*machine) func() {
			was := debug.SetMemoryLimit(64 << 20)
			return func() { debug.SetMemoryLimit(was) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := fakeMachine(t)
			var told []Level
			defer RegisterCache(func(l Level) { told = append(told, l) })()
			cache(t, 64)
			defer squeeze(m)()
			n := forced(t)
			new(scope).do(func() {
				alloc(t, 5<<20)
				require.Zero(t, tracker.HostUsage().Cached)
				require.Empty(t, told, "not in the middle of an operation")
				alloc(t, 6<<20)
			})
			require.LessOrEqual(t, *n, 1, "it rests after giving way")
			require.Equal(t, []Level{Critical}, told)
		})
	}
}

func TestIdleMemoryIsDroppedThoughCollectionsRest(t *testing.T) {
	m := fakeMachine(t)
	SetLogger(slog.New(slog.NewTextHandler(&m.log, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.LevelKey {
			_ = a.Value.Any().(slog.Level) // as slog's own example does
		}
		return a
	}})))
	n := forced(t)
	for range 3 {
		m.used.Store(100 << 20)
		cache(t, 10)
		m.used.Store(900 << 20)
		b, _ := alloc(t, 5<<20)
		require.Zero(t, tracker.HostUsage().Cached)
		b.Dispose()
		tracker.TrimHost(0)
	}
	require.Equal(t, 1, *n)
	require.Contains(t, m.log.String(), "on=host pressure=critical")

	m.used.Store(955 << 20)
	alloc(t, 5<<20)
	require.Equal(t, 2, *n, "half of the room that was left has gone")
}

func TestOnlyThePoolThatIsFullIsRelieved(t *testing.T) {
	m := fakeMachine(t)
	d := fakeDevice(t, 100<<20)
	_, anchor := d.alloc(t, 90<<20)
	d.change(0, 1<<20)
	cache(t, 8)
	n := forced(t)
	_, mem := alloc(t, 5<<20)
	require.Equal(t, [3]int64{8 << 20, 1 << 20, 0}, [3]int64{tracker.HostUsage().Cached, d.Usage().Cached, int64(*n)}, "the host grew")

	_, other := d.alloc(t, 5<<20)
	require.Equal(t, [3]int64{8 << 20, 0, 1}, [3]int64{tracker.HostUsage().Cached, d.Usage().Cached, int64(*n)}, "the device grew")

	d.change(0, 1<<20)
	m.used.Store(900 << 20)
	alloc(t, 7<<20)
	require.Equal(t, [2]int64{0, 1 << 20}, [2]int64{tracker.HostUsage().Cached, d.Usage().Cached})
	runtime.KeepAlive([]any{anchor, other, mem})
}

func TestGarbageIsNoPressureUnderAMemoryLimit(t *testing.T) {
	testkit.PassesInChild(t, func() {
		fakeMachine(t)
		debug.SetGCPercent(-1)
		for range 460 { // before there is a limit, since Go counts as live what is made while it marks
			garbage = make([]byte, 256<<10)
		}
		debug.SetMemoryLimit(128 << 20)
		require.Equal(t, Normal, level(t))
		garbage = make([]byte, 110<<20)
		runtime.GC()
		require.Equal(t, Critical, level(t))
	})
}

func TestCleanFreesGarbageAndReportsEachDevice(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	m := fakeMachine(t)
	d := fakeDevice(t, 0)
	_, anchor := d.alloc(t, 100)
	d.alloc(t, 900)
	m.process = func() (process, error) { return process{rss: m.used.Add(1)}, nil }
	r, err := Clean()
	require.NoError(t, err)
	require.Equal(t, []UsageChange{{"fake", Change{1000, 100, 900}, Change{1000, 100, 900}}}, r.Devices)
	require.Zero(t, r.RSS.Freed, "never negative")
	require.Equal(t, 1, d.syncs)
	require.Contains(t, r.String(), "fake allocated 1000 B to 100 B (freed 900 B)")
	runtime.KeepAlive(anchor)

	d.failure = errors.New("lost")
	_, err = Clean()
	require.EqualError(t, err, "gc: fake: lost")
	require.Zero(t, d.Usage().Reserved, "the other steps still run")
}

func TestCleanReturnsAGibibyteToTheSystem(t *testing.T) {
	if testkit.Race {
		t.Skip("the detector's shadow memory stays resident")
	}
	testkit.PassesInChild(t, func() {
		start, err := Read()
		require.NoError(t, err)
		var forgotten [][]byte
		new(scope).do(func() {
			for i := range 256 {
				b, mem := alloc(t, 4<<20)
				if pages.Poison(mem); i%2 == 0 {
					b.Keep()
					forgotten = append(forgotten, mem)
				}
			}
		})
		require.Len(t, forgotten, 128)
		r, err := Clean()
		require.NoError(t, err)
		t.Logf("began at %d MiB; %v", start.RSS>>20, r)
		require.Greater(t, r.RSS.Freed, int64(900<<20))
		require.Less(t, r.RSS.After-start.RSS, int64(100<<20))
	})
}

func TestGuardCleansBeforeItStops(t *testing.T) {
	m := fakeMachine(t)
	n := forced(t)
	m.used.Store(720 << 20)
	require.NoError(t, Guard())
	require.Zero(t, *n)

	m.used.Store(730 << 20)
	stop, ok := errors.AsType[*StopError](Guard())
	require.True(t, ok)
	require.ErrorIs(t, stop, tracker.ErrOutOfMemory)
	require.ErrorContains(t, stop, "730 MiB of 1000 MiB (73%) is in use after cleaning, above the stop fraction of 72%")

	configure(t, StopFraction(0.5))
	defer RegisterCache(func(Level) { m.used.Store(500 << 20) })()
	require.NoError(t, Guard())
	require.Equal(t, 2, *n)
}

func TestWithGuardCancelsWithTheCause(t *testing.T) {
	m := fakeMachine(t)
	SetLogger(nil)
	ctx, cancel := WithGuard(t.Context(), time.Millisecond)
	defer cancel()
	require.NoError(t, ctx.Err())
	m.used.Store(990 << 20)
	<-ctx.Done()
	require.IsType(t, new(StopError), context.Cause(ctx))
}

func TestTheGuardStopsAGrowingLoopBeforeItsCapacity(t *testing.T) {
	testkit.PassesInChild(t, func() {
		const capacity = 256 << 20
		configure(t, Capacity(capacity))
		var hoard [][]byte
		var stop error
		for stop = Guard(); stop == nil; stop = Guard() {
			_, mem := alloc(t, 2<<20)
			pages.Poison(mem)
			hoard = append(hoard, mem)
			r, err := Read()
			require.NoError(t, err)
			require.Less(t, r.RSS, int64(capacity))
		}
		require.IsType(t, new(StopError), stop)
		require.Greater(t, len(hoard), 10)
		runtime.KeepAlive(hoard)
	})
}

func TestEverythingIsSafeFromAnyGoroutineAndStartsNone(t *testing.T) {
	fakeMachine(t, LowerBound(0), UpperBound(1<<20))
	SetLogger(nil)
	before := runtime.NumGoroutine()
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 5 {
				cache(t, 2)
				ResetPeaks()
				_, cleanErr := Clean()
				_, adaptErr := Adaptive()
				_, configureErr := Configure(Delay(0))
				assert.NoError(t, errors.Join(cleanErr, adaptErr, configureErr, Guard()))
			}
		})
	}
	wg.Wait()
	require.Eventually(t, func() bool { return runtime.NumGoroutine() <= before+1 }, time.Minute, time.Millisecond) // Eventually has one
}

func TestPressureFromElsewhereLeavesALoopItsBuffers(t *testing.T) {
	for _, sizes := range [][]int64{{16 << 20, 20 << 20, 24 << 20}, {1 << 18, 1 << 20, 5 << 20}} {
		t.Run(fmt.Sprint(sizes), func(t *testing.T) {
			fakeMachine(t).used.Store(860 << 20)
			before := tracker.Memory().Reused
			for i := range 60 {
				new(scope).do(func() { alloc(t, sizes[i%3]) })
			}
			require.Greater(t, tracker.Memory().Reused-before, int64(50))
		})
	}
}
