package model_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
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

func TestAMistakeInTheTrainingIsAnError(t *testing.T) {
	weights, solver := onHost(t).weights(), sgd(1)
	for want, training := range map[string]model.Training{
		"ClipNorm of -1":                  {ClipNorm: -1},
		"ClipNorm of NaN":                 {ClipNorm: math.NaN()},
		"Memory of -1":                    {Memory: -1},
		"either Memory or graph.Budget":   {Memory: 1 << 30, Options: []graph.Option{graph.Budget(1 << 20)}},
		"group 0 has no Solver":           by(nil),
		"group 1 has no Solver":           {Groups: []model.Group{{Solver: solver}, {Solver: (*G.AdamSolver)(nil)}}},
		"groups 0 and 2 have one Solver":  {Groups: []model.Group{{Solver: solver}, {Solver: sgd(1)}, {Solver: solver}}},
		"Memory needs one of Gorgonia's ": {Memory: 1 << 30, Groups: []model.Group{{Solver: solverFunc(solver.Step)}}},
	} {
		require.ErrorContains(t, errOf(weights.Trainer(linear("w"), training)), want)
	}
	require.ErrorContains(t, errOf(weights.Trainer(nil, by(solver))), "the Build is nil")
}

func TestOnlyTheOptionsThatSuitAModelAreTaken(t *testing.T) {
	f := onHost(t)
	weights, n := f.weights(), G.NewScalar(G.NewGraph(), f.dt, G.WithName("n"))
	for _, o := range []graph.Option{graph.Backprop(n), graph.BindDualValues(), graph.EvalMode(), graph.InPlace(), graph.On(host), graph.Outputs(n), graph.TraceExec()} {
		require.ErrorContains(t, errOf(weights.Trainer(linear("w"), by(sgd(1), o))), "takes only")
		require.ErrorContains(t, errOf(weights.Func(linear("w"), o).Call(ctx, f.vector(1))), "takes only")
	}
	all := []graph.Option{graph.Fast(), graph.Seed(1), graph.Budget(1 << 20), graph.WithNaNWatch(), graph.WithInfWatch(), {}}
	f.train(must(weights.Trainer(linear("w"), by(sgd(1), all...))), f.vector(3))
	require.Equal(t, [][]float64{{-4}}, f.call(weights.Func(linear("w"), all...), f.vector(2)))
}

func TestTheWatchesFailARunThatMakesANaNOrAnInfinity(t *testing.T) {
	everywhere(t, func(f *fixture) {
		logarithm := single(func(g *model.Graph, in G.Nodes) *G.Node {
			return dot(G.Must(G.Log(in[0])), g.Weight("w", values(1), 1))
		})
		weights, trainer := f.trainer(logarithm, by(sgd(1), graph.WithNaNWatch()))
		require.ErrorContains(f, errOf(trainer.Run(ctx, f.vector(-1))), "NaN")
		require.ErrorContains(f, errOf(weights.Func(logarithm, graph.WithInfWatch()).Call(ctx, f.vector(0))), "Inf")
		f.train(trainer, f.vector(math.E))
		require.InDelta(f, 0, f.get(weights, "w")[0], 1e-6)
	})
}

func TestTheCostMustBeOneFloat(t *testing.T) {
	f := onHost(t)
	_, trainer := f.trainer(single(func(_ *model.Graph, in G.Nodes) *G.Node { return in[0] }), by(sgd(1)))
	require.ErrorContains(t, errOf(trainer.Run(ctx, f.vector(1, 2))), "must be one float")
	require.ErrorContains(t, errOf(trainer.Run(ctx, dense(G.Int, []float64{1}))), "must be one float")

	weights, trainer := f.trainer(single(func(g *model.Graph, in G.Nodes) *G.Node { return G.Must(nn.Mul(in[0], g.Weight("w", values(1), 1, 1))) }), by(sgd(1)))
	f.train(trainer, dense(f.dt, []float64{3}, 1, 1))
	require.Equal(t, []float64{-2}, f.get(weights, "w"))
}

func TestACostMayBeAWeightOrDependOnNone(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights, trainer := f.trainer(single(func(g *model.Graph, in G.Nodes) *G.Node { return append(in, g.Weight("w", values(5)))[0] }), by(sgd(1)))
		require.Equal(f, [][]float64{{5}}, f.run(trainer))
		f.train(trainer, f.scalar(9))
		require.Equal(f, []float64{4.5}, f.get(weights, "w"))
	})
}

func TestATrainersWeightsAreFixedAtItsFirstStepOrLoad(t *testing.T) {
	f := onHost(t)
	training := model.Training{Groups: []model.Group{{Solver: sgd(1), Match: prefixed("trained")}}}
	build, x, path := linear("trained", "frozen", "trained late"), f.vector(1), f.file()
	_, stepped := f.trainer(build, training)
	_, loaded := f.trainer(build, training)
	f.train(stepped, x)
	require.NoError(t, errors.Join(stepped.Save(path), loaded.Load(path)))
	for _, trainer := range []*model.Trainer{stepped, loaded} {
		f.run(trainer, x, x)
		for _, err := range []error{errOf(trainer.Run(ctx, x, x, x)), errOf(trainer.Plan(x, x, x)), errOf(trainer.Footprint(x, x, x))} {
			require.ErrorContains(t, err, `"trained late" is new`)
			require.NotErrorIs(t, err, model.ErrDiscarded)
		}
		require.NoError(t, errors.Join(trainer.Step(), trainer.Save(path)))
	}
}

func TestANameIsAWeightOrAStateInAllOfATrainersGraphs(t *testing.T) {
	f := onHost(t)
	build := single(func(g *model.Graph, in G.Nodes) *G.Node {
		if in[0].IsScalar() {
			return dot(in[0], g.State("w", values(1)))
		}
		return dot(in[0], g.Weight("w", values(1)))
	})
	for _, inputs := range [][2]tensor.Tensor{{f.scalar(1), f.vector(1, 2)}, {f.vector(1, 2), f.scalar(1)}} {
		_, trainer := f.trainer(build, by(sgd(1)))
		f.run(trainer, inputs[0])
		require.ErrorContains(t, errOf(trainer.Run(ctx, inputs[1])), "both as a Weight and as a State")
	}
}

func TestStatesFollowTheRunsThatSucceedWhateverTheirShapes(t *testing.T) {
	everywhere(t, func(f *fixture) {
		normalised := func(g *model.Graph, in G.Nodes) *G.Node {
			return G.Must(nn.BatchNorm(in[0], g.Weight("scale", G.Ones(), 1), g.Weight("bias", G.Zeroes(), 1),
				g.State("mean", G.Zeroes(), 1), g.State("variance", G.Ones(), 1), nn.NormOptions{Momentum: 0.25, Eps: 0.5}))
		}
		var failure error
		weights, trainer := f.trainer(single(func(g *model.Graph, in G.Nodes) *G.Node {
			total := g.State("total", G.Zeroes())
			G.Set(total, G.Must(G.Add(total, G.Must(G.Sum(in[0])))))
			return through(dot(normalised(g, in), in[0]), func() error { return failure })
		}), by(sgd(0)))
		states := func() []float64 {
			return slices.Concat(f.get(weights, "mean"), f.get(weights, "variance"), f.get(weights, "total"))
		}

		f.run(trainer, dense(f.dt, []float64{2, 6}, 2, 1)) // the mean is 4, and the unbiased variance 8
		f.near([]float64{1, 2.75, 8}, states())
		failure = errors.New("refused")
		require.ErrorIs(f, errOf(trainer.Run(ctx, dense(f.dt, []float64{50, 90}, 2, 1))), failure)
		failure = nil
		trainer.Discard()
		f.near([]float64{1, 2.75, 8}, states())
		f.train(trainer, dense(f.dt, []float64{-1, 1, 3}, 3, 1)) // 1 and 4
		f.near([]float64{1, 3.0625, 11}, states())

		f.near([]float64{4 / math.Sqrt(3.5625)}, f.call(weights.Func(single(normalised)), dense(f.dt, []float64{5}, 1, 1))[0])
		f.near([]float64{1, 3.0625, 11}, states(), "a Func only reads them")
	})
}

func TestStatesThatAreSetFromEachOtherAreSwapped(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights, trainer := f.trainer(func(g *model.Graph, _ G.Nodes) (G.Nodes, error) {
			a, b := g.State("a", values(1, 2), 2), g.State("b", values(3, 4), 2)
			G.Set(a, b)
			G.Set(b, a)
			return G.Nodes{dot(a, g.Weight("w", values(0), 2)), a}, nil
		}, by(sgd(1)))
		require.Equal(f, []float64{1, 2}, f.run(trainer)[1])
		require.NoError(f, trainer.Step())
		require.Equal(f, []float64{3, 4, 1, 2, -1, -2}, slices.Concat(f.get(weights, "a"), f.get(weights, "b"), f.get(weights, "w")))
	})
}

func TestARunThatFailsAtAnyStepKeepsAllTheGradientsOrNone(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights, trainer := f.trainer(linear("a", "b"), by(sgd(1)))
		outcomes := map[bool]int{}
		for checks := 0; ; checks++ {
			require.NoError(f, errors.Join(weights.Set("a", f.vector(0, 0)), weights.Set("b", f.vector(0, 0))))
			f.run(trainer, f.vector(2, 4), f.vector(6, 8))
			outputs, err := trainer.Run(&countdown{ctx, checks}, f.vector(100, 100), f.vector(100, 100))
			if err == nil {
				break
			}
			require.Nil(f, outputs)
			f.train(trainer, f.vector(10, 10), f.vector(10, 10))
			isDiscarded := errors.Is(err, model.ErrDiscarded)
			outcomes[isDiscarded]++
			require.Equal(f, map[bool][]float64{true: {-10, -10, -10, -10}, false: {-6, -7, -8, -9}}[isDiscarded], append(f.get(weights, "a"), f.get(weights, "b")...))
		}
		require.Len(f, outcomes, 2)
	})
}

func TestNoTwoRunsShareAMaskAndASeedRepeatsThem(t *testing.T) {
	everywhere(t, func(f *fixture) {
		dropped := func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
			kept := G.Must(G.Dropout(in[0], 0.25))
			return G.Nodes{dot(kept, g.Weight("w", values(1))), kept}, nil
		}
		masks := func(opts ...graph.Option) (all []string) {
			_, trainer := f.trainer(dropped, by(sgd(0), opts...))
			for i, size := range []int{200, 201, 200, 202, 201, 200} {
				all = append(all, fmt.Sprint(f.run(trainer, dense(f.dt, []float64{3}, size))[1][:200]))
				if i%2 == 0 {
					require.NoError(f, trainer.Step())
				} else {
					trainer.Discard()
				}
			}
			return all
		}
		require.Equal(f, masks(graph.Seed(1)), masks(graph.Seed(1)))
		all := slices.Concat(masks(graph.Seed(1)), masks(graph.Seed(2)), masks(), masks())
		require.Len(f, slices.Compact(slices.Sorted(slices.Values(all))), len(all))
		require.Equal(f, []float64{3, 3, 3}, f.call(f.weights().Func(dropped), f.vector(3, 3, 3))[1], "a Func is in eval mode")
	})
}

func TestTwoTrainersShareTheWeightsAndNothingElse(t *testing.T) {
	everywhere(t, func(f *fixture) {
		solver := G.NewMomentum(G.WithLearnRate(1), G.WithMomentum(0.5))
		weights, first := f.trainer(linear("w"), by(solver))
		second := must(weights.Trainer(linear("w"), by(solver)))
		f.run(first, f.vector(2))
		f.train(second, f.vector(16))
		require.NoError(f, errors.Join(first.Step(), second.Close()))
		f.train(first, f.vector(0))
		require.Equal(f, []float64{1 - 16 - 2 - 1}, f.get(weights, "w"))
	})
}

func TestAGradientAndItsStateExistOnceAndCloseFreesThem(t *testing.T) {
	everywhere(t, func(f *fixture) {
		const length = 1024
		before, size := testkit.Settle().Bytes, length*int64(f.dt.Size())
		weights, trainer := f.trainer(linear("w", "frozen"), model.Training{Groups: []model.Group{{Solver: G.NewAdamSolver(), Match: prefixed("w")}}})
		fn := weights.Func(linear("w"))
		for rows := 1; rows < 5; rows++ {
			require.NoError(f, tidy.Do(func(*tidy.Scope) error {
				x := dense(f.dt, []float64{1}, rows, length)
				f.train(trainer, x, x)
				return errOf(fn.Call(ctx, x))
			}))
			require.Equal(f, 5*size, tidy.Memory().Bytes-before)
		}
		require.NoError(f, errors.Join(trainer.Close(), trainer.Close()))
		require.Equal(f, 2*size, tidy.Memory().Bytes-before)
		for _, err := range usesOfTrainer(f, trainer) {
			require.ErrorContains(f, err, "the trainer is closed")
		}
		require.Equal(f, 4, trainer.Steps())
		require.NoError(f, weights.Close())
		require.Equal(f, before, tidy.Memory().Bytes)
	})
}

// usesOfTrainer calls each method of a trainer of the linear model that can fail, and Discard.
func usesOfTrainer(f *fixture, t *model.Trainer) []error {
	x, path := f.vector(1), f.file()
	w := model.New(f.dt)
	require.NoError(f, errors.Join(w.Set("w", x), w.Save(path), w.Close()))
	t.Discard()
	return []error{errOf(t.Run(ctx, x)), t.Step(), errOf(t.Plan(x)), errOf(t.Footprint(x)), t.Save(f.file()), t.Load(path)}
}
