package graph_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

func vector(values ...float64) *tensor.Dense { return tensor.New(tensor.WithBacking(values)) }

func disposed(v G.Value) bool { return tidy.Disposed(v.(tensor.Tensor)) }

func TestWhatIsReadableAfterARun(t *testing.T) {
	testkit.Balanced(t)
	b := newBuilder(G.Float64)
	x, dual, plain := b.fixed(b.value(-1, 5, 7)), b.v(7, 9), b.v(9, 8)
	product := G.Must(G.Mul(x, dual))
	hidden := G.Must(G.Tanh(product))
	out := G.Must(G.Mul(hidden, plain))
	root, loss := G.Must(G.Exp(out)), cost(out)
	var read G.Value
	G.Read(out, &read)
	grads := must(G.Grad(loss, dual, plain))
	vm := must(graph.NewMachine(b.g, graph.BindDualValues(dual), graph.Outputs(hidden)))

	require.NoError(t, tidy.Do(func(s *tidy.Scope) error {
		run(t, vm)
		require.NoError(t, vm.Close())
		require.Equal(t, 4, s.Stats().Buffers)
		require.Equal(t, values(grads), gradients(G.Nodes{dual, plain}))
		return nil
	}))
	require.Nil(t, product.Value())
	require.Nil(t, out.Value())
	for _, survivor := range []G.Value{hidden.Value(), must(hidden.Grad()), root.Value(), must(plain.Grad())} {
		require.True(t, disposed(survivor))
	}
	for _, lasting := range []G.Value{read, must(dual.Grad()), grads[0].Value()} {
		require.False(t, disposed(lasting))
	}
	require.Positive(t, loss.Value().Data())
	require.ErrorIs(t, ours.step(G.NewVanillaSolver(), G.Nodes{plain}), tidy.ErrDisposed)

	run(t, vm)
	held, heldLoss := root.Value(), loss.Value()
	want := [2]string{testkit.Bits(held), testkit.Bits(heldLoss)}
	x.Value().(*tensor.Dense).Zero()
	run(t, vm)
	testkit.Soil(t)
	require.Equal(t, want, [2]string{testkit.Bits(held), testkit.Bits(heldLoss)}, "outside a scope a result is safe to hold")
}

func TestTheRootsThatGradLeavesAreNotComputed(t *testing.T) {
	b := newBuilder(G.Float32)
	const inputBytes = 1000 * 100 * 4
	must(G.Grad(cost(G.Must(G.Mul(b.fixed(b.value(-1, 1000, 100)), b.v(100, 2)))), b.vars...))
	require.NoError(t, tidy.Do(func(*tidy.Scope) error { return ours.machine(b.g).RunAll() }, tidy.Limit(inputBytes/8)))
}

func TestIntermediatesAreFreedAtTheirLastUseOrOverwritten(t *testing.T) {
	b := newBuilder(G.Float32)
	h, w := b.v(16, 16), b.v(16, 16)
	for range 50 {
		h = G.Must(G.Tanh(G.Must(G.Add(G.Must(G.Mul(h, w)), w))))
	}
	require.NoError(t, tidy.Do(func(s *tidy.Scope) error {
		run(t, ours.machine(b.g))
		require.Equal(t, [2]int64{2 << 10, 50}, [2]int64{s.Stats().PeakBytes, s.Stats().Allocated})
		return nil
	}))
}

func TestTheGradientsOfASharedWeightAreAddedAsTheyCome(t *testing.T) {
	b := newBuilder(G.Float32)
	const weightBytes = 100 * 100 * 4
	h, w := b.fixed(b.value(-1, 2, 100)), b.v(100, 100)
	for range 30 {
		h = G.Must(G.Tanh(G.Must(G.Mul(h, w))))
	}
	must(G.Grad(cost(h), w))
	require.NoError(t, tidy.Do(func(*tidy.Scope) error { return ours.machine(b.g).RunAll() }, tidy.Limit(4*weightBytes)))
}

func TestResultsShareNoMemory(t *testing.T) {
	testkit.Balanced(t)
	b := newBuilder(G.Float64)
	x := b.p(2, 6)
	h := inner(x)
	results := G.Nodes{h, G.Must(G.Ravel(h)), G.Must(G.Reshape(h, tensor.Shape{3, 4})), G.Must(G.Ravel(x))}
	run(t, must(graph.NewMachine(b.g, graph.Outputs(h))))
	for len(results) > 0 {
		rest := slices.Concat(results[1:], G.Nodes{x})
		want := values(rest)
		require.Equal(t, results[0].Shape(), results[0].Value().Shape())
		results[0].Value().(*tensor.Dense).Zero()
		tidy.Dispose(results[0].Value())
		require.True(t, disposed(results[0].Value()))
		require.Equal(t, want, values(rest))
		results = results[1:]
	}
}

func TestASubgraphRunsOnlyItsOwnNodes(t *testing.T) {
	r := newRegression(G.Float32)
	var read G.Value
	G.Read(r.out, &read)
	G.Must(G.Add(r.out, G.NewMatrix(r.g, G.Float32, G.WithShape(5, 8), G.WithName("unbound"))))
	run(t, ours.machine(r.g.SubgraphRoots(r.out, r.cost), r.vars...))
	require.Equal(t, testkit.Bits(reference(r.out, map[node]G.Value{})), testkit.Bits(r.out.Value()))
	require.Equal(t, testkit.Bits(read), testkit.Bits(r.out.Value()))
	require.Nil(t, r.vars[0].Deriv().Value())
}

func TestSetUpdatesAVariableAsTheTapeMachineDoes(t *testing.T) {
	sameOnBothSides(t, func(s side) []string {
		b := newBuilder(G.Float64)
		x := b.v(5, 7)
		G.Set(x, G.Must(G.Add(x, b.v(5, 7))))
		vm := s.machine(b.g)
		run(t, vm)
		run(t, vm)
		return values(b.vars)
	})
}

// Each case pins the tape machine's answer too, so that docs/numbers.md stays true.
func TestWhereTheTapeMachineIsWrong(t *testing.T) {
	for name, c := range map[string]struct {
		run         func(side, *builder) any
		right, tape any
	}{
		"Set assigns to its first argument": {func(s side, b *builder) any {
			x, y := b.bound(vector(1, 2)), b.bound(vector(3, 4))
			G.Set(x, G.Must(G.Add(y, y)))
			run(t, s.machine(b.g))
			return []any{x.Value().Data(), y.Value().Data()}
		}, []any{[]float64{6, 8}, []float64{3, 4}}, []any{[]float64{1, 2}, []float64{6, 8}}},
		"a reshape does not expose its operand": {func(s side, b *builder) any {
			x := b.bound(vector(1, 2))
			G.Must(G.Mul(G.Must(G.Reshape(x, tensor.Shape{1, 2})), b.bound(-1.0)))
			run(t, s.machine(b.g))
			return x.Value().Data()
		}, []float64{1, 2}, []float64{-1, -2}},
		"a product reads a strided view": {func(s side, b *builder) any {
			m := tensor.New(tensor.WithShape(2, 3), tensor.WithBacking([]float64{1, 2, 3, 4, 5, 6}))
			out := G.Must(G.Mul(b.bound(must(m.Slice(nil, tensor.S(0, 2)))), b.bound(tensor.I(G.Float64, 2, 2, 0))))
			run(t, s.machine(b.g))
			return out.Value().Data()
		}, []float64{1, 2, 4, 5}, []float64{1, 2, 3, 4}},
		"At gives an element": {func(s side, b *builder) any {
			var read G.Value
			G.Read(G.Must(G.At(b.bound(vector(1, 2)), 1)), &read)
			run(t, s.machine(b.g))
			return read.Data()
		}, 2.0, []float64{1, 2}},
		"variables that share a gradient both move": {func(s side, b *builder) any {
			x, y := b.bound(vector(1, 2)), b.bound(vector(3, 4))
			must(G.Grad(cost(G.Must(G.Add(x, y))), x, y))
			run(t, s.machine(b.g))
			require.NoError(t, s.step(G.NewVanillaSolver(G.WithLearnRate(0.5)), b.vars))
			return y.Value().Data()
		}, []float64{-1, -2}, []float64{3, 4}},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.right, c.run(ours, newBuilder(G.Float64)))
			require.Equal(t, c.tape, c.run(stock, newBuilder(G.Float64)))
		})
	}
}

func TestDropoutAndRandomNodesHaveTheirProperties(t *testing.T) {
	testkit.Balanced(t)
	const n = 20_000
	g := G.NewGraph()
	x := G.NodeFromAny(g, tensor.Ones(G.Float64, n), G.WithName("x"))
	dropped := G.Must(G.Dropout(inner(x), 0.5))
	must(G.Grad(G.Must(G.Sum(dropped)), x))
	// Gorgonia takes random nodes of one shape for the same node.
	uniform, normal, binomial := G.UniformRandomNode(g, G.Float64, 2, 4, n), G.GaussianRandomNode(g, G.Float64, 5, 1, n+1), G.BinomialRandomNode(g, G.Float64, 10, 0.2, n+2)
	doubled := G.Must(G.Add(uniform, uniform))
	data := func(n node) []float64 { return n.Value().Data().([]float64) }
	mean := func(n node) float64 {
		return must(n.Value().(*tensor.Dense).Sum()).Data().(float64) / float64(n.DataSize())
	}

	vm := must(graph.NewMachine(g, graph.Outputs(dropped)))
	run(t, vm)
	first := slices.Clone(data(uniform))
	testkit.Soil(t)
	run(t, vm)
	require.NotEqual(t, first, data(uniform))
	for node, want := range map[node]float64{dropped: 1, uniform: 3, normal: 5, binomial: 2} {
		require.InDelta(t, want, mean(node), 0.1) // ten standard errors or more
	}
	for i, v := range data(dropped) {
		require.True(t, v == 0 || v == 2)
		require.InDelta(t, v/2, must(x.Grad()).Data().([]float64)[i], 0, "the gradient follows the mask")
		require.True(t, math.Abs(data(uniform)[i]-3) <= 1 && data(doubled)[i] == 2*data(uniform)[i])
	}
	run(t, must(graph.NewMachine(g, graph.Outputs(dropped), graph.EvalMode())))
	require.Equal(t, data(x), data(dropped))
}

func TestBadArgumentsNameTheirCause(t *testing.T) {
	r, other := newRegression(G.Float32), newRegression(G.Float32)
	build := func(g *G.ExprGraph, opts ...graph.Option) error { _, err := graph.NewMachine(g, opts...); return err }
	reentrant := newBuilder(G.Float32)
	var vm G.VM
	must(G.ApplyOp(&doubler{mischief: func(tensor.Tensor) error { return vm.RunAll() }}, reentrant.v(2)))
	vm = ours.machine(reentrant.g)
	for want, err := range map[string]error{
		"nil or empty graph":                 errors.Join(build(nil), build(G.NewGraph())),
		"Outputs was given a nil node":       build(r.g, graph.Outputs(nil)),
		`"v0", which is not in this graph`:   build(r.g, graph.Outputs(other.vars[0])),
		`BindDualValues was given node "v1"`: build(r.g, graph.BindDualValues(other.vars[1])),
		"did not come from NewMachine":       new(graph.Machine).RunAll(),
		"already running":                    vm.RunAll(),
		"nil solver":                         graph.Step(nil, nil),
		"entry 0 of the model: it is nil":    ours.step(G.NewAdamSolver(), G.Nodes{nil}),
		`"v0": it has no gradient yet`:       ours.step(G.NewAdamSolver(), r.vars),
		`"fixed0": it has no gradient`:       ours.step(G.NewAdamSolver(), G.Nodes{r.x}),
	} {
		require.ErrorContains(t, err, want)
	}
}
