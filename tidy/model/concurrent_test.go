package model_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// together runs each function in a loop, on a goroutine of its own, until the first has had so many rounds.
func together(t *testing.T, rounds int, fns ...func(round int) error) {
	var group sync.WaitGroup
	var isDone atomic.Bool
	for i, fn := range fns {
		group.Go(func() {
			defer isDone.Store(true)
			for round := 0; !isDone.Load() && (i > 0 || round < rounds); round++ {
				if !assert.NoError(t, tidy.Do(func(*tidy.Scope) error { return fn(round) })) {
					return
				}
				runtime.Gosched()
			}
		})
	}
	finishes(t, group.Wait)
}

func TestNoOtherGoroutineSeesAStepHalfway(t *testing.T) {
	everywhere(t, func(f *fixture) {
		// Each step takes 1 off every element of "a" and "b", which are in two groups. Each run adds 1 to "c" and "d".
		const size = 256
		parts := func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
			return G.Nodes{g.Weight("a", values(0), size), g.Weight("b", values(0), size), g.State("c", values(0), size), g.State("d", values(0), size), in[0]}, nil
		}
		build := single(func(g *model.Graph, in G.Nodes) *G.Node {
			p := must(parts(g, in))
			G.Set(p[2], G.Must(G.Add(p[2], in[0])))
			G.Set(p[3], G.Must(G.Add(p[3], in[0])))
			return dot(G.Must(G.Add(p[0], p[1])), in[0])
		})
		training := model.Training{Groups: []model.Group{{Solver: sgd(1), Match: prefixed("a")}, {Solver: sgd(1)}}}
		weights, trainer := f.trainer(build, training)
		fn, ones := weights.Func(parts), dense(f.dt, []float64{1}, size)
		f.train(trainer, ones)
		whole := func(tensors ...tensor.Tensor) error {
			var all []float64
			for _, t := range tensors {
				all = append(all, numbers(t)...)
			}
			if slices.Min(all) != slices.Max(all) {
				return fmt.Errorf("it saw both %v and %v", slices.Min(all), slices.Max(all))
			}
			return nil
		}
		call := func(round int) error {
			out, err := fn.Call(ctx, dense(f.dt, []float64{1}, 1+round%40))
			if err != nil {
				return err
			}
			return errors.Join(whole(out[:2]...), whole(out[2:4]...))
		}
		save := func(save func(string) error) func(int) error {
			loaded, loader := f.trainer(build, training)
			path := f.file()
			return func(int) error {
				if err := errors.Join(save(path), loader.Load(path)); err != nil {
					return err
				}
				return whole(must(loaded.Get("a")), must(loaded.Get("b")))
			}
		}
		rounds := testkit.Trials(50)
		together(f.T, rounds,
			func(int) error { return errors.Join(errOf(trainer.Run(ctx, ones)), trainer.Step()) },
			call, call, call, save(weights.Save), save(trainer.Save),
			func(round int) error { return weights.Set("extra", dense(f.dt, []float64{1}, 1+round%3)) },
			func(int) error { return whole(must(weights.Get("a"))) },
			func(round int) error { return weights.Move([]*cuda.Device{host, f.device}[round%2]) },
			func(round int) error {
				return errOf(weights.Func(linear(fmt.Sprint("new ", round%20))).Plan(f.scalar(1)))
			},
		)
		require.Equal(f, [2]float64{-1 - float64(rounds), 1 + float64(rounds)}, [2]float64{f.get(weights, "b")[0], f.get(weights, "d")[0]})
	})
}

func TestFirstCallsAtOnceBuildAndInitialiseOnce(t *testing.T) {
	f := onHost(t)
	for range testkit.Trials(20) {
		weights, builds, initialised := f.weights(), 0, 0
		fn := weights.Func(single(func(g *model.Graph, _ G.Nodes) *G.Node {
			builds++
			g.Weight("set", func(dt tensor.Dtype, shape ...int) any {
				runtime.Gosched()
				return values(1)(dt, shape...)
			}, 2)
			return g.Weight("w", func(dt tensor.Dtype, shape ...int) any {
				initialised++
				return values(7)(dt, shape...)
			})
		}))
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() { assert.Equal(t, 7.0, must(fn.Call(ctx))[0].Data()) })
		}
		group.Go(func() { assert.NoError(t, weights.Set("set", f.vector(2, 3))) })
		finishes(t, group.Wait)
		require.Equal(t, []any{1, 1, []float64{2, 3}}, []any{builds, initialised, f.get(weights, "set")})
	}
}

// A run whose operation gives another shape is planned again, which needs Gorgonia's builder, while it holds the weights. A Build has them in the other order.
func TestARunThatIsPlannedAgainDoesNotDeadlockWithABuild(t *testing.T) {
	f := onHost(t)
	for _, isTrainer := range []bool{false, true} {
		isRunning, isBuilding := make(chan struct{}), make(chan struct{})
		build := single(func(_ *model.Graph, in G.Nodes) *G.Node {
			return G.Must(G.Sum(positives(in[0], func() {
				close(isRunning)
				<-isBuilding
			})))
		})
		weights, trainer := f.trainer(build, by(sgd(1)))
		call := weights.Func(build).Call
		if isTrainer {
			call = trainer.Run
		}
		var group sync.WaitGroup
		group.Go(func() { assert.Equal(t, 4.0, must(call(ctx, f.vector(1, -2, 3)))[0].Data()) })
		group.Go(func() {
			<-isRunning
			assert.NoError(t, errOf(weights.Func(single(func(g *model.Graph, _ G.Nodes) *G.Node {
				close(isBuilding)
				if isTrainer {
					assert.NoError(t, weights.Set("w", f.scalar(1)))
				}
				return g.Weight("w", values(1))
			})).Call(ctx)))
		})
		finishes(t, group.Wait)
	}
}

func TestANewShapeDoesNotWaitForTheCallsThatAreRunning(t *testing.T) {
	f := onHost(t)
	weights, isRunning, mayEnd := f.weights(), make(chan struct{}), make(chan struct{})
	fn := weights.Func(linear("w"))
	f.call(fn, f.vector(1, 2))
	var group sync.WaitGroup
	group.Go(func() {
		assert.NoError(t, errOf(weights.Func(single(func(_ *model.Graph, in G.Nodes) *G.Node {
			return through(in[0], func() error {
				close(isRunning)
				<-mayEnd
				return nil
			})
		})).Call(ctx, f.vector(1))))
	})
	<-isRunning
	finishes(t, func() { f.call(fn, dense(f.dt, []float64{1}, 3, 2)) })
	close(mayEnd)
	group.Wait()
}

func TestCallsAtOnceMayGetOtherShapesFromOneOperation(t *testing.T) {
	f, calls := onHost(t), 0
	fn := f.weights().Func(single(func(_ *model.Graph, in G.Nodes) *G.Node { return G.Must(G.Neg(positives(in[0], func() { calls++ }))) }))
	caller := func(x, want []float64) func(int) error {
		return func(int) error {
			out, err := fn.Call(ctx, f.vector(x...))
			if err == nil {
				assert.Equal(t, want, numbers(out[0]))
			}
			return err
		}
	}
	together(t, testkit.Trials(100), caller([]float64{1, 2, 3, 4}, []float64{-1, -2, -3, -4}), caller([]float64{1, 0, 3, 0}, []float64{-1, -3}), caller([]float64{0, 5, 6, 7}, []float64{-5, -6, -7}))
}

func TestCloseBesideCallsAndTrainingEndsThemCleanly(t *testing.T) {
	f := onHost(t)
	for trial := range testkit.Trials(20) {
		weights, trainer := f.trainer(linear("w"), by(sgd(0)))
		fn := weights.Func(linear("w"))
		var group sync.WaitGroup
		var calls atomic.Int64
		for _, call := range []func(context.Context, ...tensor.Tensor) ([]tensor.Tensor, error){fn.Call, fn.Call, trainer.Run} {
			group.Go(func() {
				for rows := 1; ; rows++ {
					out, err := call(ctx, dense(f.dt, []float64{1}, rows, 2))
					if err != nil {
						assert.ErrorContains(t, err, "the weights are closed")
						return
					}
					assert.Equal(t, float64(2*rows), out[0].Data())
					if calls.Add(1) == int64(1+trial) {
						group.Go(func() { assert.NoError(t, weights.Close()) })
					}
				}
			})
		}
		finishes(t, group.Wait)
	}
}
