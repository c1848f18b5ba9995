package main

import (
	"errors"
	"fmt"
	"math"
	"os"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/inspect"
)

// outcome is what one training run reports.
type outcome struct {
	LossBits []uint32 // of each step
	Accuracy float64
	Sample   harness.Sample
	GPUPeak  int64 // allocated bytes
}

// backend is all that differs between the two runs.
type backend struct {
	machine func(g *G.ExprGraph, weights ...*G.Node) (G.VM, error)
	step    func(G.VM, G.Solver, []G.ValueGrad) error
}

var stock = backend{
	machine: func(g *G.ExprGraph, weights ...*G.Node) (G.VM, error) {
		tensor.UsePool() //tidyvet:ignore as in a program that does not import tidy
		return G.NewTapeMachine(g, G.BindDualValues(weights...)), nil
	},
	step: func(vm G.VM, solver G.Solver, model []G.ValueGrad) error {
		defer vm.Reset()
		if err := vm.RunAll(); err != nil {
			return err
		}
		return solver.Step(model)
	},
}

func tidied(dev *cuda.Device) backend {
	return backend{func(g *G.ExprGraph, weights ...*G.Node) (G.VM, error) { return machineOn(dev, g, weights...) }, tidiedStep}
}

func machineOn(dev *cuda.Device, g *G.ExprGraph, weights ...*G.Node) (*graph.Machine, error) {
	if err := graph.Move(dev, weights...); err != nil {
		return nil, err
	}
	return graph.NewMachine(g, graph.On(dev), graph.BindDualValues(weights...))
}

func tidiedStep(vm G.VM, solver G.Solver, model []G.ValueGrad) error {
	// Stop while there is still memory to save the weights in.
	if stop, ok := errors.AsType[*gc.StopError](gc.Guard()); ok {
		return stop
	}
	// The scopes are needed only to name the parts of the -report timeline.
	if err := tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }, tidy.Name("forward and backward")); err != nil {
		return err
	}
	return tidy.Do(func(*tidy.Scope) error { return graph.Step(solver, model) }, tidy.Name("solver"))
}

func (s settings) open() (*cuda.Device, error) {
	if s.gpu {
		return cuda.Open(cuda.RequireGPU())
	}
	return cuda.Open(cuda.ForceHost())
}

func (s settings) progress(step int, loss float32) {
	if step%max(s.steps/5, 1) == 0 {
		fmt.Fprintf(os.Stderr, "  step %4d of %d, loss %.6f\n", step, s.steps, loss)
	}
}

func newSolver() G.Solver { return G.NewAdamSolver(G.WithLearnRate(0.003)) }

func trainTidied(s settings) (outcome, error) {
	dev, err := s.open()
	if err != nil {
		return outcome{}, err
	}
	o, err := train(tidied(dev), s)
	if dev.IsGPU() {
		o.GPUPeak = dev.Usage().PeakAllocated
	}
	return o, errors.Join(err, dev.Close())
}

func train(b backend, s settings) (o outcome, err error) {
	trainSet, testSet, err := s.load()
	if err != nil {
		return o, err
	}
	m, err := newModel(s.seed)
	if err != nil {
		return o, err
	}
	vm, err := b.machine(m.g, m.weights...)
	if err != nil {
		return o, err
	}
	solver, model := newSolver(), G.NodesToValueGrads(m.weights)

	var recorder *inspect.Recorder
	if s.report != "" {
		recorder = inspect.Record()
	}
	meter := harness.NewMeter(s.steps)
	for step := 1; step <= s.steps; step++ {
		m.feed(trainSet, (step-1)*batch)
		if err := b.step(vm, solver, model); err != nil {
			return o, fmt.Errorf("step %d: %w", step, err)
		}
		loss := m.loss.Data().(float32)
		o.LossBits = append(o.LossBits, math.Float32bits(loss))
		s.progress(step, loss)
		meter.Lap()
	}
	o.Sample = meter.Sample()
	if recorder != nil {
		if err := writeTimeline(recorder, s.report); err != nil {
			return o, err
		}
	}

	forward, err := b.machine(m.g.SubgraphRoots(m.guess))
	if err == nil {
		o.Accuracy, err = m.accuracy(forward, testSet)
	}
	return o, err
}

func writeTimeline(r *inspect.Recorder, name string) error {
	r.Stop()
	f, err := os.Create(name)
	if err != nil {
		return err
	}
	return errors.Join(r.WriteTimeline(f), f.Close())
}
