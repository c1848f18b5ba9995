package model

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/internal/executor"
)

// Func is a model as a function of tensors of any shapes, in eval mode. It is safe on any number of goroutines, beside one that trains.
type Func struct {
	function `tidy:"-"`
}

type function struct {
	compiler
	seed  uint64
	calls atomic.Uint64 // its position in the random stream
}

// Func returns the function that b builds. Its options may be graph.Fast, Seed, Budget, WithNaNWatch and WithInfWatch.
// A mistake in the arguments is the error of every call.
func (w *Weights) Func(b Build, opts ...graph.Option) *Func {
	f := new(Func)
	f.err = f.init(w, b, opts)
	f.seed = f.firstSeed()
	return f
}

// firstSeed returns the seed of the options, or a random one.
func (c *compiler) firstSeed() uint64 {
	if c.settings.Seed != nil {
		return *c.settings.Seed
	}
	return rand.Uint64()
}

// randomKey returns the key of a run's random numbers, as a graph.Machine with the same seed and count of runs would have it.
func randomKey(seed, runs uint64) uint64 { return kernel.Mix(seed) + runs }

// Call computes the outputs, which are on the host and belong to the caller's scope. A scalar output is a scalar tensor.
// It sees the weights as they are before a trainer's step or after it, and never between. It stops between two steps of its plan once ctx is done.
//
// The inputs are dense tensors of real numbers or bools, on the host or on the weights' device. They stay the caller's, and only one that is an
// attention's cache is written. A cache must be contiguous, and on the weights' device.
func (f *Func) Call(ctx context.Context, inputs ...tensor.Tensor) (outputs []tensor.Tensor, err error) {
	for err = checkContext(ctx); err == nil; {
		if outputs, err = f.try(ctx, inputs); !errors.Is(err, errMoved) {
			break
		}
		err = nil
	}
	return outputs, failure("Call", err)
}

func (f *Func) try(ctx context.Context, inputs []tensor.Tensor) (outputs []tensor.Tensor, err error) {
	s, err := f.shapeFor(inputs, nil)
	if err == nil {
		err = f.weights.fetch(s, false)
	}
	if err == nil {
		err = f.weights.initialise(false, s.entries...)
	}
	if err != nil {
		return nil, err
	}
	err = f.weights.reading(func() (err error) {
		if s.HasCalls() {
			f.weights.callbacks.enter(true)
			defer f.weights.callbacks.leave()
		}
		outputs, err = f.weights.run(s, inputs, executor.Invocation{Context: ctx, RandomKey: randomKey(f.seed, f.calls.Add(1)-1)}, false)
		return err
	})
	return outputs, err
}

// Plan describes a call on inputs of these shapes and types. It runs nothing, and initialises no weight.
func (f *Func) Plan(inputs ...tensor.Tensor) (p graph.Plan, err error) {
	s, err := f.shapeFor(inputs, nil)
	if err == nil {
		p, err = s.plan()
	}
	return p, failure("Plan", err)
}
