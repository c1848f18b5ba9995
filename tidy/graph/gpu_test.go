package graph_test

import (
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/tidytest"
)

// The numbers that a GPU gives. cuda/test.sh runs the tests that have GPU in their names.

var (
	host       = must(cuda.Open(cuda.ForceHost()))
	tolerances = map[tensor.Dtype]float64{G.Float32: 1e-4, G.Float64: 1e-11}
)

// trainer moves some variables to d, and makes a machine there that adds up their gradients.
func trainer(d *cuda.Device, b *builder, opts ...graph.Option) *graph.Machine {
	if err := graph.Move(d, b.vars...); err != nil {
		panic(err)
	}
	return must(graph.NewMachine(b.g, append(opts, graph.On(d), graph.BindDualValues(b.vars...))...))
}

// state is the numbers of some variables, and of their gradients if they have any yet.
func state(vars G.Nodes) (all [][]float64) {
	for _, n := range vars {
		if all = append(all, numbers(n.Value())); n.Deriv() != nil && must(n.Grad()) != nil {
			all = append(all, numbers(must(n.Grad())))
		}
	}
	return all
}

func requireNear(t require.TestingT, dt tensor.Dtype, want, got [][]float64, about ...any) {
	requireWithin(t, tolerances[dt], want, got, append(about, dt)...)
}

func requireWithin(t require.TestingT, tolerance float64, want, got [][]float64, about ...any) {
	require.Len(t, got, len(want), "%v", about)
	for i := range want {
		require.True(t, near(got[i], want[i], tolerance, 0.1), "%v, list %d:\ngot  %.6g\nwant %.6g", about, i, got[i], want[i])
	}
}

var oracleOnce = sync.OnceValue(func() (checks []func(*testing.T, *cuda.Device)) {
	for i, c := range oracleCases() {
		if testkit.Race && i%5 > 0 {
			continue
		}
		trial := newTrial(c)
		if want, backward := trial.expected(); want != nil {
			checks = append(checks, func(t *testing.T, d *cuda.Device) {
				trial := trial
				trial.gpu = d
				trial.check(t, G.Float32, backward, want, 1e-4)
				trial.check(t, G.Float64, backward, want, 1e-6)
			})
		}
	}
	return checks
})

func TestOnAGPUEveryOperationAndGradientAgreesWithPlainLoops(t *testing.T) {
	gputest.EveryWay(t, func(t *testing.T, d *cuda.Device) {
		for _, check := range oracleOnce() {
			check(t, d)
		}
		functionsAreRight(t, graph.On(d))
	})
}

// thrice returns what three runs of a layout give on d, or nil if Gorgonia cannot differentiate it.
func thrice(t require.TestingT, d *cuda.Device, dt tensor.Dtype, lay layout) (all [][]float64) {
	b := newBuilder(dt)
	var read G.Value
	if !func() (built bool) {
		defer func() { built = recover() == nil }()
		out := must(lay(b))
		G.Read(out, &read)
		return must(G.Grad(cost(out), b.vars...)) != nil
	}() {
		return nil
	}
	for _, n := range b.vars {
		if v, ok := n.Value().(tensor.View); !ok || !v.IsView() {
			require.NoError(t, graph.Move(d, n))
		}
	}
	vm := must(graph.NewMachine(b.g, graph.On(d), graph.BindDualValues(b.vars...)))
	for range 3 {
		require.NoError(t, tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }))
		all = append(append(all, numbers(read)), state(b.vars)...)
	}
	require.NoError(t, graph.Move(host, b.vars...))
	return all
}

func TestOnAGPULayoutsAndRandomGraphsOfMovedVariablesAgreeWithTheHost(t *testing.T) {
	gputest.EveryWay(t, func(t *testing.T, d *cuda.Device) {
		all := layouts()
		for _, name := range slices.Sorted(maps.Keys(all)) {
			requireNear(t, G.Float32, thrice(t, host, G.Float32, all[name]), thrice(t, d, G.Float32, all[name]), name)
		}
		rapid.Check(t, func(t *rapid.T) {
			lay, _ := randomGraph(t)
			requireNear(t, G.Float64, thrice(t, host, G.Float64, lay), thrice(t, d, G.Float64, lay))
		})
	})
}

func TestOnAGPUEverySolverTakesItsTextbookStep(t *testing.T) {
	gputest.Need(t)
	takeTextbookSteps(t, gputest.Open(t))
}

func TestOnAGPUResultsDependOnNeitherFusionNorReplay(t *testing.T) {
	train := func(t *testing.T, d *cuda.Device, dt tensor.Dtype, opts ...graph.Option) (steps [][][]float64) {
		b, loss := everything(dt)
		vm, solver := trainer(d, b, opts...), G.NewMomentum()
		for i := range 3 {
			G.WithLearnRate(0.01 / float64(1+i))(solver)
			disposesAll(t, func() { run(t, vm) })
			steps = append(steps, append(state(b.vars), numbers(loss.Value())))
			require.NoError(t, ours.step(solver, b.vars))
		}
		return steps
	}
	for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
		t.Run(dt.String(), func(t *testing.T) {
			gputest.EveryWay(t, func(t *testing.T, d *cuda.Device) {
				got := train(t, d, dt)
				require.True(t, fmt.Sprint(got) == fmt.Sprint(train(t, d, dt, graph.TraceExec())))
				for step, want := range train(t, host, dt) {
					tolerance := tolerances[dt]
					if step > 0 && dt == G.Float32 { // its weights already differ from the host's, and training magnifies that
						tolerance = 1e-3
					}
					requireWithin(t, tolerance, want, got[step], "step", step)
				}
			})
		})
	}
}

func TestOnAGPUOnlyFastUsesTF32(t *testing.T) {
	gputest.NeedControl(t)
	d := gputest.Open(t)
	for _, fast := range []bool{false, true, false} {
		b := newBuilder(G.Float32)
		y := G.Must(G.Mul(b.bound(tensor.New(tensor.WithShape(1, 2), tensor.WithBacking([]float32{1 + 0x1p-20, 0}))), b.bound(tensor.Ones(G.Float32, 2, 2))))
		run(t, must(graph.NewMachine(b.g, graph.On(d), map[bool]graph.Option{true: graph.Fast()}[fast])))
		require.Equal(t, fast, numbers(y.Value())[0] == 1)
	}
}

func TestOnAGPUDropoutDrawsAnewInEachReplayAndItsGradientIsItsMask(t *testing.T) {
	gputest.Need(t)
	b := newBuilder(G.Float32)
	x := b.bound(tensor.Ones(G.Float32, 4000))
	y := G.Must(G.Dropout(x, 0.75))
	must(G.Grad(G.Must(G.Sum(y)), x))
	vm, seen := trainer(gputest.Open(t), b, graph.Outputs(y)), map[string]bool{}
	for range 5 {
		run(t, vm)
		kept := numbers(y.Value())
		require.Equal(t, kept, numbers(must(x.Grad())))
		seen[fmt.Sprint(kept)] = true
		require.InDelta(t, 1000, len(slices.DeleteFunc(kept, func(x float64) bool { return x != 4 })), 170)
		G.ZeroValue(must(x.Grad()))
	}
	require.Len(t, seen, 5)
}

func TestOnAGPUAUsersOperationAndSolverRunOnTheHost(t *testing.T) {
	gputest.Need(t)
	for _, name := range []string{"a user's", "a closure"} {
		for _, duals := range []graph.Option{{}, graph.BindDualValues()} {
			train := func(d *cuda.Device) [][]float64 {
				b := newBuilder(G.Float64)
				h := G.Must(G.ApplyOp(new(doubler), G.Must(G.Mul(b.v(3, 4), G.Must(G.ApplyOp(new(doubler), b.v(4, 2)))))))
				must(G.Grad(cost(G.Must(G.Tanh(h))), b.vars...))
				require.NoError(t, graph.Move(d, b.vars...))
				vm, solver := must(graph.NewMachine(b.g, graph.On(d), duals)), solvers[name]()
				if plan := vm.Plan(); d.IsGPU() {
					require.Len(t, plan.OnHost, 4)
					require.Contains(t, plan.String(), `near "v1", on the host`)
				}
				for range 4 {
					run(t, vm)
					require.NoError(t, ours.step(solver, b.vars))
					require.Equal(t, d.IsGPU(), !b.vars[0].Value().(tensor.Tensor).IsNativelyAccessible())
				}
				return state(b.vars)
			}
			requireNear(t, G.Float64, train(host), train(gputest.Open(t)), name)
		}
	}
}

func TestWhatKeepsAGPUWaitingGetsAHint(t *testing.T) {
	gputest.NeedControl(t)
	testkit.PassesInChild(t, func() { // since a hint comes once
		log, d, b := gputest.Log(t), gputest.Open(t), newBuilder(G.Float64)
		trainer(d, newRegression(G.Float64).builder)
		require.Empty(t, log.String())
		must(G.Grad(cost(G.Must(G.ApplyOp(new(doubler), b.v(3)))), b.vars...))
		must(graph.NewMachine(b.g, graph.On(d)))
		require.Regexp(t, `hint=weights-on-host node=.*v0`, log.String())
		require.Regexp(t, `hint=runs-on-host count=2 first=.*double`, log.String())
	})
}

func TestOnAGPUBadDataNamesItsNodeAndChangesNothing(t *testing.T) {
	gputest.Need(t)
	b := newBuilder(G.Float32)
	x, picks := b.fixed(b.value(0.5, 2, 3)), b.ints(1, 0)
	must(G.Grad(cost(G.Must(G.HadamardProd(G.Must(G.Log(x)), G.Must(G.ByIndices(b.v(4, 3), picks, 0))))), b.vars...))
	vm := trainer(gputest.Open(t), b, graph.WithNaNWatch(), graph.WithInfWatch())
	data, indices := x.Value().Data().([]float32), picks.Value().Data().([]int)
	for want, spoil := range map[string]func(){
		`"Log": its value holds a NaN`:   func() { data[4] = -1 },
		`"Log": its value holds an Inf`:  func() { data[4] = 0 },
		"is outside an axis of length 4": func() { indices[1] = 4 },
		`"ByIndices": an index is out`:   func() { indices[1] = math.MinInt },
	} {
		data[4], indices[1] = 1, 0
		run(t, vm)
		before := state(b.vars)
		spoil()
		require.ErrorContains(t, vm.RunAll(), want)
		require.Equal(t, before, state(b.vars))
	}
}

func TestAGPURunIsAScopesAndLeavesNoActivation(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t)
	t.Run("checked", func(t *testing.T) {
		tidytest.Check(t)
		r := newRegression(G.Float32)
		vm, solver := trainer(d, r.builder), G.NewAdamSolver()
		peak := vm.Plan().PeakBytes
		for range 3 {
			require.NoError(t, tidy.Do(func(s *tidy.Scope) error {
				run(t, vm)
				require.Equal(t, peak, s.Stats().PeakBytes)
				require.Zero(t, s.Stats().Bytes)
				return ours.step(solver, r.vars)
			}, tidy.Limit(peak)))
		}
		require.EqualValues(t, 2*4*512, d.Usage().Allocated, "two weights, with their gradients and two states each")
		runtime.KeepAlive([]any{r, solver})
	})
}

func TestSeveralMachinesShareAGPUWhileItIsCleaned(t *testing.T) {
	train := func(t *testing.T, d *cuda.Device, r regression) [][]float64 {
		vm, solver := trainer(d, r.builder), G.NewAdamSolver()
		for i := range 40 {
			G.WithLearnRate(0.1 / float64(1+i))(solver)
			assert.NoError(t, vm.RunAll())
			assert.NoError(t, ours.step(solver, r.vars))
		}
		return state(r.vars)
	}
	gputest.EveryWay(t, func(t *testing.T, d *cuda.Device) {
		want, done := train(t, d, newRegression(G.Float64)), make(chan struct{})
		var cleaner, trainers sync.WaitGroup
		cleaner.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
					_, err := gc.Clean()
					assert.NoError(t, err)
				}
			}
		})
		for range 4 {
			r := newRegression(G.Float64)
			trainers.Go(func() { assert.Equal(t, want, train(t, d, r)) })
		}
		trainers.Wait()
		close(done)
		cleaner.Wait()
	})
}

func TestOnAGPUConvTypeOutOfRangeIsAsOnTheHost(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t)
	for _, to := range []tensor.Dtype{tensor.Int32, tensor.Int64, tensor.Int, tensor.Float32} {
		convert := func(d *cuda.Device) string {
			b := newBuilder(G.Float64)
			x := b.fixed(tensor.New(tensor.WithBacking([]float64{-2.9, math.NaN(), 3e9, -3e9, 1e300, math.Inf(-1)})))
			y := G.Must(G.ConvType(x, G.Float64, to))
			vm := must(graph.NewMachine(b.g, graph.On(d)))
			require.Empty(t, vm.Plan().OnHost)
			run(t, vm)
			return fmt.Sprint(y.Value().Data())
		}
		require.Regexp(t, `^\[-2(\.9)? `, convert(d))
		require.Equal(t, convert(host), convert(d), to)
	}
}

func TestOnAGPUMeansAndNormsOfLargeConstantsAreRight(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t)
	mean := func(along ...int) func(*builder, node) (node, error) {
		return func(_ *builder, x node) (node, error) { return G.Mean(x, along...) }
	}
	ones := func(b *builder) node { return b.fixed(tensor.Ones(G.Float32, 1, 2, 1, 1)) }
	zeros := func(b *builder) node { return b.fixed(tensor.New(tensor.Of(G.Float32), tensor.WithShape(1, 2, 1, 1))) }
	batchNorm := func(b *builder, x node) (node, error) {
		y, _, _, _, err := G.BatchNorm(x, ones(b), zeros(b), 0.9, 1e-5)
		return y, err
	}
	groupNorm := func(b *builder, x node) (node, error) { return G.GroupNorm(x, ones(b), zeros(b), 1, 2, 1e-5) }
	for _, c := range []struct {
		name            string
		apply           func(*builder, node) (node, error)
		x               float32
		shape           []int
		want, tolerance float64
	}{
		{"Mean", mean(), 0.6, []int{12 << 20}, 0.6, 1e-6},
		{"Mean along axis 0", mean(0), 0.6, []int{1 << 20, 3}, 0.6, 1e-6},
		{"BatchNorm", batchNorm, 0.7, []int{64, 2, 56, 56}, 0, 1e-3},
		{"BatchNorm", batchNorm, 100.1, []int{4, 2, 28, 28}, 0, 1e-3},
		{"BatchNorm", batchNorm, 100.1, []int{64, 2, 56, 56}, 0, 1e-3},
		{"GroupNorm", groupNorm, 0.7, []int{64, 2, 56, 56}, 0, 1e-3},
		{"GroupNorm", groupNorm, 100.1, []int{4, 2, 28, 28}, 0, 1e-3},
	} {
		b := newBuilder(G.Float32)
		x := tensor.New(tensor.WithShape(c.shape...), tensor.WithBacking(slices.Repeat([]float32{c.x}, tensor.ProdInts(c.shape))))
		y := must(c.apply(b, b.fixed(x)))
		run(t, must(graph.NewMachine(b.g, graph.On(d))))
		got := numbers(y.Value())
		assert.InDeltaSlice(t, []float64{c.want, c.want}, []float64{slices.Min(got), slices.Max(got)}, c.tolerance, "%s of %v in %v", c.name, c.x, c.shape)
	}
}
