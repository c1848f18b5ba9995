package graph_test

import (
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// This file tests Move, and on which device each value lies.

func TestTheHostIsADeviceOnWhichNothingMoves(t *testing.T) {
	r := newRegression(G.Float32)
	before := r.weights()
	vm := trainer(host, r.builder)
	run(t, vm)
	require.Same(t, before[0], r.weights()[0])
	require.Empty(t, vm.Plan().OnHost)

	var none *cuda.Device
	_, err := graph.NewMachine(r.g, graph.On(none))
	require.ErrorContains(t, err, "the device is nil")
	require.ErrorContains(t, graph.Move(nil, r.vars...), "the device is nil")
	require.ErrorContains(t, graph.Move(host, r.out), "is no variable")
	require.ErrorContains(t, graph.Move(host, nil), "a node is nil")
}

func TestMovingToAGPUKeepsSharing(t *testing.T) {
	gputest.Need(t)
	d, a := gputest.Open(t), newRegression(G.Float64)
	b, c := newRegression(G.Float64, a.weights()...), newRegression(G.Float64, a.weights()...)
	require.NoError(t, tidy.Do(func(*tidy.Scope) error { return graph.Move(d, a.vars[0], a.vars[1], b.vars[0]) }, tidy.Limit(0)))
	require.Same(t, a.weights()[0], b.weights()[0])

	other := must(graph.NewMachine(b.g, graph.On(d)))
	require.ErrorContains(t, other.RunAll(), `"v1": its tensor was left behind`)
	require.ErrorContains(t, ours.machine(c.g).RunAll(), `"v0": its tensor was left behind`)
	require.ErrorContains(t, ours.step(G.NewVanillaSolver(), c.vars), `"v0": its tensor was left behind`)
	require.ErrorContains(t, ours.machine(a.g).RunAll(), `"v0": its value is on cuda:0, and the machine on the host`)
	require.ErrorContains(t, must(graph.NewMachine(a.g, graph.On(gputest.Open(t)))).RunAll(), "another Device")

	run(t, trainer(d, a.builder))
	require.NoError(t, ours.step(G.NewVanillaSolver(), a.vars))
	require.NoError(t, graph.Move(d, b.vars...))
	require.Same(t, a.weights()[1], b.weights()[1])
	run(t, other)

	trained := state(a.vars)
	for range 3 {
		require.NoError(t, errors.Join(graph.Move(d, a.vars...), graph.Move(host, a.vars...)))
	}
	require.ErrorContains(t, other.RunAll(), "left behind")
	require.NoError(t, errors.Join(graph.Move(host, b.vars...), graph.Move(host, c.vars...)))
	require.Same(t, a.weights()[1], b.weights()[1])
	require.Same(t, a.weights()[1], c.weights()[1])
	require.Equal(t, trained, state(a.vars))
	require.Zero(t, d.Usage().Allocated)
	require.Less(t, testkit.Settle().Buffers, 7, "the tensors between the first and the last are garbage")
	runtime.KeepAlive([]regression{a, b, c})
}

func TestAMoveToAGPUThatFailsMovesNothing(t *testing.T) {
	gputest.Need(t)
	capacity := float64(gputest.Open(t).Usage().Capacity)
	d, b := gputest.Open(t, cuda.MemoryFraction(3*(1<<20)/capacity)), newBuilder(G.Float32)
	w, whole := b.v(3), b.value(0, 4, 4)
	for want, bad := range map[string]G.Nodes{
		"out of memory":     {b.v(1 << 20)},
		"it is a view":      {b.bound(must(whole.Slice(tensor.S(1))))},
		"over one memory":   {b.bound(whole), b.bound(whole.ShallowClone())},
		"no value is bound": {G.NewVector(b.g, G.Float32, G.WithShape(2), G.WithName("unbound"))},
		"with no mask":      {b.bound(tensor.New(tensor.WithBacking([]float32{1, 2}, []bool{true, false})))},
	} {
		require.ErrorContains(t, graph.Move(d, append(G.Nodes{w}, bad...)...), want)
		require.IsType(t, whole, w.Value())
		require.Zero(t, d.Usage().Allocated)
	}
}

func TestTrainingGoesOnAsWeightsMoveToAGPUAndBack(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t)
	for _, name := range knownSolvers {
		for _, duals := range []graph.Option{{}, graph.BindDualValues()} {
			train := func(d *cuda.Device) [][]float64 {
				r, solver := newRegression(G.Float64), solvers[name](G.WithLearnRate(0.01))
				vm := must(graph.NewMachine(r.g, graph.On(d), duals))
				for i := range 10 {
					run(t, vm)
					if i%2 == 1 { // with a gradient waiting
						require.NoError(t, graph.Move([]*cuda.Device{d, d, host, host, d}[i/2], r.vars[i/2%2]))
					}
					if i != 4 {
						require.NoError(t, ours.step(solver, r.vars))
					}
				}
				return state(r.vars)
			}
			requireNear(t, G.Float64, train(host), train(d), name)
		}
	}
}

func TestResultsLeaveAGPUAndGradientsStay(t *testing.T) {
	gputest.Need(t)
	d, b := gputest.Open(t), newBuilder(G.Float64)
	w, average := b.bound(vector(1, 2)), b.fixed(vector(0, 0))
	square := G.Must(G.Square(w))
	G.Set(average, G.Must(G.Add(average, square)))
	gradient := must(G.Grad(G.Must(G.Sum(square)), w))[0]
	require.NoError(t, graph.Move(d, average))
	vm, place := trainer(d, b, graph.Outputs(square)), average.Value()
	for range 3 {
		run(t, vm)
	}
	require.Equal(t, []float64{1, 4}, square.Value().(*tensor.Dense).Data())
	require.Same(t, place, average.Value())
	require.Equal(t, []float64{3, 12}, place.(*cuda.Tensor).Data())
	require.Equal(t, []float64{6, 12}, must(w.Grad()).(*cuda.Tensor).Data())
	require.Nil(t, gradient.Value())
	run(t, trainer(d, b, graph.Outputs(gradient)))
	require.Equal(t, []float64{2, 4}, gradient.Value().(*tensor.Dense).Data())
}

func TestAWriteToTheDataOfAGPUsTensorIsAnError(t *testing.T) {
	gputest.Need(t)
	r := newRegression(G.Float32)
	vm, solver := trainer(gputest.Open(t), r.builder), G.NewVanillaSolver()
	run(t, vm)
	require.NotZero(t, must(r.vars[0].Grad()).Data().([]float32)[0], "a read does no harm")
	must(r.vars[1].Grad()).Data().([]float32)[3] = 0
	for range 9 {
		runtime.GC()
		must(r.vars[1].Grad()).Data()
	}
	require.ErrorContains(t, ours.step(solver, r.vars), `"v1": its gradient: a slice from its Data was written to`)
	require.NoError(t, ours.step(solver, r.vars))

	kept := r.vars[0].Value().Data().([]float32)
	run(t, vm)
	kept[0]++
	require.ErrorContains(t, vm.RunAll(), `"v0": a slice from its Data was written to`)
	clear(kept)
	require.Eventually(t, func() bool { runtime.GC(); return vm.RunAll() != nil }, time.Minute, time.Millisecond, "though the copy is gone")
}

func TestWhatAMoveToAGPULeftBehindIsNotReadInSilence(t *testing.T) {
	gputest.Need(t)
	d, b := gputest.Open(t), newBuilder(G.Float64)
	weight := b.value(0, 4, 4)
	w := b.bound(weight)
	require.NoError(t, graph.Move(d, w))
	for _, alias := range []tensor.Tensor{weight.ShallowClone(), must(weight.Slice(tensor.S(3)))} {
		other := newBuilder(G.Float64)
		G.Must(G.Sum(other.bound(alias)))
		require.ErrorContains(t, ours.machine(other.g).RunAll(), "shares memory with another that graph.Move has left behind")
		require.ErrorContains(t, graph.Move(d, other.vars...), "shares memory")
	}
	weight.Float64s()[5] = 7
	require.NoError(t, G.Let(w, weight))
	require.ErrorContains(t, graph.Move(d, w), "was written to since: bind a copy of it")
	require.NoError(t, G.Let(w, weight.ShallowClone()))
	require.ErrorContains(t, graph.Move(d, w), "shares memory", "its other elements are still stale")
	require.NoError(t, errors.Join(G.Let(w, weight.Clone()), graph.Move(d, w)))
	require.InDelta(t, 7, numbers(w.Value())[5], 0)

	require.NoError(t, d.Close())
	require.ErrorContains(t, graph.Move(host, w), "it was on cuda:0, which is closed")
}

func TestOddResultsAndStepsOnAGPU(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t)
	requireNear(t, G.Float64, thrice(t, host, G.Float64, sevenAxes), thrice(t, d, G.Float64, sevenAxes))

	b := newBuilder(G.Float64)
	h := G.Must(G.Add(b.v(3), b.v(3)))
	must(G.Grad(cost(h), b.vars...))
	require.NoError(t, graph.Move(d, b.vars...))
	run(t, must(graph.NewMachine(b.g, graph.On(d), graph.Outputs(h))))
	require.IsType(t, new(tensor.Dense), must(h.Grad()), "though it is the variables' gradient too")

	tied := newBuilder(G.Float64)
	shared := tied.value(0, 3)
	must(G.Grad(cost(G.Must(G.Add(tied.bound(shared), G.Must(G.Tanh(tied.bound(shared)))))), tied.vars...))
	run(t, trainer(d, tied))
	require.ErrorContains(t, ours.step(solvers["a user's"](), tied.vars), "two nodes that share one")

	r, solver := newRegression(G.Float64), G.NewBarzilaiBorweinSolver()
	vm := trainer(d, r.builder)
	for limit := int64(0); limit < 1000; limit += 8 {
		run(t, vm)
		if err := tidy.Do(func(*tidy.Scope) error { return ours.step(solver, r.vars) }, tidy.Limit(limit)); err != nil {
			require.ErrorIs(t, err, tidy.ErrOutOfMemory)
		}
	}
}

func sevenAxes(b *builder) (node, error) {
	return G.HadamardProd(G.Must(G.Transpose(b.v(2, 2, 2, 2, 2, 2, 2), 6, 5, 4, 3, 2, 1, 0)), b.v(2, 2, 2, 2, 2, 2, 2))
}
