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

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// These tests are of float32 sums that are long enough to drift.

// filled returns a float32 tensor whose element at each position is f of that.
func filled(shape []int, f func(position int) float64) *tensor.Dense {
	data := make([]float32, tensor.Shape(shape).TotalSize())
	for i := range data {
		data[i] = float32(f(i))
	}
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data))
}

func always(x float64) func(int) float64 { return func(int) float64 { return x } }

// sumsAlong adds x along the middle of three axes: one after another in float32, in float64, and by size.
func sumsAlong(x []float32, outer, length, inner int) (inOrder []float32, exact, sizes []float64) {
	inOrder, exact, sizes = make([]float32, outer*inner), make([]float64, outer*inner), make([]float64, outer*inner)
	for i, term := range x {
		at := i/(length*inner)*inner + i%inner
		inOrder[at] += term
		exact[at] += float64(term)
		sizes[at] += math.Abs(float64(term))
	}
	return inOrder, exact, sizes
}

func floats32(v G.Value) []float32 {
	if x, isScalar := v.Data().(float32); isScalar {
		return []float32{x}
	}
	return v.Data().([]float32)
}

func TestTheMeanOfMillionsOfTermsIsRight(t *testing.T) {
	x := filled([]int{12 << 20}, always(0.6))
	for _, opt := range []graph.Option{{}, graph.Fast()} {
		require.InDelta(t, 0.6, valueOf(t, G.Must(G.Mean(newBuilder(G.Float32).bound(x))), opt)[0], 1e-7)
	}
	for _, along := range [][]int{nil, {0}} {
		sum := must(tensor.Sum(tidy.Track(x), along...))
		require.True(t, sum.IsScalar())
		require.InEpsilon(t, 0.6*(12<<20), sum.Data(), 1e-7)
	}
}

func TestALongSumHasStocksBitsUntilTheyDriftAndIsAccurateWithFast(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	kept, replaced := 0, 0
	for _, c := range [][3]int{{1, 1 << 20, 1}, {1, 1 << 16, 19}, {5, 100_003, 1}, {2, 50_000, 8}, {1, 1678, 3}, {3, 2048, 64}, {1, 300, 4200}, {4200, 256, 1}} {
		// Every other sum has equal terms, which drift the most.
		x := filled(c[:], func(i int) float64 {
			if (i/(c[1]*c[2])+i%c[2])%2 == 0 {
				return 0.6
			}
			return r.NormFloat64()
		})
		inOrder, exact, sizes := sumsAlong(x.Float32s(), c[0], c[1], c[2])
		want, accurate := slices.Clone(inOrder), make([]float32, len(exact))
		for i := range want {
			accurate[i] = float32(exact[i])
			if math.Abs(float64(want[i])-exact[i]) > 1e-4*sizes[i] {
				want[i] = accurate[i]
				replaced++
			} else if want[i] != accurate[i] {
				kept++
			}
		}
		require.Equal(t, want, floats32(must(tensor.Sum(tidy.Track(x.Clone().(*tensor.Dense)), 1))), "tracked, %v", c)
		sum := G.Must(G.Sum(newBuilder(G.Float32).bound(x), 1))
		testkit.WithThreads(t, func(t *testing.T) {
			run(t, ours.machine(sum.Graph()))
			require.Equal(t, want, floats32(sum.Value()), "%v", c)
			run(t, must(graph.NewMachine(sum.Graph(), graph.Fast())))
			require.Equal(t, accurate, floats32(sum.Value()), "with Fast, %v", c)
		})
	}
	require.Greater(t, min(kept, replaced), 10, "both outcomes were tried")
}

// One class has nearly all the chance, and each of the others too little to move a float32 sum.
func TestASoftMaxOverManyClassesAndItsGradientAddUpEveryClass(t *testing.T) {
	const classes, small = 1 << 17, -17.5
	rest := (classes - 1) * math.Exp(small)
	top := 1 / (1 + rest)
	for _, axis := range []int{0, 1} {
		for _, opt := range []graph.Option{{}, graph.Fast()} {
			shape, isFirst := []int{classes, 2}, func(i int) bool { return i < 2 }
			if axis == 1 {
				shape, isFirst = []int{2, classes}, func(i int) bool { return i%classes == 0 }
			}
			for name, c := range map[string]struct {
				op           func(node, ...int) (node, error)
				value, slope float64 // of the first class, when the others' gradients are 0.6 and its own is 1
			}{
				"SoftMax":    {G.SoftMax, top, top * (1 - top - 0.6*(1-top))},
				"LogSoftMax": {G.LogSoftMax, math.Log(top), 1 - top*(1+0.6*(classes-1))},
			} {
				b := newBuilder(G.Float32)
				x := b.bound(filled(shape, func(i int) float64 { return small * truth(!isFirst(i)) }))
				y := G.Must(c.op(x, axis))
				weights := b.fixed(filled(shape, func(i int) float64 { return 0.6 + 0.4*truth(isFirst(i)) }))
				must(G.Grad(G.Must(G.Sum(G.Must(G.HadamardProd(y, weights)))), x))
				run(t, must(graph.NewMachine(b.g, opt, graph.Outputs(y))))
				require.InDelta(t, c.value, floats32(y.Value())[0], 1e-6, "%s along %d", name, axis)
				require.InEpsilon(t, c.slope, floats32(must(x.Grad()))[0], 2e-4, "the gradient of %s along %d", name, axis)
			}
		}
	}
	tracked := tidy.Track(filled([]int{classes}, func(i int) float64 { return small * truth(i > 0) }))
	require.InDelta(t, top, floats32(must(tensor.SoftMax(tracked, 0)))[0], 1e-6)
}

func TestAPoolOverALargeWindowIsRight(t *testing.T) {
	x := newBuilder(G.Float32).bound(filled([]int{1, 1, 512, 512}, always(0.6)))
	require.InDelta(t, 0.6, valueOf(t, G.Must(G.GlobalAveragePool2D(x)))[0], 1e-7)
	require.InDelta(t, 0.6, valueOf(t, G.Must(G.AveragePool2D(x, tensor.Shape{512, 512}, []int{0, 0}, []int{1, 1})))[0], 1e-7)
}

func TestTheGradientOfARowThatIsPickedVeryOftenIsRight(t *testing.T) {
	const picks = 1 << 18
	ids := make([]int, picks) // padding, but for a few
	ids[5], ids[6], ids[7] = 2, 2, 3
	rows := []float64{0.6 * (picks - 3), 0, 1.2, 0.6}
	want := array{[]int{4, 1}, rows}
	want = tabulate([]int{2, 4, 3}, func(i []int) float64 { return want.at(i[1], 0) })

	b := newBuilder(G.Float32)
	table, grad := b.v(2, 4, 3), filled([]int{2, picks, 3}, always(0.6))
	cost := G.Must(G.Sum(G.Must(G.HadamardProd(G.Must(G.ByIndices(table, b.ints(ids...), 1)), b.fixed(grad)))))
	must(G.Grad(cost, table))
	for i, opt := range []graph.Option{{}, graph.Fast()} {
		run(t, must(graph.NewMachine(b.g, opt)))
		require.True(t, near(numbers(must(table.Grad())), want.data, 1e-7, 0), fmt.Sprint(i, numbers(must(table.Grad()))))
	}
	tracked := must(tensor.ByIndicesB(tidy.Track(table.Value().(*tensor.Dense)), grad, tensor.New(tensor.WithBacking(ids)), 1))
	require.True(t, near(numbers(tracked), want.data, 1e-7, 0), numbers(tracked))
}
