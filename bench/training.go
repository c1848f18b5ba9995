package main

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// The places of a training workload's variants after those of contest.
const fastRow, peerRow = 3, 4

// drift is how far another rounding may take a loss in a hundred steps of Adam, over the greatest loss.
const drift = 0.02

// trainings has PyTorch as a peer if python is not empty.
func trainings(python string) []benchmark {
	training := func(name string, steps int, d design, g goal) benchmark {
		w := harness.Workload{Name: name, Warmup: 5, Steps: steps}
		w.Variants = append(contest(func(tidied bool) (harness.Program, error) { return train(d, tidied) }),
			harness.Variant{Name: "tensortidy, Fast", Tolerance: drift, Setup: func() (harness.Program, error) { return train(d, true, graph.Fast()) }})
		if python != "" {
			w.Variants = append(w.Variants, harness.Variant{Name: "PyTorch", Tolerance: drift, Peer: func() (harness.Sample, []float64, error) {
				return pytorch(python, peerJob{Device: "cpu", Warmup: w.Warmup, Steps: steps}, d)
			}})
		}
		return benchmark{w, g}
	}
	return []benchmark{
		training("MLP 784-512-512-10, batch 64", 100, mlp, goal{0.15, 0.002, 0.6, 0.7}),
		training("convnet, 16 and 32 filters, batch 32", 100, convnet, goal{0.15, 0.002, 0.4, 0.9}),
		training("12 residual layers of width 64, batch 4,096", 40, residual, goal{0.11, 0.002, 0.2, 0.7}),
		training("transformer, 2 blocks of width 128, batch 8 by 64", 40, transformer, goal{0.17, 0.002, 0.3, 1}),
	}
}

func (n *network) machine(tidied bool, opts ...graph.Option) (G.VM, error) {
	if tidied {
		return graph.NewMachine(n.g, append(opts, graph.BindDualValues(n.weights...))...)
	}
	return G.NewTapeMachine(n.g, G.BindDualValues(n.weights...)), nil
}

// train is one loop for both sides, which differ in the machine and the step.
func train(d design, tidied bool, opts ...graph.Option) (p harness.Program, err error) {
	n, loss, err := objective(d)
	if err != nil {
		return p, err
	}
	solver, model := G.NewAdamSolver(), G.NodesToValueGrads(n.weights)
	step := solver.Step
	if tidied {
		step = func(model []G.ValueGrad) error { return graph.Step(solver, model) }
	}
	vm, err := n.machine(tidied, opts...)
	p.Step = func() (float64, error) {
		defer vm.Reset()
		if err := vm.RunAll(); err != nil {
			return 0, err
		}
		return float64((*loss).Data().(float32)), step(model)
	}
	p.Final = func() (weights []any, err error) {
		for _, w := range n.weights {
			weights = append(weights, w.Value().Data())
		}
		return weights, vm.Close()
	}
	return p, err
}
