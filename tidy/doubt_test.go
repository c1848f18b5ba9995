package tidy_test

import (
	"context"
	"iter"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/inspect"
	"github.com/tensortidy/tensortidy/tidy/seeded"
	"github.com/tensortidy/tensortidy/tracker"
)

// elsewhere runs fn on another goroutine, and waits for it.
func elsewhere(fn func()) {
	var wg sync.WaitGroup
	wg.Go(fn)
	wg.Wait()
}

// requireIntact fails if d, which was filled with v, has been disposed or its memory handed out again.
func requireIntact(t *testing.T, d *tensor.Dense, v float32) {
	t.Helper()
	elsewhere(func() { testkit.Soil(t) })
	require.False(t, tidy.Disposed(d))
	require.Equal(t, slices.Repeat([]float32{v}, d.Size()), d.Float32s())
}

func TestAStrangerThatClosesOrSweepsRecyclesNothing(t *testing.T) {
	testkit.Balanced(t)
	s := tidy.Open()
	swept := filled(64, 1)
	elsewhere(func() { s.Sweep() })
	requireIntact(t, swept, 1)

	closed, ran := filled(64, 2), 0
	inner := tidy.Open()
	below := filled(64, 3)
	inner.Defer(func() error { ran++; return nil })
	elsewhere(func() { assert.NoError(t, s.Close()) })
	requireIntact(t, closed, 2)
	requireIntact(t, below, 3)
	require.Empty(t, tracker.OpenScopes())

	// The scope's own goroutine cannot know when that happens.
	s.Sweep()
	s.Own(closed)
	s.Defer(func() error { ran++; return nil })
	require.NoError(t, s.Close())
	require.Equal(t, 2, ran)
	requireIntact(t, closed, 2)
}

func TestAStrangerLeavesARunningFunctionItsScope(t *testing.T) {
	testkit.Balanced(t)
	s := tidy.Open()
	var temp *tensor.Dense
	result := must(tidy.Tidy(func(inner *tidy.Scope) (*tensor.Dense, error) {
		elsewhere(func() { assert.NoError(t, s.Close()) })
		temp = filled(4, 1)
		inner.Sweep(temp)
		return temp.Add(temp)
	}))
	require.True(t, tidy.Disposed(temp))
	requireIntact(t, result, 2)
	require.Empty(t, tracker.OpenScopes())
}

func TestCancelledRequestsCorruptNoOther(t *testing.T) {
	testkit.Balanced(t)
	const side = 64
	ones := tidy.Track(tensor.Ones(tensor.Float32, side, side))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range 300 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*time.Microsecond)
				request := func(s *tidy.Scope) error {
					context.AfterFunc(ctx, func() { assert.NoError(t, s.Close()) })
					for range 5 {
						assert.Zero(t, sumOf(tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(side, side))))
						assert.InDelta(t, side*side*side, sumOf(must(ones.MatMul(ones))), 0)
						s.Sweep()
					}
					return nil
				}
				if i%2 == 0 {
					assert.NoError(t, tidy.Do(request))
				} else {
					assert.NoError(t, request(tidy.Open()))
				}
				cancel()
			}
		})
	}
	wg.Wait()
	require.Eventually(t, noScopeIsOpen, time.Minute, time.Millisecond)
}

func TestNothingAboveAnOpenWorkerIsRecycled(t *testing.T) {
	testkit.Balanced(t)
	var far, swept, near, after *tensor.Dense
	started, stop := make(chan struct{}), make(chan struct{})
	var wg sync.WaitGroup
	do(t, func(root *tidy.Scope) {
		do(t, func(*tidy.Scope) {
			far = filled(64, 1)
			do(t, func(s *tidy.Scope) {
				swept = filled(64, 2)
				wg.Go(func() {
					assert.NoError(t, tidy.Do(func(*tidy.Scope) error { close(started); <-stop; return nil }, tidy.Parent(s)))
				})
				<-started
				s.Sweep()
				near = filled(64, 3)
			})
		})
		close(stop)
		wg.Wait()
		after = filled(64, 4)
		root.Sweep()
		require.True(t, tidy.Disposed(after), "the doubt ends with the worker")
	})
	requireIntact(t, far, 1)
	requireIntact(t, swept, 2)
	requireIntact(t, near, 3)
}

func TestAWorkerThatAStrangerClosedMayStillBeAtWork(t *testing.T) {
	testkit.Balanced(t)
	do(t, func(s *tidy.Scope) {
		opened, stop := make(chan *tidy.Scope), make(chan struct{})
		var wg sync.WaitGroup
		wg.Go(func() {
			worker := tidy.Open(tidy.Parent(s))
			opened <- worker
			<-stop
			assert.NoError(t, worker.Close())
		})
		require.NoError(t, (<-opened).Close())
		d := filled(64, 1)
		s.Sweep()
		requireIntact(t, d, 1)
		close(stop)
		wg.Wait()
		d = filled(64, 1)
		s.Sweep()
		require.True(t, tidy.Disposed(d))
	})
}

type cache struct {
	mu      sync.Mutex
	entries map[int]*tensor.Dense
}

type cacheError struct{ from *cache }

func (cacheError) Error() string { return "miss" }

func TestTheWalkLeavesAGuardedMapToItsLock(t *testing.T) {
	testkit.Balanced(t)
	shared := &cache{entries: map[int]*tensor.Dense{}}
	var stop atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for i := 0; !stop.Load(); i++ {
			shared.mu.Lock()
			shared.entries[i%500] = nil
			shared.mu.Unlock()
		}
	})
	for range 3000 {
		require.EqualError(t, tidy.Do(func(s *tidy.Scope) error {
			filled(4, 1)
			s.Sweep(shared)
			filled(4, 1)
			return cacheError{shared}
		}), "miss")
	}
	stop.Store(true)
	wg.Wait()
}

type (
	dense   = *tensor.Dense
	locking struct {
		sync.RWMutex
		Hits int
	}
	ownLock     struct{ Mu sync.Mutex }
	loader      struct{ Batches iter.Seq[float32] }
	with[T any] struct {
		other T
		t     dense
	}
)

type (
	spinLock  struct{ atomic.Bool }
	chanLock  chan struct{}
	namedLock struct {
		mu   sync.Mutex
		Name string
	}
)

func (l *spinLock) Lock() {
	for l.Swap(true) {
	}
}
func (l *spinLock) Unlock()  { l.Store(false) }
func (l chanLock) Lock()     { l <- struct{}{} }
func (l chanLock) Unlock()   { <-l }
func (l *namedLock) Lock()   { l.mu.Lock() }
func (l *namedLock) Unlock() { l.mu.Unlock() }

func TestWhatTheWalkCannotSeeGoesToTheCollector(t *testing.T) {
	for name, hide := range map[string]func(dense) any{
		"iter.Seq":            func(d dense) any { return loader{slices.Values(d.Float32s())} },
		"method value":        func(d dense) any { return hidden{d.Size} },
		"slice of functions":  func(d dense) any { return []func() int{d.Size} },
		"Gorgonia's option":   func(d dense) any { return with[tensor.FuncOpt]{other: tensor.WithReuse(d)} },
		"channel":             func(d dense) any { c := make(chan dense, 1); c <- d; return with[chan dense]{other: c} },
		"mutex":               func(d dense) any { return &with[sync.Mutex]{t: d} },
		"pointer to a mutex":  func(d dense) any { return with[*sync.RWMutex]{new(sync.RWMutex), d} },
		"Locker":              func(d dense) any { return with[sync.Locker]{new(sync.Mutex), d} },
		"striped locks":       func(d dense) any { return &with[[4]sync.Mutex]{t: d} },
		"a lock for each key": func(d dense) any { return with[map[int]*sync.Mutex]{t: d} },
		"a lock of one's own": func(d dense) any { return &with[ownLock]{t: d} },
		"spin lock":           func(d dense) any { return &with[spinLock]{t: d} },
		"channel as a lock":   func(d dense) any { return with[chanLock]{t: d} },
		"lock with a name":    func(d dense) any { return with[*namedLock]{new(namedLock), d} },
		"embedded lock": func(d dense) any {
			return &struct {
				locking
				t dense
			}{t: d}
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Balanced(t)
			var returned, swept, kept dense
			do(t, func(*tidy.Scope) {
				must(tidy.Tidy(func(*tidy.Scope) (any, error) { returned = filled(64, 1); return hide(returned), nil }))
			})
			do(t, func(s *tidy.Scope) { swept = filled(64, 2); s.Sweep(hide(swept)) })
			do(t, func(*tidy.Scope) { kept = filled(64, 3); tidy.Keep(hide(kept)) })
			requireIntact(t, returned, 1)
			requireIntact(t, swept, 2)
			requireIntact(t, kept, 3)
		})
	}
}

func TestWhatCanHoldNoTensorRaisesNoDoubt(t *testing.T) {
	g := G.NewGraph()
	w := G.NewMatrix(g, G.Float32, G.WithShape(2, 2), G.WithInit(G.Ones()))
	cost := G.Must(G.Mean(G.Must(G.Tanh(G.Must(G.Dropout(G.Must(G.Mul(w, w)), 0.1))))))
	must(G.Grad(cost, w))
	stock, solver := G.NewTapeMachine(g, G.BindDualValues(w)), G.NewAdamW()
	require.NoError(t, stock.RunAll())
	require.NoError(t, solver.Step(G.NodesToValueGrads(G.Nodes{w})))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	recorder := inspect.Record()
	defer recorder.Stop()
	for name, other := range map[string]any{
		"graph": g, "stock machines": []G.VM{stock, G.NewLispMachine(g)}, "machine": must(graph.NewMachine(g)), "solver": solver,
		"skipped packages": []any{ctx, cancel, slog.Default(), http.DefaultClient, http.NotFoundHandler(), t, new(sync.Pool)},
		"signals":          []any{make(chan struct{}), make(chan float32), time.Tick(time.Hour)},
		"our own":          []any{seeded.New(1), recorder},
		"nil function":     loader{},
		"no lock":          []any{&with[sync.Once]{}, &with[sync.WaitGroup]{}, &with[*locking]{other: new(locking)}},
		"guarded numbers": &struct {
			sync.Mutex
			counts map[string]int
		}{},
		"tagged": &struct {
			mu sync.Mutex
			fn func() `tidy:"-"`
		}{fn: func() {}},
		"tagged lock": &struct {
			mu sync.Mutex `tidy:"-"`
			t  dense
		}{},
	} {
		var temp, result dense
		must(tidy.Tidy(func(*tidy.Scope) (with[any], error) {
			temp, result = filled(4, 1), filled(4, 2)
			return with[any]{other, result}, nil
		}))
		assert.Equal(t, [2]bool{true, false}, [2]bool{tidy.Disposed(temp), tidy.Disposed(result)}, name)
	}
}

func TestEachCauseOfDoubtGetsOneHint(t *testing.T) {
	testkit.PassesInChild(t, func() {
		var log strings.Builder
		gc.SetLogger(slog.New(slog.NewTextHandler(&log, nil)))
		var closedAt string
		for range 3 {
			must(tidy.Tidy(func(*tidy.Scope) (loader, error) { return loader{slices.Values(filled(4, 1).Float32s())}, nil }))
			require.Error(t, tidy.Do(func(*tidy.Scope) error { filled(4, 1); return cacheError{new(cache)} }))
			must(tidy.Tidy(func(*tidy.Scope) (func(), error) { return func() {}, nil })) // it costs nothing
			s := tidy.Open()
			filled(4, 1)
			elsewhere(func() { _, closedAt = s.Close(), here() })
		}
		hints := strings.Split(strings.TrimSpace(log.String()), "\n")
		require.Len(t, hints, 3)
		require.Contains(t, hints[0], "a function in field Batches of tidy_test.loader may hold a tensor: tag that field")
		require.Contains(t, hints[1], "field mu of tidy_test.cache may guard field entries of tidy_test.cache")
		require.Contains(t, hints[2], "Close was called from another goroutine, at "+closedAt)
		require.Contains(t, hints[2], "hint=ownership-in-doubt")
	})
}

// closeSlowly has another goroutine begin to close s, and holds it in a deferred function until finish is called.
func closeSlowly(t *testing.T, s *tidy.Scope) (finish func()) {
	begun, stop := make(chan struct{}), make(chan struct{})
	s.Defer(func() error { close(begun); <-stop; return nil })
	var wg sync.WaitGroup
	wg.Go(func() { assert.NoError(t, s.Close()) })
	<-begun
	return func() { close(stop); wg.Wait() }
}

func TestAStrangersDeferredFunctionMayReadTheScopesAbove(t *testing.T) {
	testkit.Balanced(t)
	do(t, func(root *tidy.Scope) {
		outer := tidy.Open()
		above := filled(64, 1)
		s := tidy.Open()
		swept := filled(64, 2)
		finish := closeSlowly(t, s)
		s.Sweep()
		require.NoError(t, outer.Close())
		finish()
		requireIntact(t, above, 1)
		requireIntact(t, swept, 2)
		after := filled(64, 3)
		root.Sweep()
		require.True(t, tidy.Disposed(after), "the doubt ends with the close")
	})
}

func TestTheNextScopeIsNotBelowOneThatAStrangerIsClosing(t *testing.T) {
	testkit.Balanced(t)
	next := func(finish func()) {
		defer finish()
		do(t, func(*tidy.Scope) { filled(64, 1) })
	}
	s := tidy.Open(tidy.Limit(16))
	finish := closeSlowly(t, s)
	require.NoError(t, s.Close())
	next(finish)
	do(t, func(*tidy.Scope) {
		do(t, func(s *tidy.Scope) { finish = closeSlowly(t, s) }, tidy.Limit(16))
		next(finish)
	})
}

func TestAFunctionWhoseScopeClosedEarlyClosesThoseItOpenedSince(t *testing.T) {
	testkit.Balanced(t)
	request := func() {
		ran := false
		do(t, func(s *tidy.Scope) {
			elsewhere(func() { assert.NoError(t, s.Close()) })
			tidy.Open().Defer(func() error { ran = true; return nil })
		})
		require.True(t, ran)
	}
	do(t, func(*tidy.Scope) {
		d := filled(4, 1)
		request()
		require.False(t, tidy.Disposed(d))
	})
}

func TestAWorkerThatKeepsAFunctionSparesItsParentsBuffers(t *testing.T) {
	testkit.Balanced(t)
	var d dense
	do(t, func(*tidy.Scope) {
		d = filled(64, 1)
		do(t, func(s *tidy.Scope) {
			elsewhere(func() {
				assert.NoError(t, tidy.Do(func(*tidy.Scope) error { tidy.Keep(slices.Values(d.Float32s())); return nil }, tidy.Parent(s)))
			})
		})
	})
	requireIntact(t, d, 1)
}

// guardedSolver shares its counts with another goroutine.
type guardedSolver struct {
	cache
	velocity dense
}

func (s *guardedSolver) Step([]G.ValueGrad) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.velocity = filled(64, 1)
	return nil
}

func TestNeitherStepNorFreeKeysReadsAGuardedMap(t *testing.T) {
	testkit.Balanced(t)
	solver := &guardedSolver{cache: cache{entries: map[int]dense{}}}
	var stop atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for i := 0; !stop.Load(); i++ {
			solver.mu.Lock()
			solver.entries[i%500] = nil
			solver.mu.Unlock()
		}
	})
	for range 3000 {
		require.NoError(t, graph.Step(solver, nil))
	}
	must(tidy.FreeKeys(map[string]any{"solver": solver, "velocity": solver.velocity}, "velocity"))
	stop.Store(true)
	wg.Wait()
	requireIntact(t, solver.velocity, 1)
}

func TestFreeKeysLeavesToTheCollectorWhatAFunctionMayHold(t *testing.T) {
	testkit.Balanced(t)
	do(t, func(*tidy.Scope) {
		held := filled(64, 1)
		m := map[string]any{"held": held, "dropped": filled(64, 2), "loader": loader{slices.Values(held.Float32s())}}
		require.Zero(t, must(tidy.FreeKeys(m, "held", "dropped")).Buffers)
		require.Equal(t, 1, testkit.Settle().Buffers)
		requireIntact(t, held, 1)
	})
}
