package graph_test

import (
	"errors"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// Replay, and what becomes of a run when the driver fails.

// loop is a regression in training.
type loop struct {
	regression
	vm     *graph.Machine
	solver G.Solver
}

func newLoop(d *cuda.Device) loop {
	r := newRegression(G.Float64)
	return loop{r, trainer(d, r.builder), G.NewAdamSolver(G.WithLearnRate(0.1))}
}

func (l loop) steps(t *testing.T, n int) testdriver.Counts {
	return testdriver.Count(func() {
		for range n {
			run(t, l.vm)
			require.NoError(t, ours.step(l.solver, l.vars))
		}
	})
}

func TestASteadyStepOnAGPUIsThreeGraphs(t *testing.T) {
	gputest.NeedControl(t)
	l := newLoop(gputest.Open(t))
	l.steps(t, 4)
	c := l.steps(t, 1)
	require.Equal(t, testdriver.Counts{Calls: c.Calls, Kernels: c.Kernels, Replays: 3, Binds: 2, BytesUp: 5*7*8 + 16*8, BytesDown: c.BytesDown}, c)
	require.LessOrEqual(t, c.Calls, 20)

	t.Setenv("TIDY_CUDA_REPLAY", "0")
	plain := newLoop(gputest.Open(t)).steps(t, 5)
	require.Equal(t, [3]int{0, 0, 5 * c.Kernels}, [3]int{plain.Replays, plain.Captures, plain.Launches})
}

func TestAGPUReplaysOnlyWhileEveryAddressHolds(t *testing.T) {
	gputest.NeedControl(t)
	d := gputest.Open(t)
	want, l := newLoop(host), newLoop(d)
	for _, disturb := range []func(){
		func() { must(gc.Clean()) },
		func() { must(d.New(G.Float32, 100)) }, // where the arena was
		func() {
			old := l.vars[0].Value().(tensor.Tensor)
			require.NoError(t, G.Let(l.vars[0], old.Clone()))
			old.Zero()
		},
		func() { require.NoError(t, errors.Join(graph.Move(host, l.vars...), graph.Move(d, l.vars...))) },
		func() { require.NoError(t, l.vm.Close()) },
		func() { t.Cleanup(testdriver.Break(testdriver.RuinedCaptures)); require.NoError(t, l.vm.Close()) },
	} {
		l.steps(t, 3)
		disturb()
		l.steps(t, 3)
		want.steps(t, 6)
		requireNear(t, G.Float64, state(want.vars), state(l.vars))
	}
	testkit.Settle() // or the arena might move once more, when the disturbances' garbage is collected
	require.Less(t, l.steps(t, 60).Captures, 15, "it waits longer after each ruined capture")
	testdriver.Break(-1)
	l.steps(t, 80)
	require.Zero(t, l.steps(t, 1).Launches, "and replays once one succeeds")
}

func TestAMachineThatIsDroppedLeavesNothingOnItsGPU(t *testing.T) {
	gputest.NeedControl(t)
	d := gputest.Open(t)
	held := func() int {
		must(gc.Clean())
		return testdriver.Held()
	}
	trainer(d, newRegression(G.Float32).builder)
	testkit.Settle()
	before := held()
	l := newLoop(d)
	l.steps(t, 4)
	require.Greater(t, testdriver.Held(), before+3)
	runtime.KeepAlive(l)
	require.Eventually(t, func() bool { return held() == before }, time.Minute, time.Millisecond)
	require.Zero(t, d.Usage().Reserved)
}

func TestAFullGPUOrALimitChangesNothing(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t, cuda.NoCaching(), cuda.MemoryFraction((1<<20)/float64(gputest.Open(t).Usage().Capacity)))
	want, l := newLoop(host), newLoop(d)
	for _, try := range []func(loop) error{
		func(l loop) error { return l.vm.RunAll() }, func(l loop) error { return ours.step(l.solver, l.vars) },
		func(l loop) error { return l.vm.RunAll() }, func(l loop) error { return ours.step(l.solver, l.vars) },
	} {
		before := state(l.vars)
		require.ErrorIs(t, tidy.Do(func(*tidy.Scope) error { return try(l) }, tidy.Limit(8)), tidy.ErrOutOfMemory)
		for free := int64(0); ; free += 512 {
			require.Equal(t, before, state(l.vars))
			must(gc.Clean())
			u := d.Usage()
			hog := must(d.New(tensor.Uint8, int((u.Capacity-u.Allocated)/512*512-free)))
			err := try(l)
			if tidy.Dispose(hog); err == nil {
				require.Positive(t, free)
				break
			}
			require.ErrorIs(t, err, tidy.ErrOutOfMemory)
		}
		require.NoError(t, try(want))
		requireNear(t, G.Float64, state(want.vars), state(l.vars))
	}
}

func TestALoadOntoAFullGPUChangesNothing(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t, cuda.NoCaching(), cuda.MemoryFraction((1<<20)/float64(gputest.Open(t).Usage().Capacity)))
	want, l, file := newLoop(host), newLoop(d), filepath.Join(t.TempDir(), "run")
	require.NoError(t, errors.Join(want.vm.RunAll(), ours.step(want.solver, want.vars), want.vm.RunAll(), want.vm.Save(file, want.solver, want.vars)))
	before := state(l.vars)
	for free := int64(0); ; free += 512 {
		u := d.Usage()
		hog := must(d.New(tensor.Uint8, int((u.Capacity-u.Allocated)/512*512-free)))
		err := l.vm.Load(file, l.solver, l.vars)
		if tidy.Dispose(hog); err == nil {
			require.Positive(t, free)
			break
		}
		require.ErrorIs(t, err, tidy.ErrOutOfMemory)
		require.Equal(t, u.Allocated, d.Usage().Allocated)
		require.Equal(t, before, state(l.vars))
	}
	require.NoError(t, errors.Join(ours.step(want.solver, want.vars), ours.step(l.solver, l.vars)))
	requireNear(t, G.Float64, state(want.vars), state(l.vars))
}

func TestAFaultAtEachCallOfAGPUIsAnErrorOrHarmless(t *testing.T) {
	gputest.NeedControl(t)
	var control testdriver.Controls
	var states [][][]float64 // on the host, before each stage and after the last
	stages := func(d *cuda.Device, r regression) (all []func() error) {
		var vm *graph.Machine
		solver := G.NewAdamSolver()
		all = append(all, func() error { return graph.Move(d, r.vars...) }, func() (err error) {
			vm, err = graph.NewMachine(r.g, graph.On(d), graph.BindDualValues(r.vars...))
			return err
		})
		for range 3 {
			all = append(all, func() error { return vm.RunAll() }, func() error { return ours.step(solver, r.vars) })
		}
		return append(all, func() error { return vm.Close() }, func() error { return graph.Move(host, r.vars...) })
	}
	r := newRegression(G.Float64)
	for _, stage := range stages(host, r) {
		states = append(states, state(r.vars))
		require.NoError(t, stage())
	}
	states = append(states, state(r.vars))

	var failed, spoiled int
	for n, reached := 1, true; reached; n++ {
		d, r := must(cuda.Open()), newRegression(G.Float64)
		control.FailIn(n)
		var err error
		done := 0
		for _, stage := range stages(d, r) {
			if err = stage(); err != nil {
				break
			}
			done++
		}
		if err == nil {
			_ = d.Close()
		}
		reached = !control.FailIn(0)
		if why := unreadable(r.vars); why != nil {
			require.ErrorContains(t, why, "its numbers are unknown", n)
			require.ErrorContains(t, errors.Join(ours.step(G.NewVanillaSolver(), r.vars)), "its numbers are unknown", n)
			spoiled++
		} else {
			requireNear(t, G.Float64, states[done], state(r.vars), n, err)
		}
		if err != nil {
			failed++
		}
		require.NoError(t, d.Close())
		require.Empty(t, control.Audit(), "call %d: %v", n, err)
		if testkit.Race && done < 2 {
			n += 10 // through the self-check
		}
	}
	require.Greater(t, spoiled, 5)
	require.Greater(t, failed, spoiled+50)
}

func unreadable(vars G.Nodes) (err error) {
	defer func() { err, _ = recover().(error) }()
	state(vars)
	return nil
}
