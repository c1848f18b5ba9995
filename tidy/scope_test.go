package tidy_test

import (
	"errors"
	"math"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tracker"
)

func TestTheResultMovesToTheParentAndTheRestGoesAtOnce(t *testing.T) {
	testkit.Balanced(t)
	var temp, result *tensor.Dense
	var inner *tidy.Scope
	do(t, func(outer *tidy.Scope) {
		mine := filled(1, 1)
		result = must(tidy.Tidy(func(s *tidy.Scope) (*tensor.Dense, error) {
			inner, temp = s, filled(10, 2)
			return temp.Add(temp)
		}))
		require.True(t, tidy.Disposed(temp))
		require.Equal(t, tensor.Shape{10}, temp.Shape())
		require.False(t, tidy.Disposed(mine))
		require.Equal(t, filled(10, 4).Data(), result.Data())
		require.Equal(t, int64(84), outer.Stats().Bytes)
	})
	require.True(t, tidy.Disposed(result))
	st := inner.Stats()
	st.Reused = 0
	require.Equal(t, tidy.Stats{PeakBytes: 80, Allocated: 2, Disposed: 1}, st)
}

type carrier struct{ t *tensor.Dense }

func (carrier) Error() string { return "carrier" }

func TestAnErrorIsReturnedAsItIsAndSparesWhatItReaches(t *testing.T) {
	testkit.Balanced(t)
	var temp *tensor.Dense
	result, err := tidy.Tidy(func(*tidy.Scope) (*tensor.Dense, error) {
		temp = filled(4, 1)
		return filled(4, 2), carrier{filled(4, 3)}
	})
	require.IsType(t, carrier{}, err)
	c, _ := errors.AsType[carrier](err)
	require.Equal(t, [3]bool{true, false, false}, [3]bool{tidy.Disposed(temp), tidy.Disposed(result), tidy.Disposed(c.t)})
}

func TestAPanicOrGoexitClosesTheScopeAndGoesOn(t *testing.T) {
	testkit.Balanced(t)
	value := new(int)
	for _, leave := range []func(){func() { panic(value) }, runtime.Goexit} {
		for _, starve := range []bool{false, true} {
			var temp *tensor.Dense
			var recovered any
			var wg sync.WaitGroup
			wg.Go(func() {
				defer func() { recovered = recover() }()
				_ = tidy.Do(func(*tidy.Scope) error {
					if temp = filled(4, 1); starve {
						_, err := temp.Add(temp)
						assert.ErrorIs(t, err, tidy.ErrOutOfMemory)
					}
					leave()
					return nil
				}, tidy.Limit(16))
				t.Error("Do returned")
			})
			wg.Wait()
			require.True(t, tidy.Disposed(temp))
			require.True(t, recovered == nil || recovered == any(value))
		}
	}
	require.PanicsWithValue(t, value, func() { do(t, func(*tidy.Scope) { panic(value) }) })
}

func TestDeferRunsLastFirstBeforeDisposalEvenAfterAPanic(t *testing.T) {
	testkit.Balanced(t)
	var order []int
	failure := errors.New("failure")
	s := tidy.Open()
	d := filled(4, 1)
	s.Defer(func() error { order = append(order, len(d.Float32s())); return failure })
	s.Defer(func() error { order = append(order, 2); return s.Close() })
	require.ErrorIs(t, s.Close(), failure)
	require.Equal(t, []int{2, 4}, order)
	require.NoError(t, s.Close())

	require.PanicsWithValue(t, "deferred", func() {
		do(t, func(s *tidy.Scope) {
			d = filled(4, 1)
			s.Defer(func() error { order = nil; return nil })
			s.Defer(func() error { panic("deferred") })
		})
	})
	require.Nil(t, order)
	require.True(t, tidy.Disposed(d))
	require.Empty(t, tracker.OpenScopes())
}

func TestCloseCascadesAndStillSparesTheResult(t *testing.T) {
	testkit.Balanced(t)
	outer := tidy.Open()
	tidy.Open()
	tidy.Open()
	d := filled(4, 1)
	require.NoError(t, outer.Close())
	require.True(t, tidy.Disposed(d))

	result := must(tidy.Tidy(func(*tidy.Scope) (*tensor.Dense, error) {
		tidy.Open()
		d = filled(4, 1)
		return filled(4, 2), nil
	}))
	require.Equal(t, [2]bool{true, false}, [2]bool{tidy.Disposed(d), tidy.Disposed(result)})

	do(t, func(s *tidy.Scope) {
		require.NoError(t, s.Close())
		result = filled(4, 3)
		tidy.Open()
		d = filled(4, 1)
	})
	require.Equal(t, [2]bool{true, false}, [2]bool{tidy.Disposed(d), tidy.Disposed(result)})
	require.Empty(t, tracker.OpenScopes())
}

func TestSweepCarriesStateInConstantMemory(t *testing.T) {
	testkit.Balanced(t)
	do(t, func(s *tidy.Scope) {
		h := filled(100, 0)
		for range 1000 {
			h = must(must(h.AddScalar(float32(2), true)).SubScalar(float32(1), true))
			s.Sweep(h)
		}
		require.InDelta(t, 1000, h.GetF32(99), 0)
		require.Equal(t, int64(1200), s.Stats().PeakBytes)
	})
}

func TestALimitCoversWorkersAndNamesItsFigures(t *testing.T) {
	testkit.Balanced(t)
	do(t, func(s *tidy.Scope) {
		results := make([]*tensor.Dense, 3)
		var group errgroup.Group
		for i := range results {
			group.Go(func() (err error) {
				results[i], err = tidy.Tidy(func(*tidy.Scope) (*tensor.Dense, error) { return filled(256, 1), nil }, tidy.Parent(s))
				return err
			})
		}
		err := group.Wait()
		require.ErrorIs(t, err, tidy.ErrOutOfMemory)
		require.EqualError(t, err, `tidy: out of memory: scope "request" asked for 1 KiB with 2 KiB of its 2.5 KiB limit in use`)
		require.Equal(t, 2, s.Stats().Buffers)
		runtime.KeepAlive(results)
	}, tidy.Name("request"), tidy.Limit(2560))
}

func TestForgottenSurvivorsDoNotExhaustALimit(t *testing.T) {
	testkit.Balanced(t)
	do(t, func(s *tidy.Scope) {
		for range 20 {
			must(tidy.Tidy(func(*tidy.Scope) (*tensor.Dense, error) { return filled(256, 1), nil }))
		}
		require.Positive(t, s.Stats().Collected)
	}, tidy.Limit(4096))
}

func TestWorkersOfAClosedParentLeaveUnscopedSurvivorsAndKeepTheLimit(t *testing.T) {
	testkit.Balanced(t)
	do(t, func(*tidy.Scope) {
		var parent *tidy.Scope
		do(t, func(s *tidy.Scope) { parent = s })
		d := must(tidy.Tidy(func(*tidy.Scope) (*tensor.Dense, error) { return filled(4, 1), nil }, tidy.Parent(parent)))
		require.Equal(t, int64(16), tidy.Memory().UnscopedBytes)
		tidy.Dispose(d)
		require.ErrorIs(t, tidy.Do(func(*tidy.Scope) error { filled(100, 1); return nil }, tidy.Parent(parent)), tidy.ErrOutOfMemory)
	}, tidy.Limit(100))
}

func TestGoroutinesInheritNoScopeAndOwnTakesOver(t *testing.T) {
	testkit.Balanced(t)
	var loose, owned, outer *tensor.Dense
	do(t, func(*tidy.Scope) {
		outer = filled(4, 1)
		do(t, func(s *tidy.Scope) {
			var wg sync.WaitGroup
			wg.Go(func() { loose, owned = filled(4, 1), filled(4, 1) })
			wg.Wait()
			s.Own(map[string]tensor.Tensor{"x": owned}, outer, must(loose.Slice(tensor.S(0, 4))))
		})
		require.Equal(t, [3]bool{false, true, false}, [3]bool{tidy.Disposed(loose), tidy.Disposed(owned), tidy.Disposed(outer)})
	})
}

func TestMisuseNamesItsCause(t *testing.T) {
	testkit.Balanced(t)
	nothing := func(*tidy.Scope) error { return nil }
	_, err := tidy.Tidy[int](nil)
	require.ErrorContains(t, err, "nil function")
	require.ErrorContains(t, tidy.Do(nil), "nil function")
	require.ErrorContains(t, tidy.Do(nothing, tidy.Limit(-1)), "negative")
	require.ErrorContains(t, tidy.Do(nothing, tidy.Parent(nil)), "nil scope")
	require.ErrorContains(t, tidy.Do(nothing, tidy.Parent(new(tidy.Scope))), "did not come from")
	require.NoError(t, tidy.Do(nothing, tidy.Option{}))

	closed := tidy.Open(tidy.Name("step"))
	require.NoError(t, closed.Close())
	f32 := tensor.Of(tensor.Float32)
	for want, misuse := range map[string]func(){
		`Sweep on scope "step", which is closed`: func() { closed.Sweep() },
		`Own on scope "step", which is closed`:   func() { closed.Own() },
		`Defer on scope "step", which is closed`: func() { closed.Defer(func() error { return nil }) },
		"Defer of a nil function":                func() { closed.Defer(nil) },
		"did not come from Open":                 func() { new(tidy.Scope).Sweep() },
		"Limit of -1 bytes is negative":          func() { tidy.Open(tidy.Limit(-1)) },
		"[2 -3] has a negative dimension":        func() { tidy.New(f32, tensor.WithShape(2, -3)) },
		"overflows":                              func() { tidy.New(f32, tensor.WithShape(1<<30, 1<<30, 16)) },
		"needs a dtype":                          func() { tidy.New(tensor.WithShape(2)) },
		"nil option":                             func() { tidy.New(nil) },
		"Shape mismatch":                         func() { tidy.New(tensor.WithShape(2), tensor.WithBacking([]int{1, 2, 3})) },
		"no address space":                       func() { tidy.New(f32, tensor.WithShape(math.MaxInt/4)) },
	} {
		require.Contains(t, panicOf(misuse), want)
	}
	if strconv.IntSize == 64 {
		require.Contains(t, panicOf(func() { tidy.New(f32, tensor.WithShape(1<<22, 1<<22)) }), "out of memory: asked for 64 TiB")
	}
}

func TestAnAbandonedScopeIsCollectedAndItsTensorsStayValid(t *testing.T) {
	testkit.Balanced(t)
	var held *tensor.Dense
	var wg sync.WaitGroup
	wg.Go(func() {
		s := tidy.Open()
		s.Defer(func() error { return s.Close() })
		tidy.Open()
		held = filled(4, 7)
		filled(1000, 1)
	})
	wg.Wait()
	require.Eventually(t, func() bool { return testkit.Settle().Bytes == 16 && len(tracker.OpenScopes()) == 0 }, time.Minute, time.Millisecond)
	require.Equal(t, []float32{7, 7, 7, 7}, held.Data())
}

func TestAMillionScopesLeaveNothingBehind(t *testing.T) {
	testkit.Balanced(t)
	heapAfter := func(scopes int) int64 {
		for range scopes / 100 {
			var wg sync.WaitGroup
			wg.Go(func() {
				outer := tidy.Open()
				for range 99 {
					_ = tidy.Do(func(*tidy.Scope) error { filled(2, 1); return nil })
				}
				assert.NoError(t, outer.Close())
			})
			wg.Wait()
		}
		testkit.Settle()
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	few, many := heapAfter(10_000), 1_000_000
	if testkit.Slow {
		many /= 10
	}
	require.Less(t, heapAfter(many)-few, int64(64<<10))
}

func TestHotPathsAllocateLittle(t *testing.T) {
	if testkit.Race {
		t.Skip("sync.Pool drops entries under the race detector")
	}
	require.LessOrEqual(t, testing.AllocsPerRun(100, func() { _ = tidy.Do(func(*tidy.Scope) error { return nil }) }), 1.0)
	do(t, func(*tidy.Scope) {
		x := filled(256, 1)
		require.LessOrEqual(t, testing.AllocsPerRun(100, func() { tidy.Dispose(must(x.Add(x))) }), 2.0, "a header and its shape")
	})
}

func TestDeferDuringACloseRunsOrPanics(t *testing.T) {
	var long *link // so that the walk takes a while
	for range 200_000 {
		long = &link{next: long}
	}
	for i := range 10 {
		var ran atomic.Bool
		var panicked string
		var wg sync.WaitGroup
		must(tidy.Tidy(func(s *tidy.Scope) (*link, error) {
			filled(4, 1)
			s.Defer(func() error {
				wg.Go(func() {
					time.Sleep(time.Duration(i) * 100 * time.Microsecond)
					panicked = panicOf(func() { s.Defer(func() error { ran.Store(true); return nil }) })
				})
				return nil
			})
			return long, nil
		}))
		wg.Wait()
		require.NotEqual(t, ran.Load(), strings.Contains(panicked, "which is closed"))
	}
}

func TestARefusalInADeferredFunctionIsAnError(t *testing.T) {
	testkit.Balanced(t)
	ran := 0
	deferTwo := func(s *tidy.Scope) error {
		s.Defer(func() error { ran++; return nil })
		s.Defer(func() error { filled(100, 1); return nil })
		return nil
	}
	require.ErrorIs(t, tidy.Do(deferTwo, tidy.Limit(16)), tidy.ErrOutOfMemory)
	s := tidy.Open(tidy.Limit(16))
	require.NoError(t, deferTwo(s))
	require.ErrorIs(t, s.Close(), tidy.ErrOutOfMemory)
	require.Equal(t, 2, ran)
}

func TestDeepScopesKeepExactCounts(t *testing.T) {
	testkit.Balanced(t)
	const turns = 10_000
	scopes := make([]*tidy.Scope, turns)
	func() {
		for i := range scopes {
			scopes[i] = tidy.Open()
			defer func() { require.NoError(t, scopes[i].Close()) }()
			filled(1, 1)
		}
	}()
	for _, i := range []int{0, turns - 1, turns / 2} {
		st, below := scopes[i].Stats(), int64(turns-i)
		st.Reused = 0
		require.Equal(t, tidy.Stats{PeakBytes: 4 * below, Allocated: below, Disposed: below}, st)
	}
}
