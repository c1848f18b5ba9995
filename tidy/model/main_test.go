package model_test

import (
	"context"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/model"
)

func TestMain(m *testing.M) {
	plan.VerifyPasses = true
	m.Run()
}

var (
	ctx        = context.Background()
	host       = must(cuda.Open(cuda.ForceHost()))
	tolerances = map[tensor.Dtype]float64{G.Float32: 2e-5, G.Float64: 1e-10}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// errOf returns the error of a call that also has a result.
func errOf[T any](_ T, err error) error { return err }

// fixture makes models of one type of floats on one device, and closes them with the test.
type fixture struct {
	*testing.T
	device *cuda.Device
	dt     tensor.Dtype
}

// onHost returns a fixture for float64 on the host. The test must leak nothing.
func onHost(t *testing.T) *fixture {
	testkit.Balanced(t)
	return &fixture{t, host, G.Float64}
}

// onGPU returns a fixture for float32 on the test driver, without which it skips the test.
func onGPU(t *testing.T, opts ...cuda.Option) *fixture {
	gputest.NeedControl(t)
	return &fixture{t, gputest.Open(t, opts...), G.Float32}
}

// everywhere runs a test in float32 and in float64, on the host and, if there is one, on a GPU.
func everywhere(t *testing.T, test func(f *fixture)) {
	on := func(t *testing.T, d *cuda.Device) {
		for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
			t.Run(dt.String(), func(t *testing.T) {
				testkit.Soil(t)
				test(&fixture{t, d, dt})
			})
		}
	}
	t.Run("host", func(t *testing.T) {
		testkit.Balanced(t)
		on(t, host)
	})
	t.Run("GPU", func(t *testing.T) {
		gputest.Need(t)
		on(t, gputest.Open(t))
	})
}

func (f *fixture) weights() *model.Weights {
	w := model.New(f.dt)
	require.NoError(f, w.Move(f.device))
	f.Cleanup(func() { require.NoError(f, w.Close()) })
	return w
}

// trainer returns new weights, and a trainer of them.
func (f *fixture) trainer(b model.Build, t model.Training) (*model.Weights, *model.Trainer) {
	w := f.weights()
	return w, must(w.Trainer(b, t))
}

// by returns a training of all the weights by one solver.
func by(s G.Solver, opts ...graph.Option) model.Training {
	return model.Training{Groups: []model.Group{{Solver: s}}, Options: opts}
}

// sgd returns a solver that takes rate times the gradient off each weight.
func sgd(rate float64) G.Solver { return G.NewVanillaSolver(G.WithLearnRate(rate)) }

func prefixed(prefix string) func(string) bool {
	return func(name string) bool { return strings.HasPrefix(name, prefix) }
}

// run runs a trainer, which must succeed, and returns the outputs' elements.
func (f *fixture) run(t *model.Trainer, inputs ...tensor.Tensor) [][]float64 {
	f.Helper()
	return f.elementsOf(t.Run(ctx, inputs...))
}

// call is run for a function.
func (f *fixture) call(fn *model.Func, inputs ...tensor.Tensor) [][]float64 {
	f.Helper()
	return f.elementsOf(fn.Call(ctx, inputs...))
}

func (f *fixture) elementsOf(outputs []tensor.Tensor, err error) (all [][]float64) {
	f.Helper()
	require.NoError(f, err)
	for _, t := range outputs {
		all = append(all, numbers(t))
	}
	return all
}

// train takes one run and one step.
func (f *fixture) train(t *model.Trainer, inputs ...tensor.Tensor) {
	f.Helper()
	f.run(t, inputs...)
	require.NoError(f, t.Step())
}

func (f *fixture) get(w *model.Weights, name string) []float64 {
	f.Helper()
	t, err := w.Get(name)
	require.NoError(f, err)
	return numbers(t)
}

// contents returns the bits of every tensor, by name.
func (f *fixture) contents(w *model.Weights) map[string]string {
	f.Helper()
	all := map[string]string{}
	for _, name := range w.Names() {
		t, err := w.Get(name)
		require.NoError(f, err)
		all[name] = testkit.Bits(t)
	}
	return all
}

func (f *fixture) file() string { return filepath.Join(f.TempDir(), "run.safetensors") }

func (f *fixture) vector(data ...float64) *tensor.Dense { return dense(f.dt, data, len(data)) }
func (f *fixture) scalar(x float64) *tensor.Dense       { return dense(f.dt, []float64{x}) }

// near requires two lists to agree to within the type's tolerance, as a share of the largest element.
func (f *fixture) near(want, got []float64, about ...any) {
	f.Helper()
	require.InDeltaSlice(f, want, got, tolerances[f.dt]*max(slices.Max(want), -slices.Min(want)), "%v: want %v, got %v", about, want, got)
	require.Len(f, got, len(want))
}

// backing returns a slice of the given type and length, which repeats data.
func backing(dt tensor.Dtype, data []float64, length int) any {
	elements := reflect.MakeSlice(reflect.SliceOf(dt.Type), length, length)
	for i := range length {
		elements.Index(i).Set(reflect.ValueOf(data[i%len(data)]).Convert(dt.Type))
	}
	return elements.Interface()
}

// dense returns an untracked tensor that repeats data. With no shape it is a scalar.
func dense(dt tensor.Dtype, data []float64, shape ...int) *tensor.Dense {
	if len(shape) == 0 {
		return tensor.New(tensor.FromScalar(reflect.ValueOf(data[0]).Convert(dt.Type).Interface()))
	}
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(backing(dt, data, tensor.Shape(shape).TotalSize())))
}

// numbers returns the elements of a contiguous value on the host.
func numbers(v G.Value) (list []float64) {
	data, float := reflect.ValueOf(v.Data()), reflect.TypeFor[float64]()
	if data.Kind() != reflect.Slice {
		return []float64{data.Convert(float).Float()}
	}
	for i := range data.Len() {
		list = append(list, data.Index(i).Convert(float).Float())
	}
	return list
}

// values returns an initialiser that repeats data.
func values(data ...float64) G.InitWFn {
	return func(dt tensor.Dtype, shape ...int) any { return backing(dt, data, tensor.Shape(shape).TotalSize()) }
}

// draw returns numbers from -1 to 1 that float32 holds exactly.
func draw(seed, count int) []float64 {
	random, data := rand.New(rand.NewPCG(uint64(seed), 1)), make([]float64, count)
	for i := range data {
		data[i] = float64(random.IntN(2048)-1024) / 1024
	}
	return data
}

// finishes fails the test if fn has not returned in a time that only a deadlock explains.
func finishes(t *testing.T, fn func()) {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn()
	}()
	select {
	case <-done:
	case <-time.After(5 * time.Minute):
		panic(t.Name() + " is deadlocked") // the clean-up would wait too
	}
}
