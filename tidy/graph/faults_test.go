package graph_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// These are the faults that the oracle's random inputs do not reach. docs/numbers.md lists them.

func matrix(rows int, values ...float64) *tensor.Dense {
	return tensor.New(tensor.WithShape(rows, len(values)/rows), tensor.WithBacking(values))
}

// valueOf runs n's graph and returns n's numbers.
func valueOf(t *testing.T, n node, opts ...graph.Option) []float64 {
	t.Helper()
	run(t, must(graph.NewMachine(n.Graph(), append(opts, graph.Outputs(n))...)))
	return numbers(n.Value())
}

func TestSoftMaxDoesNotOverflowOnAnyRow(t *testing.T) {
	x := array{[]int{3, 2}, []float64{120, 119, 0, 1, 500, 0}}
	low := 1 / (1 + math.E)
	got := valueOf(t, G.Must(G.SoftMax(newBuilder(G.Float32).bound(x.value(G.Float32)))))
	require.InDeltaSlice(t, []float64{1 - low, low, low, 1 - low, 1, 0}, got, 1e-6)
	got = valueOf(t, G.Must(G.LogSoftMax(newBuilder(G.Float32).bound(x.value(G.Float32)))))
	require.InDeltaSlice(t, []float64{math.Log(1 - low), math.Log(low), math.Log(low), math.Log(1 - low), 0, -500}, got, 1e-6)
}

func TestPoolingTakesInfinitiesAndWindowsOfPaddingAlone(t *testing.T) {
	b := newBuilder(G.Float64)
	x := b.bound(array{[]int{1, 1, 1, 2}, []float64{math.Inf(-1), 3}}.value(G.Float64))
	pooled := G.Must(G.MaxPool2D(x, tensor.Shape{1, 1}, []int{0, 1}, []int{1, 1}))
	must(G.Grad(G.Must(G.Sum(pooled)), x))
	require.Equal(t, []float64{-math.MaxFloat64, math.Inf(-1), 3, -math.MaxFloat64}, valueOf(t, pooled))
	require.Equal(t, []float64{1, 1}, numbers(must(x.Grad())))
}

func TestDropoutsGradientIsItsMaskAtEveryRate(t *testing.T) {
	const n = 4000
	for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
		for _, rate := range []float64{0, 0.1, 0.75, 1} {
			b := newBuilder(dt)
			x := b.bound(tabulate([]int{n}, func(i []int) float64 { return float64(i[0] % 2) }).value(dt))
			dropped := G.Must(G.Dropout(x, rate))
			must(G.Grad(G.Must(G.Sum(dropped)), x))
			y := valueOf(t, dropped)
			var kept [2]float64 // of the zeros and of the ones
			for i, slope := range numbers(must(x.Grad())) {
				require.True(t, slope == 0 || math.Abs(slope-1/(1-rate)) < 1e-6, "%v at the rate %v", slope, rate)
				require.InDelta(t, slope*float64(i%2), y[i], 0)
				kept[i%2] += truth(slope != 0) / (n / 2)
			}
			require.InDeltaSlice(t, []float64{1 - rate, 1 - rate}, kept[:], 0.07) // seven standard errors
		}
	}
}

func TestRandomNodesHaveTheirSpread(t *testing.T) {
	const n = 20_000
	g := G.NewGraph()
	want := map[node]float64{
		G.UniformRandomNode(g, G.Float32, 2, 4, n):          4.0 / 12,
		G.GaussianRandomNode(g, G.Float32, 5, 3, n+1):       9,
		G.BinomialRandomNode(g, G.Float64, 10, 0.2, n+2):    1.6,
		G.BinomialRandomNode(g, G.Float64, 10000, 0.9, n+3): 900,
	}
	run(t, ours.machine(g))
	for n, variance := range want {
		require.InEpsilon(t, variance, spread(numbers(n.Value())), 0.08) // seven standard errors
	}
}

func TestConstantsThatPrintAlikeKeepTheirTypes(t *testing.T) {
	b := newBuilder(G.Float32)
	x := G.Must(G.Mul(b.bound(array{[]int{2}, []float64{10, 20}}.value(G.Float32)), G.NewConstant(float32(0.1))))
	y := G.Must(G.Mul(G.Must(G.ConvType(x, G.Float32, G.Float64)), G.NewConstant(0.1)))
	require.Equal(t, []float64{0.1, 0.2}, valueOf(t, y))
}

func TestOuterProductsThatShareAVectorAndAGradient(t *testing.T) {
	b := newBuilder(G.Float64)
	x, y, z := b.bound(vector(1, 2)), b.bound(vector(3, 5)), b.bound(vector(7, 11))
	sum := G.Must(G.Add(G.Must(G.OuterProd(x, y)), G.Must(G.OuterProd(z, x))))
	must(G.Grad(G.Must(G.Sum(G.Must(G.HadamardProd(sum, b.fixed(matrix(2, 1, 2, 3, 4)))))), x, y, z))
	run(t, ours.machine(b.g))
	require.Equal(t, [][]float64{{13 + 40, 29 + 58}, {7, 10}, {5, 11}}, [][]float64{numbers(must(x.Grad())), numbers(must(y.Grad())), numbers(must(z.Grad()))})
}

func TestAGraphThatShowsAMistakeIsRefused(t *testing.T) {
	for want, lay := range map[string]layout{
		"LogSumExp adds the maximum":         func(b *builder) (node, error) { return G.LogSumExp(b.v(7), 0) },
		"spoils BinaryXent":                  func(b *builder) (node, error) { return G.BinaryXent(G.Must(G.SoftMax(b.v(2, 3))), b.p(2, 3)) },
		"the step does not divide":           func(b *builder) (node, error) { return G.Slice(b.v(5, 2), G.S(0, 5, 2)) },
		"no probability":                     func(b *builder) (node, error) { return G.Dropout(b.v(5), 10) },
		"index 5, at position 1, is outside": func(b *builder) (node, error) { return G.ByIndices(b.v(5, 2), b.ints(0, 5), 0) },
		"do not divide into 2 groups": func(b *builder) (node, error) {
			return G.GroupNorm(b.v(2, 3, 2), b.v(1, 3, 1), b.v(1, 3, 1), 2, 3, 1e-5)
		},
		"the labels of sequence 1: index 9": func(b *builder) (node, error) {
			return G.CTCLoss(b.v(4, 2, 3), b.ints(1, 2, 9), b.ints(4, 4), b.ints(2, 1), G.ReductionSum)
		},
		"and so is a gradient of that": func(b *builder) (node, error) {
			x, w := b.p(3), b.p(3)
			slope := must(G.Grad(sumOf(G.HadamardProd(G.Must(G.InverseSqrt(x)), w)), x))[0]
			_, err := G.Grad(G.Must(G.Sum(G.Must(G.Square(slope)))), w)
			return slope, err
		},
	} {
		b := newBuilder(G.Float64)
		must(lay(b))
		require.ErrorContains(t, ours.machine(b.g).RunAll(), want)
	}
}

func TestASetOfTheWrongShapeChangesNothing(t *testing.T) {
	r := newRegression(G.Float64)
	G.Set(r.vars[0], r.out)
	before := values(r.vars)
	require.ErrorContains(t, ours.machine(r.g, r.vars...).RunAll(), `cannot set "v0", a float64 of shape (7, 9), to a float64 of shape (5, 8)`)
	require.Nil(t, r.cost.Value())
	require.Nil(t, must(r.vars[0].Grad()))
	require.Equal(t, before, values(r.vars))
}

func TestANodeNeverKeepsTheValueOfAnEarlierRun(t *testing.T) {
	testkit.Balanced(t)
	r := newRegression(G.Float64)
	training := ours.machine(r.g, r.vars...).(*graph.Machine)
	run(t, training)
	require.Nil(t, r.out.Value())
	validation := ours.machine(r.g.SubgraphRoots(r.out))
	peak := training.Plan().PeakBytes
	run(t, validation)
	require.Equal(t, peak, training.Plan().PeakBytes)
	for range 2 {
		require.NoError(t, G.Let(r.x, r.value(-1, 5, 7)))
		run(t, training)
		require.Equal(t, testkit.Bits(reference(r.out, map[node]G.Value{})), testkit.Bits(r.out.Value()))
	}

	for _, other := range []func(*G.ExprGraph) G.VM{
		func(g *G.ExprGraph) G.VM { return must(graph.NewMachine(g, graph.TraceExec())) },
		func(g *G.ExprGraph) G.VM { return G.NewTapeMachine(g) },
	} {
		r = newRegression(G.Float64)
		run(t, other(r.g))
		require.NotNil(t, r.out.Value())
		run(t, ours.machine(r.g))
		require.Nil(t, r.out.Value(), "a node that nobody asked for loses its value")
	}
}

func TestYOLOLeavesItsVariableAlone(t *testing.T) {
	b := newBuilder(G.Float32)
	G.Must(G.YOLOv3(b.p(1, 14, 4, 4), []float32{10, 13, 16, 30}, []int{0, 1}, 32, 2, 0.5))
	before := values(b.vars)
	run(t, ours.machine(b.g))
	require.Equal(t, before, values(b.vars))
}

func TestYOLOsBoxesAreRightForExtremeInputs(t *testing.T) {
	for _, x := range []float64{-105, -700, 95, 700} {
		b := newBuilder(G.Float32)
		y := G.Must(G.YOLOv3(b.bound(filled([]int{1, 14, 4, 4}, always(x))), []float32{10, 13, 16, 30}, []int{0, 1}, 32, 2, 0.5))
		if width := valueOf(t, y)[2]; x < 0 {
			require.InDelta(t, 0, width, 1e-40)
		} else {
			require.Equal(t, math.Inf(1), width)
		}
	}
}

func TestTheWatchesSeeWhatIsNotMasked(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1)} {
		for _, masked := range []bool{false, true} {
			b := newBuilder(G.Float64)
			G.Must(G.Neg(b.bound(tensor.New(tensor.WithBacking([]float64{1, bad, 3}, []bool{true, masked, false})))))
			err := must(graph.NewMachine(b.g, graph.WithNaNWatch(), graph.WithInfWatch())).RunAll()
			require.Equal(t, masked, err == nil, "%v: %v", bad, err)
		}
	}
}

func TestASetOfAViewIsRefused(t *testing.T) {
	for name, view := range map[string]func(node) (node, error){
		"Slice":     func(x node) (node, error) { return G.Slice(x, G.S(0, 2)) },
		"Reshape":   G.Ravel,
		"Transpose": func(x node) (node, error) { return G.Transpose(x) },
	} {
		b := newBuilder(G.Float64)
		target := G.Must(view(b.v(3, 2)))
		G.Set(target, b.v(target.Shape()...))
		require.ErrorContains(t, ours.machine(b.g).RunAll(), "cannot set a "+name)
	}
}

func TestVariablesThatShareAGradientMoveInStepsOfTheirOwn(t *testing.T) {
	for _, solver := range []func() G.Solver{
		func() G.Solver { return G.NewVanillaSolver(G.WithLearnRate(0.5)) },
		func() G.Solver { return struct{ G.Solver }{G.NewVanillaSolver(G.WithLearnRate(0.5))} }, // a user's
	} {
		b := newBuilder(G.Float64)
		x, y := b.bound(vector(1, 2)), b.bound(vector(3, 4))
		must(G.Grad(cost(G.Must(G.Add(x, y))), x, y))
		run(t, ours.machine(b.g))
		require.NoError(t, ours.step(solver(), G.Nodes{x}))
		require.NoError(t, ours.step(solver(), G.Nodes{y}))
		require.Equal(t, [][]float64{{-3, -4}, {-1, -2}}, [][]float64{numbers(x.Value()), numbers(y.Value())})
	}
}

func TestARootHasItsValueThoughAGradientIsBuiltFromTheSameNode(t *testing.T) {
	for name, c := range map[string]struct {
		loss, root func(node) (node, error)
		want       func(float64) float64
	}{
		"Sigmoid and Softplus": {G.Softplus, G.Sigmoid, plainFunctions["Sigmoid"]},
		"Cos and Sin":          {G.Sin, G.Cos, math.Cos},
		"Sign and Abs":         {G.Abs, G.Sign, plainFunctions["Sign"]},
	} {
		b := newBuilder(G.Float64)
		z := G.Must(G.Neg(b.bound(vector(1, -2))))
		loss := G.Must(G.Mean(G.Must(c.loss(z))))
		root := G.Must(c.root(z))
		must(G.Grad(loss, b.vars...))
		run(t, ours.machine(b.g))
		require.InDeltaSlice(t, []float64{c.want(-1), c.want(2)}, numbers(root.Value()), 1e-12, name)
		require.Nil(t, z.Value())
	}
}

func TestOutputsTakesAConstant(t *testing.T) {
	b, two := newBuilder(G.Float64), G.NewConstant(2.0)
	y := G.Must(G.Mul(b.bound(vector(1, 2)), two))
	require.Equal(t, []float64{2, 4}, valueOf(t, y, graph.Outputs(two, G.NewConstant(vector(7, 8)))))
	require.Equal(t, []float64{2}, numbers(two.Value()))
}
