package graph_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// These tests are the oracle and the random graphs at the sizes that models have. Multiples of 64 fill whole
// tiles and blocks, multiples of 256 collide in Gorgonia's hashes, and sums of thousands of terms drift.

func modelSizedCases() (cs cases) {
	for _, shape := range [][]int{{2, 256}, {512, 2}, {2, 64, 3}, {2, 2, 256, 2}} {
		for axis := range shape {
			cs.broadcasts(shape, axis)
			if shape[axis] >= 64 {
				cs.concatenations(shape, axis)
			}
			if len(shape) < 4 {
				cs.slices(shape, axis)
			}
		}
		cs.reductions(shape)
	}
	cs.lines([]int{2, 256}, 1)
	cs.lines([]int{64, 4}, 0)
	cs.reductions([]int{4096, 2})

	mul := func(x ...node) (node, error) { return G.Mul(x[0], x[1]) }
	cs.add("Mul", [][]int{{2, 256}, {256, 64}}, mul, contraction([]int{1}, []int{0}))
	cs.add("Mul", [][]int{{64, 2}, {2, 256}}, mul, contraction([]int{1}, []int{0}))
	cs.add("Mul", [][]int{{64, 256}, {256}}, mul, contraction([]int{1}, []int{0}))
	for flags := range indices([]int{2, 2}) {
		cs.batched([]int{2}, 2, 64, 64, flags[0] == 1, flags[1] == 1)
	}
	cs.windows([]int{1, 2, 16, 64})
	cs.norms([]int{64, 64}, []int{2, 2, 32, 64})
	return cs
}

func (cs *cases) concatenations(shape []int, axis int) {
	for _, parts := range []int{2, 5} {
		cs.add("Concat of equal parts", slices.Repeat([][]int{shape}, parts), func(x ...node) (node, error) {
			through := make(G.Nodes, parts) // so that each gradient has a node of its own
			for i := range through {
				through[i] = G.Must(G.Sin(x[i]))
			}
			return G.Concat(axis, through...)
		}, func(x ...array) array {
			return tabulate(replaced(shape, axis, parts*shape[axis]), func(i []int) float64 {
				return math.Sin(x[i[axis]/shape[axis]].at(replaced(i, axis, i[axis]%shape[axis])...))
			})
		}, axis)
	}
}

// slopeAlong returns the cost's slope in a direction, which has a part for each input, by central differences of the plain loops.
func (tr trial) slopeAlong(direction []array) (slope float64) {
	for _, h := range []float64{1e-7, -1e-7} {
		moved := slices.Clone(tr.inputs)
		for i, x := range moved {
			moved[i].data = slices.Clone(x.data)
			for j, d := range direction[i].data {
				moved[i].data[j] += h * d
			}
		}
		for i, y := range tr.want(moved...).data {
			slope += y * tr.weights.data[i] / (2 * h)
		}
	}
	return slope
}

// A gradient is too long to take one element at a time, so its product with a random direction stands for it.
func oracleHoldsAtTheSizesOfModels(t *testing.T, d *cuda.Device, every int) {
	r, checked := rand.New(rand.NewPCG(8, 9)), 0
	all := modelSizedCases()
	for n, c := range all {
		if n%every > 0 {
			continue
		}
		tr := newTrial(c)
		var direction []array
		for _, x := range tr.inputs {
			direction = append(direction, x.apply(func(float64) float64 { return r.NormFloat64() }))
		}
		want, slope := c.want(tr.inputs...).data, tr.slopeAlong(direction)
		for _, way := range []struct {
			dt               tensor.Dtype
			fast, byBackprop bool
		}{{dt: G.Float64}, {dt: G.Float32}, {dt: G.Float32, fast: true, byBackprop: true}} {
			nodes := tr.graph(way.dt, false)
			out, g := nodes[0], nodes[0].Graph()
			var inputs G.Nodes
			for i := range tr.inputs {
				inputs = append(inputs, g.ByName(fmt.Sprint("x", i))[0])
			}
			cost := sumOf(G.HadamardProd(out, G.NodeFromAny(g, array{out.Shape(), tr.weights.data}.value(way.dt), G.WithName("weights"))))
			opts := []graph.Option{graph.On(d), graph.Outputs(out), map[bool]graph.Option{true: graph.EvalMode()}[c.eval]}
			if way.fast && d == host {
				opts = append(opts, graph.Fast())
			}
			if way.byBackprop || !builds(func() { must(G.Grad(cost, inputs...)) }) {
				opts = append(opts, graph.Backprop(cost, inputs...))
			}
			vm := must(graph.NewMachine(g, opts...))
			assert.Empty(t, vm.Plan().Warnings, c.name)
			require.NoError(t, vm.RunAll(), c.name)
			assert.True(t, near(numbers(out.Value()), want, 1e-4, 0.1), "%s, %+v", c.name, way)
			var got, squares float64
			for i, x := range inputs {
				for j, element := range gradOf(x) {
					got, squares = got+element*direction[i].data[j], squares+element*element
				}
			}
			assert.InDelta(t, slope, got, 2e-4*math.Sqrt(squares), "the gradient of %s, %+v", c.name, way)
		}
		checked++
	}
	require.Greater(t, checked*every, 250)
}

func TestEveryOperationAndGradientAgreesWithPlainLoopsAtTheSizesOfModels(t *testing.T) {
	oracleHoldsAtTheSizesOfModels(t, host, 5/testkit.Trials(5))
}

func TestOnAGPUEveryOperationAndGradientAgreesWithPlainLoopsAtTheSizesOfModels(t *testing.T) {
	gputest.Need(t)
	oracleHoldsAtTheSizesOfModels(t, gputest.Open(t), 7)
}

func TestRandomGraphsAtTheSizesOfModelsAgreeWithTheReferenceAndWithBackprop(t *testing.T) {
	for _, c := range [][2]int{{64, 10}, {128, 5}, {256, 5}} {
		graphs := rapid.Custom(func(t *rapid.T) layout {
			lay, _ := randomGraphOfSize(t, c[0])
			return func(b *builder) (node, error) { // with a Concat for certain
				out := must(lay(b))
				return G.Concat(1, out, G.Must(G.Sin(out)), G.Must(G.Tanh(b.vars[0])))
			}
		})
		for seed := range testkit.Trials(c[1]) {
			var results [2][][]float64
			for way := range results {
				b := newBuilder(G.Float64)
				out := must(graphs.Example(seed)(b))
				opt := graph.Backprop(cost(out), b.vars...)
				if way == 0 {
					must(G.Grad(cost(out), b.vars...))
					opt = graph.BindDualValues(b.vars...)
				}
				run(t, must(graph.NewMachine(b.g, opt, graph.Outputs(out))))
				if way == 0 {
					require.True(t, slices.Equal(reference(out, map[node]G.Value{}).Data().([]float64), out.Value().Data().([]float64)), "size %d, seed %d", c[0], seed)
				}
				for _, n := range b.vars {
					results[way] = append(results[way], must(n.Grad()).Data().([]float64))
				}
			}
			for i := range results[0] {
				require.True(t, near(results[0][i], results[1][i], 1e-9, 0.1), "size %d, seed %d, variable %d", c[0], seed, i)
			}
		}
	}
}
