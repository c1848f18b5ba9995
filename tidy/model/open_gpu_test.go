package model_test

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// requireSameCalls compares two functions of readers bit for bit, often enough for a run to be replayed.
func (f *fixture) requireSameCalls(want, got *model.Func, about ...any) {
	f.Helper()
	for _, count := range []int{1, 6, 6, 6} {
		require.True(f, slices.EqualFunc(f.call(want, someIDs(count)), f.call(got, someIDs(count)), slices.Equal), "on %d ids: %v", count, about)
	}
}

// requireHeld checks the bytes that are allocated on the GPU, which rounds up the size of each tensor.
func (f *fixture) requireHeld(want int, about ...any) {
	f.Helper()
	const rounding = 512
	held := int(f.device.Usage().Allocated)
	require.GreaterOrEqual(f, held, want, about...)
	require.Less(f, held, want+rounding*len(readersShapes), about...)
}

func readersElements() (count int) {
	for _, shape := range readersShapes {
		count += max(tensor.Shape(shape).TotalSize(), 1)
	}
	return count
}

func TestOnAGPUOpenedWeightsGiveTheBitsOfWidenedOnes(t *testing.T) {
	gputest.EveryWay(t, func(t *testing.T, d *cuda.Device) {
		for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
			f := &fixture{t, d, dt}
			widened := f.widened(readersIn("F32")).Func(readers)
			for dtype, skew := range map[string]int{"F16": 0, "BF16": 1, "F32": 2, "F64": 8} {
				f.requireSameCalls(widened, f.open(f.publish(readersIn(dtype), skew)).Func(readers), dt, dtype)
			}
		}
	})
}

func TestAGPUHoldsOnlyTheOpenedWeightsThatAreAskedForInTheirOwnType(t *testing.T) {
	f := onGPU(t)
	for dtype, size := range map[string]int{"F16": 2, "BF16": 2, "F32": 4} {
		tensors := readersIn(dtype)
		tensors["unused"], tensors["zz.quantised"] = published{dtype, []int{100, 200}}, published{"F8_E4M3", []int{20_000}}
		w := f.open(f.publish(tensors, 0))
		require.Zero(t, f.device.Usage().Allocated, dtype)

		fn := w.Func(readers)
		f.call(fn, someIDs(3))
		f.requireHeld(size*readersElements(), dtype)
		counts := testdriver.Count(func() { f.call(fn, someIDs(3)) })
		require.Less(t, counts.BytesUp, 1024, "%s: a later call uploads no weight", dtype)
		require.Equal(t, tensors["table"].elements("table"), f.get(w, "table"), dtype)

		require.NoError(t, w.Close())
		require.Zero(t, f.device.Usage().Allocated, dtype)
	}
}

func TestOnAGPUFineTuningWidensOnlyTheWeightThatItTrains(t *testing.T) {
	gputest.Need(t)
	training := func() model.Training {
		return model.Training{Groups: []model.Group{{Solver: sgd(0.5), Match: prefixed("linear")}}}
	}
	for _, dtype := range []string{"F16", "BF16"} {
		f, tensors := &fixture{t, gputest.Open(t), G.Float32}, readersIn(dtype)
		path := f.publish(tensors, 0)
		original, w := must(os.ReadFile(path)), f.open(path)
		fn, trainer := w.Func(readers), must(w.Trainer(readers, training()))
		f.call(fn, someIDs(6))
		f.train(trainer, someIDs(6))
		f.requireHeld(2*readersElements()+(4+4-2)*200*67, "one weight and its gradient are wide")

		twin := f.widened(tensors)
		twinFn, twinTrainer := twin.Func(readers), must(twin.Trainer(readers, training()))
		f.train(twinTrainer, someIDs(6))
		require.NotEqual(t, tensors["linear"].elements("linear"), f.get(w, "linear"))
		f.requireSameCalls(twinFn, fn, "after a step", dtype)

		for _, weights := range []*model.Weights{w, twin} {
			require.NoError(t, weights.Set("bias", dense(f.dt, []float64{0.3}, 200)))
		}
		f.requireSameCalls(twinFn, fn, "after Set", dtype)

		want, saved := typesIn(path), f.file()
		want["linear"], want["bias"] = "F32", "F32"
		require.NoError(t, w.Save(saved))
		require.Equal(t, want, typesIn(saved))
		reopened := f.open(saved)
		f.requireSameCalls(twinFn, reopened.Func(readers), "from the saved file", dtype)

		for _, weights := range []*model.Weights{w, twin, reopened} {
			require.NoError(t, weights.Move(host))
		}
		require.Zero(t, f.device.Usage().Allocated)
		f.train(trainer, someIDs(3))
		f.train(twinTrainer, someIDs(3))
		f.requireSameCalls(twinFn, fn, "back on the host", dtype)
		require.Equal(t, original, must(os.ReadFile(path)))
	}
}

func TestOnAGPUAFileThatIsCutShortIsAnError(t *testing.T) {
	f := onGPU(t)
	path := f.publish(readersIn("BF16"), 0)
	w := f.open(path)
	require.NoError(t, os.Truncate(path, 5000))
	require.ErrorContains(t, errOf(w.Func(readers).Call(ctx, someIDs(2))), "cut short")
}

func TestOnAFullGPUOpenedWeightsFailAndThenWorkOnTheHost(t *testing.T) {
	gputest.NeedControl(t)
	defer testdriver.SetCapacity(mib)()
	f := &fixture{t, gputest.Open(t), G.Float32}
	tensors := map[string]published{"w": {"F16", []int{mib}}}
	w := f.open(f.publish(tensors, 0))
	fn := w.Func(single(func(g *model.Graph, _ G.Nodes) *G.Node { return G.Must(G.Max(g.Weight("w", nil, mib))) }))
	require.ErrorIs(t, errOf(fn.Call(ctx)), tidy.ErrOutOfMemory)
	require.NoError(t, w.Move(host))
	require.Equal(t, [][]float64{{slices.Max(tensors["w"].elements("w"))}}, f.call(fn))
}
