package main

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

func trainings() []benchmark {
	training := func(name string, steps int, layers func(*network) *G.Node, g goal) benchmark {
		variants := contest(func(tidied bool) (harness.Program, error) { return train(layers, tidied) })
		return benchmark{harness.Workload{Name: name, Warmup: 5, Steps: steps, Variants: variants}, g}
	}
	return []benchmark{
		training("MLP 784-512-512-10, batch 64", 100, mlp, goal{0.85, 0.01, 0.7}),
		training("convnet, 16 and 32 filters, batch 32", 100, convnet, goal{0.9, 0.01, 0.5}),
		training("12 residual layers of width 64, batch 4,096", 40, residual, goal{0.9, 0.03, 0.35}),
	}
}

type network struct {
	g       *G.ExprGraph
	random  *seeded.Source
	weights G.Nodes
}

func (n *network) node(name string, init seeded.Init, shape ...int) *G.Node {
	return G.NewTensor(n.g, G.Float32, len(shape), G.WithName(name), G.WithShape(shape...), G.WithInit(init))
}

func (n *network) input(shape ...int) *G.Node { return n.node("x", n.random.Uniform(0, 1), shape...) }

func (n *network) weight(gain float64, shape ...int) *G.Node {
	w := n.node(fmt.Sprint("w", len(n.weights)), n.random.GlorotNormal(gain), shape...)
	n.weights = append(n.weights, w)
	return w
}

func (n *network) dense(x *G.Node, gain float64, width int) *G.Node {
	return G.Must(G.Mul(x, n.weight(gain, x.Shape()[1], width)))
}

func mlp(n *network) *G.Node {
	h := n.input(64, 784)
	for range 2 {
		h = G.Must(G.Rectify(n.dense(h, 1, 512)))
	}
	return n.dense(h, 1, 10)
}

func convnet(n *network) *G.Node {
	h := n.input(32, 1, 28, 28)
	for _, filters := range []int{16, 32} {
		h = G.Must(G.Conv2d(h, n.weight(1, filters, h.Shape()[1], 3, 3), tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
		h = G.Must(G.MaxPool2D(G.Must(G.Rectify(h)), tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	}
	return n.dense(G.Must(G.Reshape(h, tensor.Shape{32, 32 * 7 * 7})), 1, 10)
}

func residual(n *network) *G.Node {
	h := n.input(4096, 64)
	for range 12 {
		h = G.Must(G.Add(h, G.Must(G.Rectify(n.dense(h, 0.2, 64)))))
	}
	return n.dense(h, 0.5, 10)
}

// objective builds a network, its cost and its gradients. Each run stores the cost in loss.
func objective(layers func(*network) *G.Node) (n *network, loss *G.Value, err error) {
	n, loss = &network{g: G.NewGraph(), random: seeded.New(1)}, new(G.Value)
	guess := G.Must(G.SoftMax(layers(n)))
	y := n.node("y", n.random.Uniform(0, 0.2), guess.Shape()...)
	cost := G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(guess, y))))))
	G.Read(cost, loss)
	_, err = G.Grad(cost, n.weights...)
	return n, loss, err
}

func (n *network) machine(tidied bool) (G.VM, error) {
	if tidied {
		return graph.NewMachine(n.g, graph.BindDualValues(n.weights...))
	}
	return G.NewTapeMachine(n.g, G.BindDualValues(n.weights...)), nil
}

// train is one loop for both sides, which differ in the machine and the step.
func train(layers func(*network) *G.Node, tidied bool) (p harness.Program, err error) {
	n, loss, err := objective(layers)
	if err != nil {
		return p, err
	}
	solver, model := G.NewAdamSolver(), G.NodesToValueGrads(n.weights)
	step := solver.Step
	if tidied {
		step = func(model []G.ValueGrad) error { return graph.Step(solver, model) }
	}
	vm, err := n.machine(tidied)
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
