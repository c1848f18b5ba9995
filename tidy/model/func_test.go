package model_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
	"github.com/tensortidy/tensortidy/tidy/tidytest"
)

var identity model.Build = func(_ *model.Graph, in G.Nodes) (G.Nodes, error) { return in, nil }

func TestEveryOutputIsATensorOfItsOwnOnTheHost(t *testing.T) {
	everywhere(t, func(f *fixture) {
		constant := f.vector(8, 9)
		build := func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
			w := g.Weight("w", values(1, 2), 2)
			cost, negated := dot(in[0], w), G.Must(G.Neg(in[0]))
			return G.Nodes{
				cost, cost, negated, negated, in[0], w, G.NewConstant(constant), G.NewConstant(2.5), G.Must(G.Transpose(in[0])),
				G.Must(G.Reshape(negated, tensor.Shape{1, 4})), G.Must(G.Slice(in[0], G.S(1))), G.Must(G.Gt(in[0], negated, false)), in[1],
			}, nil
		}
		negated := dense(f.dt, []float64{-3, -4, 5, -6}, 2, 2)
		want := []*tensor.Dense{
			f.scalar(18), f.scalar(18), negated, negated, dense(f.dt, []float64{3, 4, -5, 6}, 2, 2), f.vector(1, 2), f.vector(8, 9), dense(G.Float64, []float64{2.5}),
			dense(f.dt, []float64{3, -5, 4, 6}, 2, 2), dense(f.dt, []float64{-3, -4, 5, -6}, 1, 4), f.vector(-5, 6),
			tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]bool{true, true, false, true})), dense(G.Int, []float64{7}),
		}
		weights, trainer := f.trainer(build, by(sgd(1)))
		x, n := dense(f.dt, []float64{3, 4, -5, 6}, 2, 2), dense(G.Int, []float64{7})
		for _, call := range []func(context.Context, ...tensor.Tensor) ([]tensor.Tensor, error){weights.Func(build).Call, trainer.Run} {
			for range 2 {
				var outputs []tensor.Tensor
				require.NoError(f, tidy.Do(func(*tidy.Scope) (err error) {
					outputs, err = call(ctx, x, n)
					for i, out := range outputs {
						require.Equal(f, testkit.Bits(want[i]), testkit.Bits(out.(*tensor.Dense)), "output %d", i)
						out.Zero() // which must reach no other tensor
					}
					return err
				}))
				require.Len(f, outputs, len(want))
				for i, out := range outputs {
					require.True(f, tidy.Disposed(out), "output %d", i)
				}
			}
		}
	})
}

func TestInputsMayHaveAnyLayout(t *testing.T) {
	everywhere(t, func(f *fixture) {
		matrix := func() *tensor.Dense { return dense(f.dt, []float64{1, 2, 3, 4, 5, 6}, 2, 3) }
		transposed := matrix()
		require.NoError(f, transposed.T())
		fn := f.weights().Func(identity)
		for i, c := range []struct {
			input tensor.Tensor
			want  []float64
		}{
			{transposed, []float64{1, 4, 2, 5, 3, 6}},
			{must(matrix().Slice(G.S(1))), []float64{4, 5, 6}},
			{must(matrix().Slice(nil, G.S(1))), []float64{2, 5}},
			{must(matrix().Slice(nil, G.S(1, 3))), []float64{2, 3, 5, 6}},
			{must(matrix().Slice(G.S(1), G.S(1))), []float64{5}},
			{tensor.New(tensor.WithShape(2, 3), tensor.AsFortran(backing(f.dt, []float64{1, 2, 3, 4, 5, 6}, 6))), []float64{1, 2, 3, 4, 5, 6}},
			{must(f.device.Upload(matrix())), []float64{1, 2, 3, 4, 5, 6}},
		} {
			require.Equal(f, [][]float64{c.want, c.want}, f.call(fn, c.input, c.input), i)
		}
		for name, x := range tensorsOfEveryKind() {
			if name != "empty" {
				require.Equal(f, testkit.Bits(x), testkit.Bits(must(fn.Call(ctx, x))[0]), name)
			}
		}
	})
}

func TestAnInputIsNeitherWrittenNorHeld(t *testing.T) {
	everywhere(t, func(f *fixture) {
		_, trainer := f.trainer(single(func(g *model.Graph, in G.Nodes) *G.Node {
			return dot(G.Must(G.Exp(G.Must(G.Neg(in[0])))), g.Weight("w", values(1), 2))
		}), by(sgd(1)))
		f.run(trainer, f.vector(1, 2))
		before := testkit.Settle().Bytes
		x := tidy.Track(f.vector(1, 2))
		f.run(trainer, x)
		require.Equal(f, []float64{1, 2}, numbers(x))
		require.Equal(f, before, testkit.Settle().Bytes)
		require.NoError(f, trainer.Step())
	})
}

func TestAnUnusableInputIsAnErrorThatKeepsTheGradients(t *testing.T) {
	f := onHost(t)
	weights, trainer := f.trainer(linear("w"), by(sgd(1)))
	fn, inputs := weights.Func(linear("w")), unusable()
	inputs["it is empty"] = tensorsOfEveryKind()["empty"]
	f.run(trainer, f.vector(2, 3))
	for want, x := range inputs {
		for _, err := range []error{errOf(fn.Call(ctx, x)), errOf(fn.Plan(x)), errOf(trainer.Run(ctx, x)), errOf(trainer.Footprint(x))} {
			require.ErrorContains(t, err, "input 0: ")
			require.ErrorContains(t, err, want)
		}
	}
	require.ErrorIs(t, errOf(fn.Call(ctx, inputs["dispose"])), tidy.ErrDisposed)
	require.Error(t, errOf(trainer.Run(ctx, dense(G.Float32, []float64{1}, 2))))
	var none context.Context
	require.ErrorContains(t, errOf(fn.Call(none, f.vector(1, 2))), "the context is nil")
	require.ErrorContains(t, errOf(trainer.Run(none, f.vector(1, 2))), "the context is nil")
	require.NoError(t, trainer.Step())
	require.Equal(t, []float64{-1, -2}, f.get(weights, "w"))
}

func TestACallStopsWithItsContextsCause(t *testing.T) {
	everywhere(t, func(f *fixture) {
		stopped, stop := context.WithCancelCause(ctx)
		cause := errors.New("hung up")
		stop(cause)
		err := errOf(f.weights().Func(linear("w")).Call(stopped, f.vector(1)))
		require.ErrorIs(f, err, context.Canceled)
		require.ErrorIs(f, err, cause)
	})
}

func TestEachCallDrawsNewNumbers(t *testing.T) {
	everywhere(t, func(f *fixture) {
		noise := single(func(g *model.Graph, _ G.Nodes) *G.Node { return G.UniformRandomNode(g.ExprGraph, f.dt, 0, 1, 8) })
		a, b := f.weights().Func(noise, graph.Seed(1)), f.weights().Func(noise, graph.Seed(1))
		first := f.call(a)
		require.NotEqual(f, first, f.call(a))
		require.Equal(f, first, f.call(b))
	})
}

func TestAModelWorksInCheckedScopesAndBelongsToNone(t *testing.T) {
	everywhere(t, func(f *fixture) {
		plainWeights, plain := f.trainer(classifier, twoGroups("Adam", graph.Seed(1)))
		tidytest.Check(f)
		path := f.file()
		var weights *model.Weights
		var trainer *model.Trainer
		require.NoError(f, tidy.Do(func(*tidy.Scope) error {
			weights, trainer = f.trainer(classifier, twoGroups("Adam", graph.Seed(1)))
			return errors.Join(weights.Set("extra", tidy.Track(f.vector(1))), plainWeights.Set("extra", f.vector(1)))
		}))
		for i := range 3 {
			_, err := tidy.Tidy(func(*tidy.Scope) (*model.Trainer, error) {
				f.train(trainer, f.batch(i, 2+i)...)
				return trainer, errors.Join(trainer.Save(path), trainer.Load(path), weights.Move(host), weights.Move(f.device))
			})
			require.NoError(f, err)
			f.train(plain, f.batch(i, 2+i)...)
		}
		require.Equal(f, f.contents(plainWeights), f.contents(weights))
	})
}

func TestALimitCountsARunsActivationsAndOutputsButNotTheModel(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights, trainer := f.trainer(deep(3, 128), by(G.NewAdamSolver()))
		fn, small, large := weights.Func(deep(3, 128)), dense(f.dt, draw(1, 99), 2, 128), dense(f.dt, draw(1, 99), 512, 128)
		f.call(weights.Func(deep(1, 128)), large) // so the pool has a large arena, which a small run may borrow
		require.NoError(f, tidy.Do(func(*tidy.Scope) error {
			for _, err := range []error{errOf(trainer.Run(ctx, large)), errOf(fn.Call(ctx, large)), errOf(weights.Get("layer 0"))} {
				require.ErrorIs(f, err, tidy.ErrOutOfMemory)
			}
			f.train(trainer, small)
			return errOf(fn.Call(ctx, small))
		}, tidy.Limit(48<<10)))
	})
}

// attending returns a model of attention whose inputs are one tensor for q, k and v, and then a cache.
func attending(_ *model.Graph, in G.Nodes) (G.Nodes, error) {
	y, err := nn.Attention(in[0], in[0], in[0], nn.AttentionOptions{Causal: true, Keys: in[1], Values: in[2], At: in[3]})
	return G.Nodes{y}, err
}

func TestEachConversationHasItsOwnCacheAsInputs(t *testing.T) {
	everywhere(t, func(f *fixture) {
		fn := f.weights().Func(attending)
		type conversation struct {
			tokens       []float64
			keys, values tensor.Tensor
		}
		var conversations []conversation
		for seed := range 2 {
			conversations = append(conversations, conversation{draw(seed, 4), must(f.device.New(f.dt, 1, 1, 6, 1)), must(f.device.New(f.dt, 1, 1, 6, 1))})
		}
		for _, part := range [][2]int{{0, 2}, {2, 3}, {3, 4}} {
			for _, c := range conversations {
				var want []float64
				for i := part[0]; i < part[1]; i++ {
					var sum, total float64
					for _, earlier := range c.tokens[:i+1] {
						sum, total = sum+math.Exp(c.tokens[i]*earlier)*earlier, total+math.Exp(c.tokens[i]*earlier)
					}
					want = append(want, sum/total)
				}
				x := dense(f.dt, c.tokens[part[0]:part[1]], 1, 1, len(want), 1)
				f.near(want, f.call(fn, x, c.keys, c.values, dense(G.Int, []float64{float64(part[0])}))[0])
			}
		}
		c := conversations[1]
		require.Equal(f, append(c.tokens, 0, 0), numbers(must(cuda.Download(c.keys))))
		x, at := dense(f.dt, []float64{1}, 1, 1, 1, 1), dense(G.Int, []float64{0})
		require.Error(f, errOf(fn.Call(ctx, x, c.keys, c.values, dense(G.Int, []float64{6}))))
		require.ErrorContains(f, errOf(fn.Call(ctx, x, c.keys, c.keys, at)), "shares memory with input")
		strided := dense(f.dt, []float64{0}, 1, 1, 2, 6)
		require.NoError(f, strided.T(0, 1, 3, 2))
		err := errOf(fn.Call(ctx, dense(f.dt, []float64{1}, 1, 1, 1, 2), strided, dense(f.dt, []float64{0}, 1, 1, 6, 2), at))
		require.ErrorContains(f, err, map[bool]string{false: "must be contiguous", true: "as the weights are"}[f.device.IsGPU()])
	})
}

func TestACacheMustBeAnInput(t *testing.T) {
	f := onHost(t)
	fn := f.weights().Func(func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		return attending(g, G.Nodes{in[0], g.State("keys", G.Zeroes(), 1, 1, 4, 1), g.State("values", G.Zeroes(), 1, 1, 4, 1), in[1]})
	})
	require.ErrorContains(t, errOf(fn.Call(ctx, dense(f.dt, []float64{1}, 1, 1, 1, 1), dense(G.Int, []float64{0}))), "make the cache's tensors inputs")
}
