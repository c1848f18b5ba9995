package graph_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// These tests are of the gradients that G.Grad builds wrongly.

func sumOf(n node, err error) node { return G.Must(G.Sum(G.Must(n, err))) }

func gradOf(n node) []float64 { return numbers(must(n.Grad())) }

// joinedParts is a cost whose gradient at each element of a Concat is that element's position.
type joinedParts struct {
	*builder
	cost  node
	grads G.Nodes
	width int
}

func newJoinedParts(parts, width int, through func(b *builder, x node) node) joinedParts {
	j := joinedParts{builder: newBuilder(G.Float64), width: width}
	var all G.Nodes
	for range parts {
		all = append(all, through(j.builder, j.v(1, width)))
	}
	positions := j.fixed(tabulate([]int{1, parts * width}, func(i []int) float64 { return float64(i[1]) }).value(G.Float64).(*tensor.Dense))
	j.cost = sumOf(G.HadamardProd(G.Must(G.Concat(1, all...)), positions))
	j.grads = must(G.Grad(j.cost, j.vars...))
	return j
}

func (j joinedParts) requireGradients(t *testing.T, times float64) {
	t.Helper()
	for part, n := range j.vars {
		want := tabulate([]int{j.width}, func(i []int) float64 { return times * float64(part*j.width+i[0]) })
		require.Equal(t, want.data, gradOf(n), "part %d of %d", part, len(j.vars))
	}
}

func itself(_ *builder, x node) node { return x }

func eachPartOfAWideConcatGetsItsOwnGradient(t *testing.T, d *cuda.Device) {
	twice := func(_ *builder, x node) node { return G.Must(G.Mul(x, G.NewConstant(2.0))) }
	// A Sub leaves behind a node that nothing reads.
	less := func(b *builder, x node) node { return G.Must(G.Sub(x, b.fixed(b.value(-1, x.Shape()...)))) }
	for _, c := range [][2]int{{2, 256}, {3, 128}, {8, 64}, {3, 768}, {258, 1}} {
		for times, through := range map[float64]func(*builder, node) node{1: less, 2: twice} {
			for name, machine := range map[string]func(j joinedParts) (*G.ExprGraph, graph.Option, float64){
				"added up": func(j joinedParts) (*G.ExprGraph, graph.Option, float64) {
					return j.g, graph.BindDualValues(j.vars...), 2
				},
				"fresh":  func(j joinedParts) (*G.ExprGraph, graph.Option, float64) { return j.g, graph.Option{}, 1 },
				"traced": func(j joinedParts) (*G.ExprGraph, graph.Option, float64) { return j.g, graph.TraceExec(), 1 },
				"in a subgraph that lacks the cost": func(j joinedParts) (*G.ExprGraph, graph.Option, float64) {
					return j.g.SubgraphRoots(slices.Concat(j.grads, j.vars)...), graph.BindDualValues(j.vars...), 2
				},
			} {
				if c[0] > 8 && name != "fresh" {
					continue
				}
				j := newJoinedParts(c[0], c[1], through)
				require.NoError(t, graph.Move(d, j.vars...))
				g, opt, runs := machine(j)
				vm := must(graph.NewMachine(g, opt, graph.On(d)))
				require.Empty(t, vm.Plan().Warnings, name)
				run(t, vm)
				run(t, vm)
				j.requireGradients(t, times*runs)
			}
		}
	}
}

func TestEachPartOfAWideConcatGetsItsOwnGradient(t *testing.T) {
	testkit.Balanced(t)
	eachPartOfAWideConcatGetsItsOwnGradient(t, host)
}

func TestOnAGPUEachPartOfAWideConcatGetsItsOwnGradient(t *testing.T) {
	gputest.Need(t)
	eachPartOfAWideConcatGetsItsOwnGradient(t, gputest.Open(t))
}

func TestANodeThatStandsForDifferentGradientsIsNeverRead(t *testing.T) {
	j := newJoinedParts(2, 256, itself)
	require.Same(t, j.grads[0], j.grads[1], "Gorgonia merged them")
	before := numbers(j.vars[1].Value())
	run(t, ours.machine(j.g))
	require.Nil(t, j.grads[0].Value())
	require.NoError(t, ours.step(G.NewVanillaSolver(G.WithLearnRate(1)), j.vars))
	require.InDelta(t, before[3]-259, numbers(j.vars[1].Value())[3], 1e-12)

	const refusal = `returned this one node for both "v0" and "v1"`
	require.ErrorContains(t, must(graph.NewMachine(j.g, graph.Outputs(j.grads[1]))).RunAll(), refusal)
	G.Set(j.vars[1], G.Must(G.Sub(j.vars[1], j.grads[1])))
	require.ErrorContains(t, ours.machine(j.g).RunAll(), refusal)
}

func TestAMachineWithoutDualValuesLeavesAnothersSumAlone(t *testing.T) {
	j := newJoinedParts(2, 256, itself)
	validation := must(graph.NewMachine(j.g, graph.EvalMode()))
	run(t, validation)
	training := ours.machine(j.g, j.vars...)
	j.requireGradients(t, 1) // a machine that has not run changes nothing
	run(t, validation)
	j.requireGradients(t, 1)
	for runs := 1.0; runs < 3; runs++ {
		run(t, training)
		run(t, validation)
		j.requireGradients(t, runs)
	}
}

func TestASubgraphFindsTheCostBehindTwoMinusSigns(t *testing.T) {
	b := newBuilder(G.Float64)
	x, y := b.v(256), b.v(256)
	positions := tabulate([]int{512}, func(i []int) float64 { return float64(i[0]) }).data
	term := sumOf(G.HadamardProd(G.Must(G.Concat(0, x, y)), b.fixed(vector(positions...))))
	grads := must(G.Grad(G.Must(G.Neg(G.Must(G.Sub(G.NewConstant(3.0), term)))), x, y))
	run(t, ours.machine(b.g.SubgraphRoots(append(grads, x, y)...), x, y))
	require.Equal(t, positions[256:], gradOf(y))
}

func TestVariablesWhoseSpoiledGradientsAreEqualStillShareTheirNode(t *testing.T) {
	b := newBuilder(G.Float64)
	sums := G.Must(G.Sum(G.Must(G.Add(b.v(3, 2), b.v(3, 2))), 1))
	var read G.Value
	G.Read(must(G.Grad(sumOf(G.HadamardProd(b.fixed(matrix(1, 1, 2, 3)), sums)), b.vars...))[1], &read)
	run(t, ours.machine(b.g))
	require.Equal(t, []float64{1, 1, 2, 2, 3, 3}, numbers(read))
}

// A bidirectional layer: the gradients of its two weights differ in a later operand, so each has a node.
func TestLaterNodesReadAGradientThatWasSpoiledAtAConcat(t *testing.T) {
	b := newBuilder(G.Float64)
	x, forward, backward := b.fixed(b.value(-1, 2, 3)), b.v(3, 256), b.v(3, 256)
	second := G.Must(G.Tanh(G.Must(G.Mul(x, backward))))
	weights := b.value(-1, 2, 512)
	cost := sumOf(G.HadamardProd(G.Must(G.Concat(1, G.Must(G.Tanh(G.Must(G.Mul(x, forward)))), second)), b.fixed(weights)))
	doubled := G.Must(G.Add(must(G.Grad(cost, forward, backward))[1], backward.Deriv()))
	run(t, must(graph.NewMachine(b.g, graph.Outputs(second))))

	in, outer, y := array{[]int{2, 3}, numbers(x.Value())}, array{[]int{2, 512}, numbers(weights)}, array{[]int{2, 256}, numbers(second.Value())}
	require.Equal(t, tabulate(y.shape, func(i []int) float64 { return outer.at(i[0], 256+i[1]) }).data, gradOf(second))
	want := tabulate([]int{3, 256}, func(i []int) (sum float64) {
		for row := range 2 {
			sum += 2 * in.at(row, i[0]) * outer.at(row, 256+i[1]) * (1 - y.at(row, i[1])*y.at(row, i[1]))
		}
		return sum
	})
	require.InDeltaSlice(t, want.data, numbers(doubled.Value()), 1e-12)
}

// The first part has two uses, so the slice that it shares with the last is only a term of its gradient.
func TestAMergedSliceIsRightBothAsATermAndAsAGradient(t *testing.T) {
	b := newBuilder(G.Float64)
	x, y := b.v(128), b.v(128)
	positions := tabulate([]int{384}, func(i []int) float64 { return float64(i[0]) })
	joined := G.Must(G.Concat(0, x, G.Must(G.Neg(x)), y))
	var read G.Value
	G.Read(must(G.Grad(sumOf(G.HadamardProd(joined, b.fixed(vector(positions.data...)))), x, y))[1], &read)
	run(t, ours.machine(b.g))
	require.Equal(t, slices.Repeat([]float64{-128}, 128), gradOf(x))
	require.Equal(t, positions.data[256:], gradOf(y))
	require.Equal(t, positions.data[256:], numbers(read))
}

func TestGradientsOfRandomGraphsOfWideConcatsAgreeWithBackprop(t *testing.T) {
	for seed := range uint64(testkit.Trials(200)) {
		var first [][]float64
		bothWays(t, G.Float64, func(b *builder) node {
			r := rand.New(rand.NewPCG(seed, 0))
			nodes, terms := G.Nodes{b.v(128), b.v(128), b.v(128)}, G.Nodes{}
			pick := func() node { return nodes[r.IntN(len(nodes))] }
			for range 2 + r.IntN(8) {
				switch r.IntN(7) {
				case 5, 6:
					nodes = append(nodes, G.Must(G.Sub(pick(), pick())))
				case 0:
					nodes = append(nodes, G.Must(G.Add(pick(), pick())))
				case 1:
					nodes = append(nodes, G.Must(G.Sin(pick())))
				case 2:
					nodes = append(nodes, G.Must(G.Neg(pick())))
				case 3:
					wide := G.Must(G.Concat(0, pick(), pick(), pick(), pick()))
					nodes = append(nodes, G.Must(G.Mean(G.Must(G.Reshape(G.Must(G.Tanh(wide)), tensor.Shape{128, 4})), 1)))
				default:
					terms = append(terms, G.Must(G.Concat(0, pick(), pick(), pick())))
				}
			}
			terms = append(terms, G.Must(G.Concat(0, b.vars[r.IntN(3)], nodes[len(nodes)-1], pick())), G.Must(G.Concat(0, b.vars...)))
			return sumOf(G.HadamardProd(G.Must(G.ReduceAdd(terms)), b.fixed(b.value(-1, 384))))
		}, func(gradients [][]float64) {
			if first == nil {
				first = gradients
				return
			}
			requireNear(t, G.Float64, gradients, first, "seed", seed)
		})
	}
}

func TestGradientsAreRightAfterASumMeetsARow(t *testing.T) {
	b := newBuilder(G.Float64)
	w := b.v(12)
	sums := G.Must(G.Sum(G.Must(G.Sum(G.Must(G.Reshape(w, tensor.Shape{3, 2, 2})), 1)), 1))
	must(G.Grad(sumOf(G.HadamardProd(b.fixed(matrix(1, 1, 2, 3)), sums)), w))
	run(t, ours.machine(b.g))
	require.Equal(t, []float64{1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3}, gradOf(w))
}

// Gorgonia takes (n), (n, 1) and (1, n) for one shape, so these chains give gradients every wrong shape that it can.
func TestGradientsOfChainsThroughRowsAndColumnsAgreeWithDifferences(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 7))
	checked := 0
	for trial := range testkit.Trials(1500) {
		b, seed := newBuilder(G.Float64), r.Uint64()
		cost, steps := randomChain(b, rand.New(rand.NewPCG(seed, 0)))
		if cost == nil {
			continue
		}
		forward := must(graph.NewMachine(b.g.SubgraphRoots(cost)))
		if forward.RunAll() != nil || !builds(func() { must(G.Grad(cost, b.vars[0])) }) {
			continue
		}
		vm := must(graph.NewMachine(b.g))
		require.Empty(t, vm.Plan().Warnings, steps)
		require.NoError(t, vm.RunAll(), "trial %d: %v", trial, steps)
		got, data := gradOf(b.vars[0]), b.vars[0].Value().(*tensor.Dense).Float64s()
		want := make([]float64, len(data))
		for i, x := range data {
			for _, h := range []float64{1e-6, -1e-6} {
				data[i] = x + h
				run(t, forward)
				want[i] += numbers(cost.Value())[0] / (2 * h)
			}
			data[i] = x
		}
		require.True(t, near(got, want, 1e-5, 0.1), "trial %d: %v\ngot  %.4g\nwant %.4g", trial, steps, got, want)
		checked++
	}
	require.Greater(t, checked, testkit.Trials(500))
}

func builds(build func()) (ok bool) {
	defer func() { ok = recover() == nil }()
	build()
	return
}

// randomChain returns nil if Gorgonia cannot build it.
func randomChain(b *builder, r *rand.Rand) (cost node, steps []string) {
	pick := func(shapes ...[]int) []int { return shapes[r.IntN(len(shapes))] }
	asVector := func(n int) []int { return pick([]int{n}, []int{n, 1}, []int{1, n}) }
	other := func(x node) node {
		shape := []int(x.Shape())
		if n := x.Shape().TotalSize(); len(shape) <= 2 && slices.Contains(shape, n) {
			shape = asVector(n)
		}
		return b.fixed(b.value(-1, shape...))
	}
	ok := builds(func() {
		x := b.v(pick([]int{3, 2, 2}, []int{1, 2, 3}, []int{2, 1, 3}, []int{3, 3}, []int{2, 3}, []int{2, 2, 1}, []int{4}, []int{1, 3}, []int{2, 2, 2, 2})...)
		for range 1 + r.IntN(5) {
			if x.IsScalar() || len(x.Shape()) == 0 {
				break
			}
			axis, choice := r.IntN(len(x.Shape())), r.IntN(13)
			steps = append(steps, fmt.Sprint(choice, " along ", axis, " of ", x.Shape()))
			x = G.Must([]func() (node, error){
				func() (node, error) { return G.Sum(x, axis) },
				func() (node, error) { return G.Sum(x, axis) },
				func() (node, error) { return G.Mean(x, axis) },
				func() (node, error) { return G.Max(x, axis) },
				func() (node, error) { return G.HadamardProd(other(x), x) },
				func() (node, error) { return G.Add(x, other(x)) },
				func() (node, error) { return G.Sin(x) },
				func() (node, error) { return G.Transpose(x) },
				func() (node, error) { return G.Concat(axis, x, G.Must(G.Sin(x))) },
				func() (node, error) { return G.Mul(b.fixed(b.value(-1, 1+r.IntN(3), x.Shape()[0])), x) },
				func() (node, error) { return G.Slice(x, append(make([]tensor.Slice, axis), G.S(0, 1+r.IntN(2)))...) },
				func() (node, error) { return G.SoftMax(x, axis) },
				func() (node, error) {
					wide := b.fixed(b.value(-1, slices.Insert(slices.Clone([]int(x.Shape())), axis, 2)...))
					return G.BroadcastHadamardProd(x, wide, []byte{byte(axis)}, nil)
				},
			}[choice]())
		}
		if !x.IsScalar() {
			x = G.Must(G.HadamardProd(other(x), x))
		}
		cost = G.Must(G.Sum(x))
	})
	if !ok {
		return nil, nil
	}
	return cost, steps
}

func TestASecondGradThatIsSurelyWrongIsRefused(t *testing.T) {
	for name, second := range map[string]func(b *builder, square, first node){
		"through a node that has a gradient": func(b *builder, square, _ node) { must(G.Grad(sumOf(G.Cube(square)), b.vars[0])) },
		"straight from that node":            func(b *builder, square, _ node) { must(G.Grad(G.Must(G.Max(square)), b.vars[0])) },
		"less a share of the first cost": func(b *builder, _, first node) {
			must(G.Grad(G.Must(G.Sub(cost(b.v(2)), G.Must(G.Mul(first, G.NewConstant(0.5))))), b.vars...))
		},
		"of a multiple of the first cost": func(b *builder, _, first node) { must(G.Grad(G.Must(G.Neg(first)), b.vars[0])) },
	} {
		b := newBuilder(G.Float64)
		square := G.Must(G.Square(b.bound(vector(2, 2))))
		first := G.Must(G.Sum(square))
		slope := must(G.Grad(first, b.vars[0]))[0]
		second(b, square, first)
		require.ErrorContains(t, ours.machine(b.g).RunAll(), "Grad was called again", name)
		require.ErrorContains(t, ours.machine(b.g.SubgraphRoots(slope)).RunAll(), "Grad was called again", "both calls returned this node")
		run(t, ours.machine(b.g.SubgraphRoots(first, slope)))
		require.Equal(t, []float64{4, 4}, gradOf(b.vars[0]), "the first cost alone still runs")
	}

	// The generator's gradient goes through the discriminator first, whose own then lacks the fake half.
	b := newBuilder(G.Float64)
	generator, discriminator := b.v(3, 3), b.v(3, 3)
	judge := func(x node) node { return G.Must(G.Sigmoid(G.Must(G.Mul(x, discriminator)))) }
	fake := judge(G.Must(G.Tanh(generator)))
	must(G.Grad(sumOf(G.Square(fake)), generator))
	must(G.Grad(G.Must(G.Add(sumOf(G.Cube(fake)), sumOf(G.Square(judge(b.fixed(b.value(-1, 3, 3))))))), discriminator))
	require.ErrorContains(t, ours.machine(b.g).RunAll(), "Grad was called again")
}

// Gorgonia builds -(-g) as g, so an operand's gradient can be older than its user's.
func TestOneGradIsNeverTakenForTwo(t *testing.T) {
	for seed := range uint64(testkit.Trials(600)) {
		var first [][]float64
		bothWays(t, G.Float64, func(b *builder) node {
			r := rand.New(rand.NewPCG(seed, 1))
			nodes := G.Nodes{b.v(3), b.v(3)}
			if seed%2 == 0 {
				nodes = G.Nodes{G.Must(G.Sum(nodes[0])), G.Must(G.Mean(nodes[1]))}
			}
			last := G.Must(G.Sub(nodes[0], nodes[1]))
			for range 1 + r.IntN(8) {
				other := nodes[r.IntN(len(nodes))]
				nodes = append(nodes, last)
				last = G.Must([]func(x, y node) (node, error){
					G.Add, G.Sub, G.HadamardProd, func(x, y node) (node, error) { return G.Sub(y, x) },
					func(x, _ node) (node, error) { return G.Neg(x) }, func(x, _ node) (node, error) { return G.Cos(x) },
				}[r.IntN(6)](last, other))
			}
			return G.Must(G.Sum(last))
		}, func(gradients [][]float64) {
			if first == nil {
				first = gradients
				return
			}
			requireNear(t, G.Float64, gradients, first, "seed", seed)
		})
	}
}

func TestBackpropIsTheRemedyForASecondCost(t *testing.T) {
	b := newBuilder(G.Float64)
	w := b.bound(vector(2, 2))
	square := G.Must(G.Square(w))
	must(G.Grad(G.Must(G.Sum(square)), w))
	second := sumOf(G.Cube(square))
	run(t, must(graph.NewMachine(b.g, graph.Backprop(second, w))))
	require.Equal(t, []float64{192, 192}, gradOf(w))
}

func TestASecondGradThatMayBeRightRunsWithAWarning(t *testing.T) {
	b := newBuilder(G.Float64)
	trunk, probe := b.bound(vector(1, 2)), b.bound(vector(3, 4))
	features := G.Must(G.Square(trunk))
	must(G.Grad(G.Must(G.Sum(features)), trunk))
	must(G.Grad(sumOf(G.HadamardProd(features, probe)), probe))
	vm := must(graph.NewMachine(b.g))
	require.Equal(t, []string{"second-grad"}, kindsOf(vm))
	run(t, vm)
	require.Equal(t, [][]float64{{2, 4}, {1, 4}}, [][]float64{gradOf(trunk), gradOf(probe)})

	b = newBuilder(G.Float64) // the trunk's gradient is spoiled too
	trunk, probe = b.v(2, 2), b.v(2)
	features = G.Must(G.Sum(trunk, 1))
	must(G.Grad(sumOf(G.HadamardProd(b.fixed(matrix(1, 1, 2)), features)), trunk))
	must(G.Grad(sumOf(G.HadamardProd(features, probe)), probe))
	run(t, ours.machine(b.g))
	require.Equal(t, []float64{1, 1, 2, 2}, gradOf(trunk))

	b = newBuilder(G.Float64) // the weight's gradient is a sum, but not of its own terms
	w, input := b.v(2), b.fixed(vector(1, 2))
	h := G.Must(G.Add(w, input))
	must(G.Grad(sumOf(G.HadamardProd(h, G.Must(G.Sin(h)))), w))
	must(G.Grad(G.Must(G.Mul(w, input)), w))
	require.Equal(t, []string{"second-grad"}, kindsOf(must(graph.NewMachine(b.g))))

	b = newBuilder(G.Float64) // two models that share only their input
	x := b.fixed(vector(1, 2))
	for range 2 {
		w := b.v(2)
		must(G.Grad(sumOf(G.HadamardProd(x, w)), w))
	}
	require.Empty(t, must(graph.NewMachine(b.g)).Plan().Warnings)
}

// bothWays calls check with the gradients of a cost from G.Grad, and from Backprop.
func bothWays(t *testing.T, dt tensor.Dtype, lay func(b *builder) node, check func(gradients [][]float64)) {
	t.Helper()
	for _, byBackprop := range []bool{false, true} {
		b := newBuilder(dt)
		cost := lay(b)
		opt := graph.Backprop(cost, b.vars...)
		if !byBackprop {
			must(G.Grad(cost, b.vars...))
			opt = graph.Option{}
		}
		vm := must(graph.NewMachine(b.g, opt))
		require.Empty(t, vm.Plan().Warnings)
		run(t, vm)
		var all [][]float64
		for _, n := range b.vars {
			all = append(all, gradOf(n))
		}
		check(all)
	}
}

func TestSlopesThatAreZeroTimesAnInfinityAreZero(t *testing.T) {
	for name, c := range map[string]struct {
		lay  func(b *builder) node
		want [][]float64
	}{
		"Pow":               {func(b *builder) node { return sumOf(G.Pow(b.bound(vector(0, 0, 1, 2)), b.bound(vector(0, 2, 0, 0)))) }, [][]float64{{0, 0, 0, 0}, {0, 0, 0, math.Ln2}}},
		"Pow by a scalar":   {func(b *builder) node { return sumOf(G.Pow(b.bound(vector(0, 2)), b.bound(2.0))) }, [][]float64{{0, 4}, {4 * math.Ln2}}},
		"Pow of scalars":    {func(b *builder) node { return G.Must(G.Pow(b.bound(0.0), b.bound(0.0))) }, [][]float64{{0}, {0}}},
		"Pow by constant":   {func(b *builder) node { return sumOf(G.Pow(b.bound(vector(0, 2)), G.NewConstant(0.0))) }, [][]float64{{0, 0}}},
		"Norm":              {func(b *builder) node { return sumOf(G.Norm(b.bound(matrix(2, 0, 0, 3, 4)), 1, 2)) }, [][]float64{{0, 0, 0.6, 0.8}}},
		"Norm of a vector":  {func(b *builder) node { return sumOf(G.Norm(b.bound(vector(0, 0)), 0, 2)) }, [][]float64{{0, 0}}},
		"Norm with p of 4":  {func(b *builder) node { return sumOf(G.Norm(b.bound(matrix(2, 0, 0, 0, 2)), 1, 4)) }, [][]float64{{0, 0, 0, 1}}},
		"Dropout at rate 1": {func(b *builder) node { return sumOf(G.Dropout(b.bound(vector(1, 2)), 1)) }, [][]float64{{0, 0}}},
	} {
		bothWays(t, G.Float64, c.lay, func(got [][]float64) { requireNear(t, G.Float64, c.want, got, name) })
	}
	bothWays(t, G.Float64, func(b *builder) node { return sumOf(G.Sqrt(b.bound(vector(0, 4)))) }, func(got [][]float64) {
		require.Equal(t, []float64{math.Inf(1), 0.25}, got[0], "a slope that is infinite stays so")
	})
}

func TestCTCLossTakesMaskedAndVeryUnlikelyClasses(t *testing.T) {
	labels, frames := [][]int{{1, 2}, {2}}, []int{4, 3}
	for _, low := range []float64{math.Inf(-1), -200} {
		x := tabulate([]int{4, 2, 4}, func(i []int) float64 {
			if i[2] == 3 || i[0] == 1 && i[2] == 1 { // a class that no label has, and one frame of one that a label has
				return low
			}
			return float64(float32(math.Sin(float64(3*i[0] + i[2]))))
		})
		for _, ofLogits := range []bool{true, false} {
			loss := func(x ...array) array {
				logs := x[0]
				if ofLogits {
					logs = tabulate(logs.shape, func(i []int) float64 { return logSoftMax(x[0].along(2, i), i[2]) })
				}
				return ctc(logs, labels, frames, false)
			}
			want := trial{oracleCase: oracleCase{want: loss}, inputs: []array{x}, weights: array{data: []float64{1}}}.slopes(0)
			for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
				bothWays(t, dt, func(b *builder) node {
					logs := b.bound(x.value(dt))
					if ofLogits {
						logs = G.Must(G.LogSoftMax(logs, 2))
					}
					return G.Must(G.CTCLoss(logs, b.ints(1, 2, 2), b.ints(frames...), b.ints(2, 1), G.ReductionSum))
				}, func(got [][]float64) {
					require.True(t, near(got[0], want, 1e-5, 0.1), "%v, %v:\ngot  %.4g\nwant %.4g", low, dt, got[0], want)
				})
			}
		}
	}
}
