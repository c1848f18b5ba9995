package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// budgets compare training within a budget to training with none. The first budget of each has the goal.
func budgets() []benchmark {
	budget := func(name string, d design, steps int, goalTime float64, percents ...float64) benchmark {
		// Every variant finds the plain peak first, so that its peak RSS has the same share of that.
		variant := func(name string, percent float64) harness.Variant {
			return harness.Variant{Name: name, Setup: func() (harness.Program, error) {
				_, plain, err := plainPeak(d)
				switch {
				case err != nil:
					return harness.Program{}, err
				case percent == 0:
					return train(d, true)
				}
				return train(d, true, graph.Budget(int64(float64(plain)*percent/100)))
			}}
		}
		w := harness.Workload{Name: "budget: " + name, Warmup: 2, Steps: steps, Variants: []harness.Variant{variant("no budget", 0)}}
		for _, percent := range percents {
			w.Variants = append(w.Variants, variant(fmt.Sprintf("%g%% of the peak", percent), percent))
		}
		return benchmark{w, goal{time: goalTime}}
	}
	return []benchmark{
		budget("48 residual layers of width 64, batch 4,096", residual.sized(4096, 48), 20, 1.4, 45, 70, 30, 20), // 45% is under 28 MiB
		budget("transformer, 12 blocks, batch 32 by 64", transformer.sized(32, 12), 5, 1.4, 33.3, 70, 50, 20, 12),
		budget("RNN of 1,000 steps, width 128, batch 64", rnn, 8, 1.7, 20, 70, 45, 10, 6),
	}
}

func plainPeak(d design) (*network, int64, error) {
	n, _, err := objective(d)
	if err != nil {
		return nil, 0, err
	}
	vm, err := graph.NewMachine(n.g, graph.BindDualValues(n.weights...))
	if err != nil {
		return nil, 0, err
	}
	return n, vm.Plan().PeakBytes, nil
}

// planningTime returns the median seconds of NewMachine for an RNN of about so many nodes, in a fifth of its peak.
func planningTime(nodes int) (float64, error) {
	const nodesInAStep = 14
	n, plain, err := plainPeak(rnn.sized(64, nodes/nodesInAStep+1))
	var times []float64
	for err == nil && len(times) < 5 {
		forgetPlans()
		start := time.Now()
		_, err = n.machine(true, graph.Budget(plain/5))
		times = append(times, time.Since(start).Seconds())
	}
	if err != nil {
		return 0, err
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}

func budgetFigures() []figure {
	return []figure{
		{Name: "budget: seconds to plan 10,000 nodes", AtMost: 1, measure: func() (float64, error) { return planningTime(10_000) }},
		{Name: "budget: time to plan 40,000 nodes over that for 10,000", AtMost: 6, measure: func() (float64, error) {
			small, err := planningTime(10_000)
			if err != nil {
				return 0, err
			}
			large, err := planningTime(40_000)
			return large / small, err
		}},
	}
}
