package nn_test

import (
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// losses are the two ways to the loss of some logits, of three classes.
var losses = map[string]func(f *fixture, logits, labels *G.Node) *G.Node{
	"CrossEntropy": func(_ *fixture, logits, labels *G.Node) *G.Node { return G.Must(nn.CrossEntropy(logits, labels)) },
	"LinearCrossEntropy": func(f *fixture, logits, labels *G.Node) *G.Node {
		return G.Must(nn.LinearCrossEntropy(logits, f.floats(identity(3), 3, 3), labels))
	},
}

func TestWithNoLabelThatCountsALossAndItsGradientAreZero(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		x, w, labels := f.drawn(3, 4), f.drawn(5, 4), f.integers(-1, -100, math.MinInt32)
		first, second := G.Must(nn.CrossEntropy(x, labels)), G.Must(nn.LinearCrossEntropy(x, w, labels))
		f.run(graph.Outputs(first, second), gradients(G.Must(nn.Add(first, second)), x, w))
		require.Equal(f, zeros(2), append(elements(first), elements(second)...))
		require.Equal(f, zeros(32), append(gradient(x), gradient(w)...))
	})
}

func TestOneMachineCountsTheLabelsOfEachRun(t *testing.T) {
	everywhere(t, func(f *fixture) {
		for name, loss := range losses {
			f := f.afresh()
			labels := f.integers(0, 0)
			y := loss(f, f.floats([]float64{0, 0, 0, 0, math.Ln2, 0}, 2, 3), labels)
			vm := f.machine()
			for _, c := range [][3]float64{{0, 1, math.Log(6) / 2}, {-1, 2, math.Log(4)}, {-1, -1, 0}, {2, -7, math.Log(3)}} {
				f.let(labels, c[:2]...)
				require.NoError(f, vm.RunAll())
				f.near(c[2:], elements(y), name, c)
			}
		}
	})
}

func TestALogitOfMinusInfinityRulesOutItsClass(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		// The last two rows do not count, so what they hold does not matter.
		logits := f.floats([]float64{minusInf, 5, 5, minusInf, minusInf, minusInf, math.NaN(), math.Inf(1), 0}, 3, 3)
		labels := f.integers(1, -1, -1)
		y := G.Must(nn.CrossEntropy(logits, labels))
		vm := f.machine(gradients(y, logits))
		require.NoError(f, vm.RunAll())
		f.near([]float64{math.Ln2}, elements(y))
		f.near(append([]float64{0, -0.5, 0.5}, zeros(6)...), gradient(logits))

		f.let(labels, 0, -1, -1)
		require.NoError(f, vm.RunAll())
		require.Equal(f, []float64{math.Inf(1)}, elements(y))
	})
}

func TestLargeLogitsDoNotOverflowAndANaNShows(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		for name, loss := range losses {
			f := f.afresh()
			logits := f.floats([]float64{1e6, 1e6, -1e6, -3000, -2000, -3000}, 2, 3)
			y := loss(f, logits, f.integers(0, 2))
			vm := f.machine(gradients(y, logits))
			require.NoError(f, vm.RunAll())
			f.near([]float64{(math.Ln2 + 1000) / 2}, elements(y), name)
			f.near([]float64{-0.25, 0.25, 0, 0, 0.5, -0.5}, gradient(logits), name)

			f.let(logits, 0, math.NaN(), 0, 0, 0, 0)
			require.NoError(f, vm.RunAll())
			f.near([]float64{math.NaN()}, elements(y), name)
		}
	})
}

func TestALabelOrAnIdOutOfRangeFailsTheRunAndChangesNoGradient(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		for name, cost := range map[string]func(f *fixture, x, indices *G.Node) *G.Node{
			"CrossEntropy": losses["CrossEntropy"], "LinearCrossEntropy": losses["LinearCrossEntropy"],
			"Embedding": func(_ *fixture, x, ids *G.Node) *G.Node { return G.Must(G.Sum(G.Must(nn.Embedding(x, ids)))) },
		} {
			for _, dt := range integerTypes {
				f := f.afresh()
				x, indices := f.drawn(3, 3), f.bound(valueOf(dt, []float64{2, 0, 1}, 3))
				vm := f.machine(gradients(cost(f, x, indices), x))
				require.NoError(f, vm.RunAll())
				before, outside := gradient(x), []int64{3, 1<<24 + 1, math.MaxInt32}
				if dt == G.Int64 {
					outside = append(outside, 1<<32, 1<<62)
				}
				if name == "Embedding" {
					outside = append(outside, -1, math.MinInt32)
				}
				for _, index := range outside {
					f.let(indices, 0, 1, float64(index))
					err := vm.RunAll()
					require.ErrorContains(f, err, "nn."+name, "%v %d", dt, index)
					if f.device == host { // a GPU reports only that there is one
						require.ErrorContains(f, err, strconv.FormatInt(index, 10))
					}
					require.Equal(f, before, gradient(x))
				}
				f.let(indices, 2, 0, 1)
				require.NoError(f, vm.RunAll())
				for i := range before {
					before[i] *= 2
				}
				f.near(before, gradient(x), name, dt)
			}
		}
	})
}
