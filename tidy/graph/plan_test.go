package graph_test

import (
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/tidytest"
)

func TestBroadcastsReshapesAndSlicesTakeNoMemory(t *testing.T) {
	b := newBuilder(G.Float32)
	rows := G.Must(G.Slice(G.Must(G.Reshape(b.v(6000), tensor.Shape{200, 30})), G.S(0, 100)))
	G.Must(G.BroadcastAdd(rows, b.v(30), nil, []byte{0}))
	require.Equal(t, int64(100*30*4), must(graph.NewMachine(b.g)).Plan().PeakBytes)
}

func TestThePeakIsWhatARunNeedsAndNoLess(t *testing.T) {
	b := newBuilder(G.Float32)
	noisy := G.Must(G.Add(b.v(2, 3, 6, 6), G.GaussianRandomNode(b.g, G.Float32, 0, 1, 2, 3, 6, 6)))
	pooled := G.Must(G.MaxPool2D(G.Must(G.Dropout(noisy, 0.2)), tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	must(G.Grad(cost(pooled), b.vars...))
	vm, solver := must(graph.NewMachine(b.g, graph.BindDualValues(b.vars...))), G.NewAdamSolver()
	step := func(*tidy.Scope) error {
		if err := vm.RunAll(); err != nil {
			return err
		}
		return ours.step(solver, b.vars)
	}
	peak := vm.Plan().PeakBytes
	require.GreaterOrEqual(t, peak, int64(3*216*4), "the noise, the sum and dropout's draw")
	require.NoError(t, tidy.Do(step, tidy.Limit(peak)))
	require.ErrorIs(t, tidy.Do(step, tidy.Limit(peak-1)), tidy.ErrOutOfMemory)
}

func TestGradientsAndSolverStateAreCountedAndAreNoLeak(t *testing.T) {
	testkit.Balanced(t)
	const size = 1000 * 4
	b := newBuilder(G.Float32)
	w := b.v(1000)
	slope := must(G.Grad(cost(w), w))[0]
	t.Run("checked", func(t *testing.T) {
		tidytest.Check(t)
		run(t, ours.machine(b.g, w))
		require.Equal(t, int64(2*size), tidy.Memory().UnscopedBytes, "this run's gradient and the sum")
		held, once := slope.Value(), numbers(slope.Value())
		tidy.Dispose(held, must(w.Grad()))

		run(t, ours.machine(b.g, w))
		require.Same(t, held, slope.Value())
		require.Equal(t, once, numbers(held))
		require.Equal(t, array{[]int{1000}, once}.apply(func(x float64) float64 { return 2 * x }).data, numbers(must(w.Grad())))
		solver := G.NewAdamSolver()
		require.NoError(t, ours.step(solver, b.vars))
		require.Equal(t, int64(4*size), tidy.Memory().UnscopedBytes)
		runtime.KeepAlive(solver)
	})
	runtime.KeepAlive(b)
}

func TestASteadyStepMakesLittleGarbage(t *testing.T) {
	r := newRegression(G.Float32)
	vm, solver, model := ours.machine(r.g, r.vars...), G.NewAdamSolver(), G.NodesToValueGrads(r.vars)
	allocations := testing.AllocsPerRun(20, func() {
		must(0, vm.RunAll())
		must(0, graph.Step(solver, model))
	})
	if !testkit.Race { // which empties pools at random
		require.LessOrEqual(t, allocations, 25.0)
	}
}

func TestTraceExecGivesEveryNodeItsValueAndGradient(t *testing.T) {
	testkit.Balanced(t)
	r := newRegression(G.Float64)
	disposesAll(t, func() {
		run(t, must(graph.NewMachine(r.g, graph.TraceExec(), graph.BindDualValues(r.vars...))))
		memo := map[node]G.Value{}
		for _, n := range r.g.AllNodes() {
			require.Equal(t, numbers(reference(n, memo)), numbers(n.Value()), n.Name())
			if n.Deriv() != nil {
				require.Equal(t, numbers(reference(n.Deriv(), memo)), numbers(must(n.Grad())), n.Name())
			}
		}
	})
}

func TestTheMachinePlansAgainWhenWhatItAssumedChanges(t *testing.T) {
	b := newBuilder(G.Float64)
	x := G.NewMatrix(b.g, G.Float64, G.WithShape(2, 2), G.WithName("x"))
	row := G.Must(G.Slice(x, G.S(0)))
	sum := G.Must(G.Sum(G.Must(G.Square(row))))
	must(G.Grad(sum, x))
	vm := ours.machine(b.g)
	gives := func(want float64, gradient ...float64) {
		t.Helper()
		run(t, vm)
		require.Equal(t, append(gradient, want), append(numbers(must(x.Grad())), numbers(sum.Value())...))
	}
	require.NoError(t, G.Let(x, matrix(2, 1, 2, 3, 4)))
	gives(5, 2, 4, 0, 0)
	require.NoError(t, G.UnsafeLet(row, G.S(1)))
	gives(25, 0, 0, 6, 8)
	require.NoError(t, x.Value().(*tensor.Dense).T())
	gives(20, 0, 0, 4, 8)
	require.NoError(t, G.Let(x, must(matrix(2, 1, 2, 3, 4, 5, 6).Slice(nil, tensor.S(1, 3)))))
	gives(61, 0, 0, 10, 12)

	require.NoError(t, G.UnsafeLet(row, G.S(7)))
	require.ErrorContains(t, vm.RunAll(), "picks nothing")
	require.NoError(t, G.UnsafeLet(row, G.S(0)))
	gives(13, 4, 6, 0, 0)
}

func TestOtherTypesGoThroughDo(t *testing.T) {
	testkit.Balanced(t)
	b := newBuilder(G.Float64)
	counts := b.fixed(tabulate([]int{1, 2, 3, 2}, func(i []int) float64 { return float64(6*i[1] + 2*i[2] + i[3]) }).value(G.Int).(*tensor.Dense))
	sum := G.Must(G.Sum(G.Must(G.Add(counts, counts)), 2))
	words := G.Must(G.Ravel(b.fixed(tensor.New(tensor.WithShape(1, 2), tensor.WithBacking([]string{"a", "b"})))))
	masked := matrix(2, 1, 2, 3, 4)
	masked.MaskFromSlice([]bool{false, true, false, false})
	negated := G.Must(G.Neg(b.fixed(masked)))
	dropped := G.Must(G.Dropout(G.Must(G.Square(b.fixed(masked))), 0))
	vm := must(graph.NewMachine(b.g))
	disposesAll(t, func() {
		run(t, vm)
		require.Equal(t, []int{12, 18, 48, 54}, sum.Value().Data())
		require.Equal(t, []string{"a", "b"}, words.Value().Data())
		require.Equal(t, testkit.Bits(must(tensor.Neg(masked))), testkit.Bits(negated.Value()))
		require.Equal(t, []float64{1, 2, 9, 16}, dropped.Value().Data())
	})
	require.Contains(t, vm.Plan().ThroughDo, `Sum #2, shape (1, 2, 2), near "fixed0"`)
}

func TestAnErrorSaysWhichLayer(t *testing.T) {
	b := newBuilder(G.Float32)
	h := b.fixed(b.value(-1, 5, 7))
	for range 2 {
		h = G.Must(G.Tanh(G.Must(G.Mul(h, b.v(7, 7)))))
	}
	G.Must(G.Log(h))
	require.EqualError(t, must(graph.NewMachine(b.g, graph.WithNaNWatch())).RunAll(), `graph: node "Log": its value holds a NaN (shape (5, 7), near "v1")`)

	b = newBuilder(G.Float64)
	must(G.Grad(G.Must(G.Sum(G.Must(G.Sqrt(b.bound(vector(0, 1)))))), b.vars...))
	require.EqualError(t, must(graph.NewMachine(b.g, graph.WithInfWatch())).RunAll(), `graph: node "backward HadamardDiv": its value holds an Inf (shape (2), near "v0")`)
}

func TestADeepChainNeedsNoDeepStack(t *testing.T) {
	testkit.PassesInChild(t, func() {
		b := newBuilder(G.Float64)
		h, one := b.bound(vector(0, 1)), b.bound(vector(1, 1))
		const depth = 4000
		for range depth {
			h = G.Must(G.Add(h, one))
		}
		debug.SetMaxStack(128 << 10) // under 33 bytes for each node
		done := make(chan *graph.Machine)
		go func() {
			vm := must(graph.NewMachine(b.g))
			done <- must(vm, vm.RunAll())
		}()
		require.NotEmpty(t, (<-done).Plan().String())
		require.Equal(t, []float64{depth, depth + 1}, numbers(h.Value()))
	})
}
