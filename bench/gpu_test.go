package main

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// The batches are small, since the test driver is one slow processor.
func TestEveryNetworkTrainsOnOneGPUAtOnceAsOnTheHost(t *testing.T) {
	designs := []design{mlp.sized(8, 512), convnet.sized(4, 0), residual.sized(256, 12), transformer.sized(1, 2)}
	start := func(t *testing.T, d design, dev *cuda.Device) (train func() []float64) {
		trainer, err := newGPUTrainer(d, dev)
		require.NoError(t, err)
		return func() []float64 {
			rate := 0.001
			losses, err := trainer.steps(5, func() { rate *= 0.6; G.WithLearnRate(rate)(trainer.solver) })
			assert.NoError(t, err)
			return losses
		}
	}
	host, err := cuda.Open(cuda.ForceHost())
	require.NoError(t, err)
	want := map[string][]float64{}
	gputest.EveryWay(t, func(t *testing.T, dev *cuda.Device) {
		var trains []func() []float64
		for _, d := range designs {
			if want[d.name] == nil {
				want[d.name] = start(t, d, host)()
			}
			trains = append(trains, start(t, d, dev))
		}
		var all sync.WaitGroup
		for i, d := range designs {
			all.Go(func() { assert.InEpsilonSlice(t, want[d.name], trains[i](), 1e-3, d.name) })
		}
		for range 20 {
			_, err := gc.Clean()
			assert.NoError(t, err)
		}
		all.Wait()
	})
}

func TestGPUGoalsThatNeedNoClock(t *testing.T) {
	if gputest.NeedControl(t); testkit.Race {
		t.Skip("the large batches take the detector too much memory")
	}
	for _, f := range gpuFigures("") {
		value, err := f.measure()
		require.NoError(t, err)
		assert.True(t, f.AtMost == noGoal || value <= f.AtMost, "%s: %v", f.Name, value)
	}
}
