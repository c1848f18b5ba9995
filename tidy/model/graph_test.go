package model_test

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
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

func TestAskingTwiceTiesAWeightEvenWithOtherAxesOfLengthOne(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights, trainer := f.trainer(single(func(g *model.Graph, in G.Nodes) *G.Node {
			w := g.Weight("w", values(1, 2), 2)
			require.Same(f, w, g.Weight("w", nil, 2))
			column, s := g.Weight("w", nil, 2, 1), g.Weight("s", values(3), 1, 1)
			require.Equal(f, tensor.Shape{2, 1}, column.Shape())
			terms := G.Nodes{dot(w, w), dot(column, in[0]), dot(w, g.Weight("w", nil, 1, 2)), dot(s, s), g.Weight("s", nil), g.Weight("t", values(0)), dot(in[0], g.Weight("t", nil, 1, 1))}
			return G.Must(G.ReduceAdd(terms))
		}), by(sgd(1)))
		require.Equal(f, [][]float64{{5 + 210 + 5 + 9 + 3}}, f.run(trainer, dense(f.dt, []float64{10, 100}, 2, 1)))
		require.NoError(f, trainer.Step())
		require.Equal(f, []float64{1 - 4 - 10, 2 - 8 - 100, 3 - 7, -111}, slices.Concat(f.get(weights, "w"), f.get(weights, "s"), f.get(weights, "t")))

		out := must(weights.Func(func(g *model.Graph, _ G.Nodes) (G.Nodes, error) {
			return G.Nodes{g.Weight("w", nil, 1, 2, 1), g.Weight("s", nil)}, nil
		}).Call(ctx))
		require.Equal(f, testkit.Bits(dense(f.dt, []float64{-13, -106}, 1, 2, 1)), testkit.Bits(out[0]))
		require.Equal(f, testkit.Bits(f.scalar(-4)), testkit.Bits(out[1]))
	})
}

func TestWeightsOfOneShapeAreNeverMerged(t *testing.T) {
	f := onHost(t)
	fn := f.weights().Func(func(g *model.Graph, _ G.Nodes) (outputs G.Nodes, _ error) {
		// Some pairs of these names have one 32-bit FNV hash.
		for i, name := range []string{"costarring", "liquid", "declinate", "macallums", "a", "b"} {
			outputs = append(outputs, G.Must(G.Neg(g.Weight(name, values(float64(i+1)), 1))))
		}
		return outputs, nil
	})
	require.Equal(t, [][]float64{{-1}, {-2}, {-3}, {-4}, {-5}, {-6}}, f.call(fn))
}

func TestAMistakeInBuildIsTheCallsErrorAndAddsNoWeight(t *testing.T) {
	f := onHost(t)
	other := G.NodeFromAny(G.NewGraph(), 1.0, G.WithName("other"))
	type mistake = func(g *model.Graph, x *G.Node) *G.Node
	for want, build := range map[string]mistake{
		"panic: stuck":       func(*model.Graph, *G.Node) *G.Node { panic("stuck") },
		"index out of range": func(_ *model.Graph, x *G.Node) *G.Node { return G.Nodes{x}[x.Dims()] },
		"nn: Linear": func(g *model.Graph, x *G.Node) *G.Node {
			return G.Must(nn.Linear(x, g.Weight("w", G.Ones(), 5, 7), nil))
		},
		"it has no initialiser":          func(g *model.Graph, _ *G.Node) *G.Node { return g.Weight("w", nil, 2) },
		`"stored" is a float64 of shape`: func(g *model.Graph, _ *G.Node) *G.Node { return g.Weight("stored", G.Ones(), 3, 2) },
		`"ints" is a int`:                func(g *model.Graph, _ *G.Node) *G.Node { return g.State("ints", nil, 2) },
		"not a float64 of shape (3)":     func(g *model.Graph, _ *G.Node) *G.Node { return g.Weight("first", nil, 3) },
		"both as a Weight and as a St":   func(g *model.Graph, _ *G.Node) *G.Node { return g.State("first", nil, 2, 2) },
		"cannot have the shape (0)":      func(g *model.Graph, _ *G.Node) *G.Node { return g.Weight("w", G.Ones(), 0) },
		"cannot have the shape (-1, 2)":  func(g *model.Graph, _ *G.Node) *G.Node { return g.Weight("w", G.Ones(), -1, 2) },
		"cannot have the shape":          func(g *model.Graph, _ *G.Node) *G.Node { return g.Weight("w", G.Ones(), math.MaxInt, 4) },
		"output 1 is nil":                func(*model.Graph, *G.Node) *G.Node { return nil },
		"a node of another graph":        func(*model.Graph, *G.Node) *G.Node { return other },
		`variable named "input 0"`:       func(g *model.Graph, _ *G.Node) *G.Node { return g.Weight("input 0", G.Ones(), 2, 2) },
		`no tensor named "recovered"`: func(g *model.Graph, x *G.Node) *G.Node {
			require.Panics(t, func() { g.Weight("recovered", nil) })
			return x
		},
		"use nn.BatchNorm": func(g *model.Graph, x *G.Node) *G.Node {
			y, _, _, _, err := G.BatchNorm(x, g.Weight("scale", G.Ones(), 1, 2), g.Weight("bias", G.Ones(), 1, 2), 0.9, 1e-5)
			return must(y, err)
		},
		"return the node among the outputs": func(_ *model.Graph, x *G.Node) *G.Node {
			G.Read(x, new(G.Value))
			return x
		},
		"Set may set only a State": func(g *model.Graph, x *G.Node) *G.Node {
			G.Set(g.Weight("first", nil, 2, 2), x)
			return x
		},
		"may set only a State": func(g *model.Graph, x *G.Node) *G.Node {
			G.Set(x, g.Weight("first", nil, 2, 2))
			return x
		},
		"set only a State": func(g *model.Graph, x *G.Node) *G.Node {
			G.Set(G.NodeFromAny(g.ExprGraph, dense(f.dt, []float64{1}, 2, 2), G.WithName("own")), x)
			return x
		},
	} {
		weights, trainer := f.trainer(asSecondOutput(build), by(sgd(1)))
		require.NoError(t, errors.Join(weights.Set("stored", dense(f.dt, []float64{1}, 2, 3)), weights.Set("ints", dense(G.Int, []float64{1}, 2))))
		x, fn := dense(f.dt, []float64{1}, 2, 2), weights.Func(asSecondOutput(build))
		for _, err := range []error{errOf(fn.Call(ctx, x)), errOf(fn.Plan(x)), errOf(trainer.Run(ctx, x)), errOf(trainer.Run(ctx, x)), errOf(trainer.Footprint(x))} {
			require.ErrorContains(t, err, want)
		}
		require.Equal(t, []string{"ints", "stored"}, weights.Names(), want)
	}
}

// asSecondOutput returns a Build that asks for a weight named "first", and has fn's node as its second output.
func asSecondOutput(fn func(g *model.Graph, x *G.Node) *G.Node) model.Build {
	return func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		return G.Nodes{dot(in[0], g.Weight("first", G.Ones(), 2, 2)), fn(g, in[0])}, nil
	}
}

func TestBuildsOwnErrorIsWrappedAndItMustGiveAnOutput(t *testing.T) {
	weights, refusal := onHost(t).weights(), errors.New("refused")
	require.ErrorIs(t, errOf(weights.Func(func(*model.Graph, G.Nodes) (G.Nodes, error) { return nil, refusal }).Call(ctx)), refusal)
	require.ErrorIs(t, errOf(weights.Func(func(*model.Graph, G.Nodes) (G.Nodes, error) { panic(refusal) }).Call(ctx)), refusal)
	require.ErrorContains(t, errOf(weights.Func(func(*model.Graph, G.Nodes) (G.Nodes, error) { return nil, nil }).Call(ctx)), "no output")
	require.ErrorContains(t, errOf(weights.Func(nil).Call(ctx)), "the Build is nil")
}

func TestOnlyATrainerSetsAStateAndOnlyAStateIsAStatistic(t *testing.T) {
	f := onHost(t)
	require.ErrorContains(t, errOf(f.weights().Func(classifier).Call(ctx, f.batch(1, 2)...)), "only in a Trainer")
	for _, statistic := range []func(g *model.Graph, name string) *G.Node{
		func(g *model.Graph, name string) *G.Node { return g.Weight(name, G.Ones(), 2) },
		func(g *model.Graph, name string) *G.Node {
			return G.NodeFromAny(g.ExprGraph, f.vector(1, 1), G.WithName(name))
		},
	} {
		_, trainer := f.trainer(single(func(g *model.Graph, in G.Nodes) *G.Node {
			return dot(in[0], G.Must(nn.BatchNorm(in[0], g.Weight("scale", G.Ones(), 2), g.Weight("bias", G.Ones(), 2), statistic(g, "mean"), statistic(g, "variance"), nn.NormOptions{})))
		}), by(sgd(1)))
		require.ErrorContains(t, errOf(trainer.Run(ctx, dense(f.dt, draw(1, 6), 3, 2))), "Graph.State")
	}
}

func TestAnyOtherVariableIsAConstantThatOutlivesTheCallersScope(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights, trainer := f.trainer(single(func(g *model.Graph, _ G.Nodes) *G.Node {
			tracked := func(x float64) *tensor.Dense { return tidy.Track(dense(f.dt, []float64{x}, 2)) }
			sum := G.Must(G.ReduceAdd(G.Nodes{
				G.NodeFromAny(g.ExprGraph, tracked(1), G.WithName("tracked")), G.NewConstant(tracked(2)),
				G.NewVector(g.ExprGraph, f.dt, G.WithShape(2), G.WithName("made"), G.WithInit(G.Ones())),
			}))
			return dot(sum, g.Weight("w", G.Zeroes(), 2))
		}), by(sgd(1)))
		for range 3 {
			require.NoError(f, tidy.Do(func(*tidy.Scope) error { return errors.Join(errOf(trainer.Run(ctx)), trainer.Step()) }))
			testkit.Soil(f.T)
		}
		require.Equal(f, []string{"w"}, weights.Names())
		require.Equal(f, []float64{-12, -12}, f.get(weights, "w"))

		unbound := single(func(g *model.Graph, _ G.Nodes) *G.Node {
			return G.Must(G.Neg(G.NewScalar(g.ExprGraph, f.dt, G.WithName("unbound"))))
		})
		require.ErrorContains(f, errOf(weights.Func(unbound).Call(ctx)), "unbound")
	})
}

func TestAGraphIsOfNoUseAfterItsBuild(t *testing.T) {
	f := onHost(t)
	var kept *model.Graph
	f.call(f.weights().Func(single(func(g *model.Graph, in G.Nodes) *G.Node {
		kept = g
		return in[0]
	})), f.vector(1))
	require.PanicsWithValue(t, "model: a Graph is used after its Build has returned", func() { kept.Weight("w", G.Ones()) })
}
