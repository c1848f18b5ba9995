package model_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

func TestBuildRunsOnceForEachListOfShapesAndTypes(t *testing.T) {
	f, builds := onHost(t), 0
	fn := f.weights().Func(func(_ *model.Graph, in G.Nodes) (G.Nodes, error) {
		builds++
		return in, nil
	})
	one := []float64{1}
	lists := [][]tensor.Tensor{
		{dense(f.dt, one)}, {dense(f.dt, one, 1)}, {dense(f.dt, one, 1, 1)}, {dense(f.dt, one, 2, 3)}, {dense(f.dt, one, 3, 2)}, {dense(f.dt, one, 6)},
		{dense(G.Float32, one, 6)}, {dense(G.Int, one, 6)}, {dense(G.Int64, one, 6)}, {dense(f.dt, one, 262)}, {dense(f.dt, one, 2), dense(f.dt, one, 3)},
	}
	for range 2 {
		for _, inputs := range lists {
			require.NoError(t, errOf(fn.Plan(inputs...)))
			for i, out := range must(fn.Call(ctx, inputs...)) {
				require.Equal(t, testkit.Bits(inputs[i]), testkit.Bits(out))
			}
		}
		require.Equal(t, len(lists), builds)
	}
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestTheCacheOfPlansIsBoundedAndKeepsTheMostRecent(t *testing.T) {
	for name, c := range map[string]struct{ shapes, nodes, constant int }{"many nodes": {60, 500, 1}, "large constants": {40, 1, 1 << 17}} {
		t.Run(name, func(t *testing.T) {
			f, builds := onHost(t), map[int]int{}
			fn := f.weights().Func(single(func(g *model.Graph, in G.Nodes) *G.Node {
				builds[in[0].Shape()[0]]++
				y := G.Must(G.Sum(G.NodeFromAny(g.ExprGraph, tensor.Ones(f.dt, c.constant), G.WithName("ones"))))
				for range c.nodes {
					y = G.Must(G.Abs(y))
				}
				return y
			}))
			before := liveHeap()
			for size := 2; size < c.shapes; size++ {
				require.NoError(t, errors.Join(errOf(fn.Plan(f.vector(1))), errOf(fn.Plan(dense(f.dt, []float64{1}, size)))))
			}
			require.Less(t, liveHeap()-before, int64(16<<20))
			require.Equal(t, float64(c.constant), f.call(fn, f.vector(1, 1))[0][0])
			require.Equal(t, [2]int{1, 2}, [2]int{builds[1], builds[2]})
		})
	}
}

func TestALargeConstantThatAllShapesShareDropsNoPlan(t *testing.T) {
	f, builds, table := onHost(t), 0, tensor.New(tensor.Of(G.Float64), tensor.WithShape(1<<20, 2))
	fn := f.weights().Func(single(func(g *model.Graph, in G.Nodes) *G.Node {
		builds++
		return G.Must(nn.Embedding(G.NodeFromAny(g.ExprGraph, table, G.WithName("table")), in[0]))
	}))
	for i := range 10 {
		f.call(fn, dense(G.Int, []float64{1}, 1+i%5))
	}
	require.Equal(t, 5, builds)
}

func TestABudgetRecomputesWithTheSameBitsOrIsAnError(t *testing.T) {
	everywhere(t, func(f *fixture) {
		x, build := dense(f.dt, draw(1, 999), 256, 16), deep(12, 16)
		plainWeights, plain := f.trainer(build, by(sgd(0.1), graph.Seed(1)))
		whole := must(plain.Plan(x))
		require.Zero(f, whole.RecomputedBytes)
		weights, trainer := f.trainer(build, by(sgd(0.1), graph.Seed(1), graph.Budget(whole.PeakBytes*2/3)))
		p := must(trainer.Plan(x))
		require.LessOrEqual(f, p.PeakBytes, whole.PeakBytes*2/3)
		require.Contains(f, p.String(), "again")
		f.train(plain, x)
		f.train(trainer, x)
		require.Equal(f, f.contents(plainWeights), f.contents(weights))

		_, trainer = f.trainer(build, by(sgd(0.1), graph.Budget(100)))
		require.ErrorIs(f, errOf(trainer.Run(ctx, x)), tidy.ErrOutOfMemory)
		require.ErrorIs(f, errOf(weights.Func(build, graph.Budget(100)).Call(ctx, x)), tidy.ErrOutOfMemory)
	})
}

// deep returns a stack of square layers, whose activations can be recomputed.
func deep(layers, width int) model.Build {
	return single(func(g *model.Graph, in G.Nodes) *G.Node {
		h := in[0]
		for i := range layers {
			data := draw(i, 97)
			for j := range data {
				data[j] /= math.Sqrt(float64(width))
			}
			h = G.Must(G.Tanh(G.Must(nn.Linear(h, g.Weight(fmt.Sprint("layer ", i), values(data...), width, width), nil))))
		}
		return dot(G.Must(G.Dropout(h, 0.25)), h)
	})
}
