package model_test

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// usesOfWeights calls each method of the weights that can fail, and those of a function of them.
func usesOfWeights(f *fixture, w *model.Weights) []error {
	x, fn := f.vector(1), w.Func(linear("w"))
	return []error{errOf(w.Get("w")), w.Set("w", x), w.Move(host), w.Save(f.file()), errOf(fn.Call(ctx, x)), errOf(fn.Plan(x))}
}

func TestSetAndGetCopyAndKeepEachType(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights := f.weights()
		for name, original := range tensorsOfEveryKind() {
			want := testkit.Bits(original)
			require.NoError(f, weights.Set(name, original), name)
			for range 2 {
				if original.Size() > 0 {
					original.Zero()
				}
				original = must(weights.Get(name))
				require.Equal(f, want, testkit.Bits(original), name)
			}
		}
		require.Equal(f, slices.Sorted(maps.Keys(tensorsOfEveryKind())), weights.Names())
		require.ErrorContains(f, errOf(weights.Get("absent")), `no tensor named "absent"`)
	})
}

func tensorsOfEveryKind() map[string]*tensor.Dense {
	all := map[string]*tensor.Dense{
		"bools": tensor.New(tensor.WithBacking([]bool{true, false, true})),
		"empty": tensor.New(tensor.Of(G.Float32), tensor.WithShape(0, 3)),
		"é \"/": dense(G.Float32, []float64{math.NaN(), math.Inf(1)}, 1, 2, 1),
	}
	for _, dt := range []tensor.Dtype{G.Float32, G.Float64, G.Int, G.Int32, G.Int64, G.Byte, tensor.Int8, tensor.Int16, tensor.Uint16, tensor.Uint32, tensor.Uint64} {
		all[dt.String()], all["scalar "+dt.String()] = dense(dt, []float64{1, 2, 3, 4, 5, 6}, 2, 3), dense(dt, []float64{7})
	}
	return all
}

func TestSetKeepsTheFormOfATensorThatAGraphHasAskedFor(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights := f.weights()
		fn := weights.Func(linear("w"))
		require.NoError(f, errors.Join(weights.Set("w", dense(G.Int, []float64{1}, 5)), weights.Set("w", dense(f.dt, []float64{2, 3}, 1, 2))))
		require.Equal(f, [][]float64{{32}}, f.call(fn, f.vector(1, 10)))
		require.ErrorContains(f, weights.Set("w", f.vector(1, 2, 3)), "of shape (1, 2), not a")
		require.ErrorContains(f, weights.Set("w", dense(G.Int, []float64{1}, 2)), "not a int")
		column := must(dense(f.dt, []float64{4, 0, 5, 0}, 2, 2).Slice(nil, G.S(0)))
		require.NoError(f, weights.Set("w", column))
		require.Equal(f, [][]float64{{54}}, f.call(fn, f.vector(1, 10)))
		require.NoError(f, weights.Set("w", must(f.device.Upload(dense(f.dt, []float64{6, 7}, 2, 1)))))
		require.Equal(f, [][]float64{{76}}, f.call(fn, f.vector(1, 10)))
		require.Equal(f, tensor.Shape{1, 2}, must(weights.Get("w")).Shape())
	})
}

// unusable returns tensors that are neither inputs nor weights, by a part of their errors.
func unusable() map[string]tensor.Tensor {
	disposed := tidy.New(tensor.Of(G.Float64), tensor.WithShape(2))
	tidy.Dispose(disposed)
	return map[string]tensor.Tensor{
		"nil":             nil,
		"is nil":          (*tensor.Dense)(nil),
		"tensor is nil":   (*cuda.Tensor)(nil),
		"dispose":         disposed,
		"of complex64":    tensor.New(tensor.WithBacking([]complex64{1, 2})),
		"of string":       tensor.New(tensor.WithBacking([]string{"a", "b"})),
		"with no mask":    tensor.New(tensor.WithBacking([]float64{1, 2}, []bool{true, false})),
		"is a *tensor.CS": tensor.CSRFromCoord(tensor.Shape{2, 2}, []int{0, 1}, []int{0, 1}, []float64{1, 2}),
		"dense":           new(tensor.Dense),
	}
}

func TestSetRefusesWhatAFileCouldNotHold(t *testing.T) {
	f := onHost(t)
	weights := f.weights()
	for want, bad := range unusable() {
		require.ErrorContains(t, weights.Set("w", bad), want)
	}
	for _, name := range []string{"", "__metadata__", "tensortidy.grad.w", "\xff"} {
		require.ErrorContains(t, weights.Set(name, f.vector(1)), "cannot be a name")
		require.ErrorContains(t, errOf(weights.Func(linear(name)).Call(ctx, f.vector(1))), "cannot be a name")
	}
	require.Empty(t, weights.Names())
}

func TestInitialisersRunOnceWhenNeededInTheOrderOfAsking(t *testing.T) {
	f := onHost(t)
	var order []string
	asking := func(names ...string) model.Build {
		return single(func(g *model.Graph, _ G.Nodes) (last *G.Node) {
			for _, name := range names {
				last = g.Weight(name, func(dt tensor.Dtype, shape ...int) any {
					order = append(order, name)
					return values(float64(len(order)))(dt, shape...)
				})
			}
			return last
		})
	}
	weights, trainer := f.trainer(asking("z", "set", "m", "z", "a"), by(sgd(1)))
	require.NoError(t, errors.Join(errOf(trainer.Plan()), errOf(trainer.Footprint()), errOf(weights.Func(asking("late", "a")).Plan())))
	require.NoError(t, weights.Set("set", f.scalar(9)))
	require.Equal(t, []string{"a", "late", "m", "set", "z"}, weights.Names())
	require.Empty(t, order)
	require.Equal(t, []float64{2}, f.get(weights, "m"))
	require.Equal(t, []string{"z", "m"}, order)
	require.Equal(t, [][]float64{{3}}, f.run(trainer))
	require.Equal(t, []string{"z", "m", "a"}, order)
	require.NoError(t, weights.Save(f.file()))
	require.Equal(t, []string{"z", "m", "a", "late"}, order)
}

func TestGorgoniasInitialisersWorkForEveryShape(t *testing.T) {
	everywhere(t, func(f *fixture) {
		for _, shape := range [][]int{{}, {1}, {3}, {1, 1}, {2, 3}} {
			for _, init := range []G.InitWFn{G.Zeroes(), G.Ones(), G.GlorotN(1), G.Uniform(0, 1), G.RangedFrom(0)} {
				out, err := f.weights().Func(single(func(g *model.Graph, _ G.Nodes) *G.Node { return g.Weight("w", init, shape...) })).Call(ctx)
				require.NoError(f, err, shape)
				require.Equal(f, fmt.Sprint(shape), fmt.Sprint([]int(out[0].Shape())))
			}
		}
	})
}

func TestAnInitialiserThatFailsIsAnErrorUntilItsWeightIsSet(t *testing.T) {
	f := onHost(t)
	for want, init := range map[string]G.InitWFn{
		"panic: stuck":          func(tensor.Dtype, ...int) any { panic("stuck") },
		"must return":           func(tensor.Dtype, ...int) any { return nil },
		"a []float64":           func(tensor.Dtype, ...int) any { return []float32{1, 2} },
		"[]float64 of length 2": func(tensor.Dtype, ...int) any { return []float64{1} },
	} {
		weights := f.weights()
		fn := weights.Func(single(func(g *model.Graph, _ G.Nodes) *G.Node { return g.Weight("w", init, 2) }))
		for _, err := range []error{errOf(fn.Call(ctx)), errOf(fn.Call(ctx)), errOf(weights.Get("w")), weights.Save(f.file())} {
			require.ErrorContains(t, err, `initialising "w"`)
			require.ErrorContains(t, err, want)
		}
		require.NoError(t, weights.Set("w", f.vector(1, 2)))
		require.Equal(t, [][]float64{{1, 2}}, f.call(fn))
	}
}

func TestAfterCloseEveryUseFails(t *testing.T) {
	everywhere(t, func(f *fixture) {
		before := testkit.Settle().Bytes
		weights, trainer := f.trainer(linear("w"), by(G.NewAdamSolver()))
		require.NoError(f, tidy.Do(func(*tidy.Scope) error { return errors.Join(errOf(trainer.Run(ctx, f.vector(1))), trainer.Step()) }))
		require.NoError(f, errors.Join(weights.Close(), weights.Close()))
		require.Equal(f, before, tidy.Memory().Bytes, "the trainer's tensors go too")
		for _, err := range slices.Concat(usesOfWeights(f, weights), usesOfTrainer(f, trainer), []error{errOf(weights.Trainer(linear("w"), by(sgd(1))))}) {
			require.ErrorContains(f, err, "the weights are closed")
		}
		require.Empty(f, weights.Names())
		require.NoError(f, trainer.Close())
	})
}

func TestZeroValuesAndOtherTypesGiveErrors(t *testing.T) {
	f := onHost(t)
	for _, weights := range []*model.Weights{new(model.Weights), model.New(G.Int), model.New(tensor.Dtype{})} {
		for _, err := range append(usesOfWeights(f, weights), errOf(weights.Trainer(linear("w"), by(sgd(1))))) {
			require.ErrorContains(t, err, "must come from model.New")
		}
		require.Empty(t, weights.Names())
		require.NoError(t, weights.Close())
	}
	trainer, fn := new(model.Trainer), new(model.Func)
	for _, err := range append(usesOfTrainer(f, trainer), errOf(fn.Call(ctx)), errOf(fn.Plan())) {
		require.ErrorContains(t, err, "did not come from")
	}
	require.NoError(t, trainer.Close())
	require.Equal(t, [2]any{0, 0.0}, [2]any{trainer.Steps(), trainer.GradNorm()})
	require.ErrorContains(t, f.weights().Move(nil), "the device is nil")
	require.ErrorContains(t, f.weights().Move((*cuda.Device)(nil)), "the device is nil")
}

func TestAModelThatIsNeverClosedIsCollected(t *testing.T) {
	f := onHost(t)
	f.train(must(model.New(f.dt).Trainer(linear("w"), by(G.NewAdamSolver()))), f.vector(1, 2))

	weights := f.weights()
	f.train(must(weights.Trainer(linear("w"), by(G.NewAdamSolver()))), f.vector(1, 2))
	require.EqualValues(t, 16, testkit.Settle().Bytes, "the weights do not hold their trainers")
}

func TestABadInitialiserHoldsUpNoOtherWeightAndCanBeReplaced(t *testing.T) {
	f := onHost(t)
	w := f.weights()
	weight := func(name string, init G.InitWFn) *model.Func {
		return w.Func(single(func(g *model.Graph, _ G.Nodes) *G.Node { return g.Weight(name, init, 2) }))
	}
	require.NoError(t, errOf(weight("bad", G.ValuesOf("text")).Plan()))
	require.Equal(t, [][]float64{{1, 1}}, f.call(weight("good", G.Ones())))
	require.ErrorContains(t, errOf(weight("bad", nil).Call(ctx)), `initialising "bad"`)
	require.Equal(t, [][]float64{{3, 3}}, f.call(weight("bad", values(3))))
}

func TestAFileOfWeightsKeepsIntsAndMustHaveWhatIsTrained(t *testing.T) {
	f := onHost(t)
	saved, path := f.weights(), f.file()
	require.NoError(t, errors.Join(saved.Set("a", f.vector(5)), saved.Set("count", dense(G.Int, []float64{7}, 1)), saved.Save(path)))
	w, trainer := f.trainer(linear("a", "b"), by(sgd(1)))
	require.NoError(t, trainer.Load(path))
	require.Equal(t, G.Int, must(w.Get("count")).Dtype())
	require.ErrorContains(t, errOf(trainer.Run(ctx, f.vector(1), f.vector(1))), `the weight "b" is new`)
	require.NoError(t, errors.Join(w.Set("b", f.vector(2)), trainer.Load(path)))
	require.Equal(t, [][]float64{{7}}, f.run(trainer, f.vector(1), f.vector(1)))
}
