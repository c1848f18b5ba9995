package model_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/model"
)

// These tests use a model from the user's code that it calls. What would wait for itself must be an error.

func TestABuildMayReadAndSetWeightsButNotRunAModel(t *testing.T) {
	f := onHost(t)
	weights, trainer := f.trainer(linear("w"), by(sgd(1)))
	inner, x := weights.Func(linear("w")), f.vector(1)
	f.call(inner, x)
	finishes(t, func() {
		out := f.call(weights.Func(single(func(g *model.Graph, _ G.Nodes) *G.Node {
			assert.NoError(t, weights.Set("copy", must(weights.Get("w"))))
			assert.Equal(t, []string{"copy", "w"}, weights.Names())
			for _, err := range append(usesOfTrainer(f, trainer), errOf(inner.Call(ctx, x)), errOf(f.weights().Func(identity).Plan(x)), trainer.Close()) {
				assert.ErrorContains(t, err, "cannot")
			}
			return g.Weight("copy", nil)
		})))
		assert.Equal(t, [][]float64{{1}}, out)
	})
	f.train(trainer, x)
}

func TestAnInitialiserMayReadAWeightThatHasAValue(t *testing.T) {
	f := onHost(t)
	weights, trainer := f.trainer(linear("w"), by(sgd(1)))
	fn := weights.Func(single(func(g *model.Graph, _ G.Nodes) *G.Node {
		g.Weight("first", values(4, 5), 2)
		return g.Weight("copy", func(tensor.Dtype, ...int) any {
			for _, err := range append(usesOfTrainer(f, trainer), errOf(weights.Get("copy")), weights.Save(f.file()), errOf(weights.Func(identity).Call(ctx, f.vector(1)))) {
				assert.ErrorContains(t, err, "cannot")
			}
			return must(weights.Get("first")).Data()
		}, 2)
	}))
	finishes(t, func() { assert.Equal(t, [][]float64{{4, 5}}, f.call(fn)) })
}

func TestAnOperationOrASolverCannotUseItsOwnModel(t *testing.T) {
	f := onHost(t)
	weights, other, visits := f.weights(), f.weights(), 0
	var trainer *model.Trainer
	visit := func() error {
		visits++
		errs := append(usesOfWeights(f, weights), weights.Close(), trainer.Close(), errOf(weights.Trainer(identity, model.Training{})))
		for _, err := range append(errs, usesOfTrainer(f, trainer)...) {
			assert.ErrorContains(t, err, "cannot")
		}
		assert.Equal(t, []string{"w"}, weights.Names())
		assert.Zero(t, trainer.Steps())
		return other.Set("w", f.vector(1))
	}
	build := single(func(g *model.Graph, _ G.Nodes) *G.Node {
		return G.Must(G.Sum(through(g.Weight("w", values(1), 2), visit)))
	})
	trainer = must(weights.Trainer(build, by(solverFunc(func([]G.ValueGrad) error { return visit() }))))
	finishes(t, func() {
		f.call(weights.Func(build))
		f.train(trainer)
	})
	require.Equal(t, 3, visits)
}
