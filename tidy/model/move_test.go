package model_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// These tests need a GPU. So do the others' subtests of that name.

func TestMoveTakesATrainingRunToAGPUAndBack(t *testing.T) {
	gputest.EveryWay(t, func(t *testing.T, d *cuda.Device) {
		f := &fixture{t, host, G.Float64}
		twinWeights, twin := f.trainer(classifier, twoGroups("Adam", graph.Seed(1)))
		weights, trainer := f.trainer(classifier, twoGroups("Adam", graph.Seed(1)))
		f.course(twin, 0, 15)
		for i, device := range []*cuda.Device{d, host, d, d, host} { // some moves have waiting gradients
			f.course(trainer, []int{0, 4, 7, 9, 14}[i], []int{4, 7, 9, 14, 15}[i])
			require.NoError(t, weights.Move(device))
		}
		for _, name := range twinWeights.Names() {
			f.near(f.get(twinWeights, name), f.get(weights, name), name)
		}
	})
}

func TestOnAGPUAStepCopiesNoWeightOrGradient(t *testing.T) {
	f := onGPU(t)
	for _, solver := range solverNames {
		training := by(solvers[solver]())
		training.ClipNorm = 0.01
		_, trainer := f.trainer(deep(2, 32), training)
		x := must(f.device.Upload(dense(f.dt, draw(1, 99), 4, 32)))
		require.Empty(t, must(trainer.Plan(x)).OnHost)
		f.train(trainer, x)
		counts := testdriver.Count(func() {
			f.run(trainer, x)
			f.train(trainer, x)
		})
		require.Less(t, max(counts.BytesDown, counts.BytesUp), 1024, "%s: a weight has 4096 bytes", solver)
	}
}

func TestAnInputMustNotBeOnAnotherGPU(t *testing.T) {
	f := onGPU(t)
	weights, x := f.weights(), must(gputest.Open(t).Upload(f.vector(1)))
	require.ErrorContains(t, errOf(weights.Func(identity).Call(ctx, x)), "where the weights are not")
	require.NoError(t, errors.Join(weights.Set("w", x), weights.Move(host)))
	require.ErrorContains(t, errOf(weights.Func(identity).Call(ctx, x)), "where the weights are not")
	require.Equal(t, []float64{1}, f.get(weights, "w"))
}

func TestAMoveToAFullGPUMovesNothing(t *testing.T) {
	gputest.NeedControl(t)
	defer testdriver.SetCapacity(24 * mib)()
	f, d := &fixture{t, host, G.Float32}, gputest.Open(t)
	weights, trainer := f.trainer(wide, within(0))
	f.train(trainer, ids(2))
	require.ErrorIs(t, weights.Move(d), tidy.ErrOutOfMemory)
	require.Zero(t, d.Usage().Allocated)
	require.Zero(t, testdriver.Count(func() { f.train(trainer, ids(2)) }).Kernels)
}

func TestOnAGPUMemoryLimitsTheBytesReserved(t *testing.T) {
	gputest.NeedControl(t)
	for _, opts := range [][]cuda.Option{nil, {cuda.NoCaching()}} {
		d := gputest.Open(t, opts...)
		f := &fixture{t, d, G.Float32}
		weights, refused := f.trainer(wide, within(1))
		free := must(must(weights.Trainer(wide, within(0))).Footprint(ids(mostIDs)))
		err := errOf(refused.Run(ctx, ids(mostIDs)))
		require.ErrorIs(t, err, tidy.ErrOutOfMemory)
		require.ErrorContains(t, err, d.Name())
		require.Less(t, d.Usage().PeakReserved, int64(4*mib))
		least := numberAfter("the least that works is ", err.Error())
		require.Less(t, least, free.Total-8*mib)
		f.exercise(must(weights.Trainer(wide, within(least))), 32, mostIDs, 700, 100)
		require.LessOrEqual(t, d.Usage().PeakReserved, least)
	}
}

func TestOnAGPUMemoryChangesNoBit(t *testing.T) {
	f := onGPU(t, cuda.NoCaching())
	x := dense(f.dt, draw(1, 999), 1024, 16)
	weights, refused := f.trainer(deep(12, 16), within(1))
	trainer := must(weights.Trainer(deep(12, 16), within(numberAfter("works is ", errOf(refused.Plan(x)).Error()))))
	require.Positive(t, must(trainer.Plan(x)).RecomputedBytes)
	f.train(trainer, x)
	plainWeights, plain := f.trainer(deep(12, 16), within(0))
	f.train(plain, x)
	require.Equal(t, f.contents(plainWeights), f.contents(weights))
}

// Whichever call of the driver fails, the trainer goes on with the right numbers, or fails until a Load.
func TestAFaultOfTheGPUNeverLeavesAWrongNumber(t *testing.T) {
	f := onGPU(t)
	path, driver := f.file(), testdriver.Controls{}
	training := by(G.NewMomentum(G.WithLearnRate(1), G.WithMomentum(0.5)))
	for n := 1; ; n++ {
		weights, trainer := f.trainer(linear("a", "b"), training)
		x := f.vector(2, 4)
		f.train(trainer, x, x)
		require.NoError(t, trainer.Save(path))
		driver.FailIn(n)
		err := errOf(trainer.Run(ctx, x, x))
		if err == nil {
			err = trainer.Step()
		}
		if driver.FailIn(0) {
			require.NoError(t, err)
			break
		}
		if err != nil && errors.Join(errOf(trainer.Run(ctx, x, x)), trainer.Step()) != nil {
			require.NoError(t, trainer.Load(path), "call %d", n)
			f.train(trainer, x, x)
		}
		require.Equal(t, []float64{-4, -9, -4, -9}, append(f.get(weights, "a"), f.get(weights, "b")...), "call %d: %v", n, err)
	}
}
