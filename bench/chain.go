package main

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// chain is x = x*b + a, four times, in float32.
type chain struct {
	size    int
	sweep   bool // after each round
	objects int  // small ones that stay live beside it
}

func chains() []benchmark {
	return []benchmark{
		chain{size: 256}.benchmark("chain, 256 elements", 200_000, goal{time: 0.95, heap: 0.3, peak: 1.05}),
		chain{size: 16 << 10}.benchmark("chain, 16 Ki", 5000, goal{time: 0.55, heap: 0.01, peak: 1.05}),
		chain{size: 1 << 20}.benchmark("chain, 1 Mi", 150, goal{time: 0.6, heap: 0.01, peak: 1.1}),
		chain{size: 8 << 20, sweep: true}.benchmark("chain, 8 Mi, Sweep after each round", 20, goal{time: 0.7, heap: 0.01, peak: 0.68}),
		changingShapes(),
		chain{size: 256 << 10, objects: 5e6}.benchmark("chain, 256 Ki, beside 5 million live small objects", 500, goal{time: 0.35, heap: 0.01, peak: 0.55}),
	}
}

func (c chain) benchmark(name string, steps int, g goal) benchmark {
	variants := append(contest(func(tidied bool) (harness.Program, error) {
		return c.program(c.plainOrTidy(tidied)), nil
	}), harness.Variant{Name: "WithReuse by hand", Stock: true, Setup: func() (harness.Program, error) {
		return c.program(c.byHand()), nil
	}})
	return benchmark{harness.Workload{Name: name, Warmup: steps / 10, Steps: steps, Variants: variants}, g}
}

// runner computes the chain and lends its result to use.
type runner func(use func([]float32)) error

type object struct {
	next *object
	data [3]int
}

var liveObjects []*object

func (c chain) program(run runner) harness.Program {
	liveObjects = make([]*object, c.objects)
	for i := range liveObjects {
		liveObjects[i] = &object{next: liveObjects[i/2], data: [3]int{i}}
	}
	var steps int
	var sample float64
	pick := func(result []float32) { steps++; sample = float64(result[steps%c.size]) }
	return harness.Program{
		Step: func() (float64, error) {
			err := run(pick)
			return sample, err
		},
		Final: func() (all []any, err error) {
			err = run(func(result []float32) { all = []any{slices.Clone(result)} })
			return all, err
		},
	}
}

func (c chain) inputs() (x, a, b *tensor.Dense) {
	uniform := seeded.New(1).Uniform(0.5, 1)
	next := func() *tensor.Dense { return tensor.New(tensor.WithBacking(uniform(tensor.Float32, c.size))) }
	return next(), next(), next()
}

func (c chain) plainOrTidy(tidied bool) runner {
	x0, a, b := c.inputs()
	body := func(s *tidy.Scope, use func([]float32)) (err error) {
		var x tensor.Tensor = x0
		for range 4 {
			if x, err = tensor.Mul(x, b); err != nil {
				return err
			}
			if x, err = tensor.Add(x, a); err != nil {
				return err
			}
			if c.sweep && s != nil {
				s.Sweep(x)
			}
		}
		use(x.(*tensor.Dense).Float32s())
		return nil
	}
	if !tidied {
		return func(use func([]float32)) error { return body(nil, use) }
	}
	tidy.Track(x0)
	return func(use func([]float32)) error {
		return tidy.Do(func(s *tidy.Scope) error { return body(s, use) })
	}
}

// byHand allocates nothing after its one buffer.
func (c chain) byHand() runner {
	x0, a, b := c.inputs()
	result := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(c.size))
	reuse := tensor.WithReuse(result)
	return func(use func([]float32)) error {
		x := x0
		for range 4 {
			if _, err := tensor.Mul(x, b, reuse); err != nil {
				return err
			}
			if _, err := tensor.Add(result, a, reuse); err != nil {
				return err
			}
			x = result
		}
		use(result.Float32s())
		return nil
	}
}
