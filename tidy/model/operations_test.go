package model_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// These tests are of operations of a user's own.

func TestAnOperationThatWritesToItsOperandReachesNoWeightOrInput(t *testing.T) {
	everywhere(t, func(f *fixture) {
		doubled := func(x *G.Node) *G.Node {
			return G.Must(G.ApplyOp(&ownOp{
				do:       func(x G.Value) (G.Value, error) { return tensor.Add(x, x, tensor.UseUnsafe()) },
				gradient: func(g *G.Node) *G.Node { return G.Must(G.Add(g, g)) },
			}, x))
		}
		weights, trainer := f.trainer(single(func(g *model.Graph, in G.Nodes) *G.Node {
			return dot(doubled(in[0]), doubled(g.Weight("w", values(1, 2), 2)))
		}), by(sgd(1)))
		x := f.vector(3, 5)
		require.Len(f, must(trainer.Plan(x)).ThroughDo, 2)
		require.Equal(f, [][]float64{{52}}, f.run(trainer, x))
		f.train(trainer, x)
		require.Equal(f, []float64{1 - 12, 2 - 20, 3, 5}, append(f.get(weights, "w"), numbers(x)...))
	})
}

func TestAnOperationsResultMayChangeShapeFromRunToRun(t *testing.T) {
	everywhere(t, func(f *fixture) {
		calls := 0
		build := func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
			kept := positives(in[0], func() { calls++ })
			return G.Nodes{dot(G.Must(G.Sum(kept)), g.Weight("w", values(1))), kept}, nil
		}
		weights, trainer := f.trainer(build, by(sgd(1)))
		fn := weights.Func(build)
		for _, c := range [][2][]float64{{{1, -2, 3, -4}, {1, 3}}, {{1, 2, 3, 4}, {1, 2, 3, 4}}, {{5, -2, 3, 2}, {5, 3, 2}}, {{-1, -2, 4, 4}, {4, 4}}} {
			require.Equal(f, c[1], f.run(trainer, f.vector(c[0]...))[1])
			require.Equal(f, c[1], f.call(fn, f.vector(c[0]...))[1])
		}
		require.Equal(f, 8, calls)
		require.NoError(f, trainer.Step())
		require.Equal(f, []float64{1 - (4+10+10+8)/4}, f.get(weights, "w"))
	})
}

func TestAShapeThatChangesAfterAGradientWasAddedAddsItOnce(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights, trainer := f.trainer(single(func(g *model.Graph, in G.Nodes) *G.Node {
			// The gradient of "early" is the sum of the positive inputs, and is computed after that of "late".
			early := G.Must(G.ApplyOp(&ownOp{
				do: func(x G.Value) (G.Value, error) { return x, nil },
				gradient: func(g *G.Node) *G.Node {
					return G.Must(nn.Mul(G.Must(G.Sum(positives(g, func() {}))), G.Must(G.Sign(G.Must(G.Abs(g))))))
				},
			}, g.Weight("early", values(0), 3)))
			return dot(G.Must(G.Add(early, g.Weight("late", values(0), 3))), in[0])
		}), by(sgd(1)))
		f.run(trainer, f.vector(1, 2, 3))
		f.train(trainer, f.vector(1, -4, 3))
		require.Equal(f, []float64{-5, -5, -5, -1, 1, -3}, append(f.get(weights, "early"), f.get(weights, "late")...))
	})
}

func TestAPanicInAnOperationIsTheCallsError(t *testing.T) {
	everywhere(t, func(f *fixture) {
		for _, op := range []*ownOp{
			{do: func(G.Value) (G.Value, error) { panic("stuck") }},
			{do: func(x G.Value) (G.Value, error) { return x, nil }, gradient: func(*G.Node) *G.Node { panic("stuck") }},
		} {
			_, trainer := f.trainer(single(func(g *model.Graph, _ G.Nodes) *G.Node {
				return G.Must(G.Sum(G.Must(G.ApplyOp(op, g.Weight("w", values(1), 2)))))
			}), by(sgd(1)))
			for range 2 {
				require.ErrorContains(f, errOf(trainer.Run(ctx)), "stuck")
			}
		}
	})
}
