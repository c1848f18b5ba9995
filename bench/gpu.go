package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// gpuCase is a network on a GPU, with its goals.
type gpuCase struct {
	name string
	design
	peerPeak           float64 // MiB that eager PyTorch 2.11 allocated on an H200, without cuBLAS's workspace; 0 if unknown
	peak, time, launch float64 // the goals: over that, over its time, and for the kernels of a step
}

var gpuCases = []gpuCase{
	{"MLP 784-512-512-10", mlp, 12.9, 1.1, 0.25, 30},
	{"MLP 784-4096-4096-10", mlp.sized(4096, 4096), 497.8, 1.1, 1.1, 30},
	{"convnet", convnet, 5.4, 1.25, 0.25, noGoal},
	{"convnet", convnet.sized(1024, 0), 334, 1.25, 1.1, noGoal},
	{"12 residual layers", residual, 26.9, 1.1, 0.25, noGoal},
	{"12 residual layers", residual.sized(65536, 12), 421.6, 1.1, 1.1, noGoal},
	{"transformer", transformer, 0, noGoal, noGoal, noGoal},
}

// gpuTrainer takes steps of Adam. Each copies a batch from the host, and reads the loss.
type gpuTrainer struct {
	*network
	vm     *graph.Machine
	solver G.Solver
	model  []G.ValueGrad
	loss   *G.Value
}

func newGPUTrainer(d design, dev *cuda.Device) (*gpuTrainer, error) {
	n, loss, err := objective(d)
	if err == nil {
		err = graph.Move(dev, n.weights...)
	}
	if err != nil {
		return nil, err
	}
	vm, err := graph.NewMachine(n.g, graph.On(dev), graph.BindDualValues(n.weights...))
	return &gpuTrainer{n, vm, G.NewAdamSolver(), G.NodesToValueGrads(n.weights), loss}, err
}

func (t *gpuTrainer) steps(n int, after func()) (losses []float64, err error) {
	for ; n > 0 && err == nil; n-- {
		if err = t.vm.RunAll(); err == nil {
			losses, err = append(losses, float64((*t.loss).Data().(float32))), graph.Step(t.solver, t.model)
		}
		after()
	}
	return losses, err
}

// gpuSample is what is measured of a case. Only the test driver has counts, and only hardware times.
type gpuSample struct {
	testdriver.Counts
	peak, batchBytes int64
	micros           float64
	losses           []float64
}

const gpuWarmup, gpuSteps = 5, 100

func (c gpuCase) measure() (s gpuSample, err error) {
	if testdriver.Loaded() {
		defer testdriver.SetCapacity(min(4<<30, math.MaxInt))()
	}
	dev, err := cuda.Open(cuda.RequireGPU())
	if err != nil {
		return s, err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	t, err := newGPUTrainer(c.design, dev)
	if err != nil {
		return s, err
	}
	if testdriver.Loaded() {
		defer testdriver.Break(testdriver.NoKernelsRun)()
	}
	if s.losses, err = t.steps(gpuWarmup, func() {}); err != nil {
		return s, err
	}
	if testdriver.Loaded() {
		s.Counts = testdriver.Count(func() { _, err = t.steps(1, func() {}) })
	} else {
		meter := harness.NewMeter(gpuSteps)
		_, err = t.steps(gpuSteps, meter.Lap)
		s.micros = meter.Sample().Time.Seconds() * 1e6
	}
	s.peak, s.batchBytes = dev.Usage().PeakAllocated, int64(t.variables[0].Value().MemSize()+t.variables[len(t.variables)-1].Value().MemSize())
	return s, err
}

// gpuFigures are none without a GPU or the test driver. PyTorch is a peer if python is not empty.
func gpuFigures(python string) (figures []figure) {
	if !hasGPU() {
		return nil
	}
	for _, c := range gpuCases {
		sample := sync.OnceValues(c.measure)
		add := func(what string, goal float64, of func(gpuSample) (float64, error)) {
			figures = append(figures, figure{Name: fmt.Sprintf("gpu: %s, batch %d: %s", c.name, c.batch, what), AtMost: goal, measure: func() (float64, error) {
				s, err := sample()
				if err != nil {
					return 0, err
				}
				return of(s)
			}})
		}
		add("MiB at the peak", noGoal, func(s gpuSample) (float64, error) { return float64(s.peak) / (1 << 20), nil })
		if c.peerPeak > 0 {
			add("peak over PyTorch's", c.peak, func(s gpuSample) (float64, error) { return float64(s.peak) / (1 << 20) / c.peerPeak, nil })
		}
		if testdriver.Loaded() {
			add("allocations and frees in a step", 0, func(s gpuSample) (float64, error) { return float64(s.MemoryCalls), nil })
			add("driver calls", 20, func(s gpuSample) (float64, error) { return float64(s.Calls), nil })
			add("kernels", c.launch, func(s gpuSample) (float64, error) { return float64(s.Kernels), nil })
			add("bytes copied besides the batch", 255, func(s gpuSample) (float64, error) { return float64(int64(s.BytesUp+s.BytesDown) - s.batchBytes), nil })
			continue
		}
		add("µs a step", noGoal, func(s gpuSample) (float64, error) { return s.micros, nil })
		if python != "" {
			add("time over eager PyTorch's", c.time, func(s gpuSample) (float64, error) { return c.overPeer(python, s) })
		}
	}
	return figures
}

func (c gpuCase) overPeer(python string, s gpuSample) (float64, error) {
	peer, losses, err := pytorch(python, peerJob{Device: "cuda", Warmup: gpuWarmup, Steps: gpuSteps}, c.design)
	if err != nil {
		return 0, err
	}
	if !slices.EqualFunc(s.losses, losses[:gpuWarmup], func(x, y float64) bool { return math.Abs(x-y) <= drift*slices.Max(losses) }) {
		return 0, fmt.Errorf("the first losses are %v, and PyTorch's %v", s.losses, losses[:gpuWarmup])
	}
	return s.micros / (peer.Time.Seconds() * 1e6), nil
}
