package main

import (
	"math/rand/v2"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy"
)

// changingShapes fills six tensors of random lengths in each step, so that few fit an idle buffer exactly.
func changingShapes() benchmark {
	variants := contest(func(tidied bool) (harness.Program, error) {
		r := rand.New(rand.NewPCG(1, 0))
		step := func(create func(...tensor.ConsOpt) *tensor.Dense) (sum float64) {
			var all [6][]float32
			for i := range all {
				all[i] = create(tensor.Of(tensor.Float32), tensor.WithShape(2+r.IntN(8<<20-1))).Float32s()
				kernel.Fill(all[i], r.Float32())
			}
			for _, data := range all {
				sum += float64(data[len(data)-1])
			}
			return sum
		}
		return harness.Program{Step: func() (float64, error) {
			if !tidied {
				return step(tensor.New), nil
			}
			return tidy.Tidy(func(*tidy.Scope) (float64, error) { return step(tidy.New), nil })
		}}, nil
	})
	return benchmark{harness.Workload{Name: "six tensors of up to 32 MiB, in changing shapes", Warmup: 5, Steps: 200, Variants: variants}, goal{peak: 1.5}}
}
