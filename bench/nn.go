package main

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// This file compares package nn with Gorgonia's own operations, both on a graph.Machine, and InPlace with its absence.

const mebibyte = 1 << 20

// layer is one function in a graph of its own. Its weights are the variables whose gradients it computes.
type layer struct {
	*network
	output *G.Node
	cost   *G.Node // nil if it runs only forward
}

// layerBuilder builds the same function, on the same numbers, with package nn or with Gorgonia's operations.
type layerBuilder func(withNN bool) layer

func emptyNetwork() *network { return &network{g: G.NewGraph(), random: seeded.New(1)} }

const attentionHeads, headWidth = 12, 64

// attentionLayer is not causal, since nn would then skip half of the work.
func attentionLayer(length int, withGradients bool) layerBuilder {
	return func(withNN bool) layer {
		l, shape := layer{network: emptyNetwork()}, tensor.Shape{1, attentionHeads, length, headWidth}
		operand := func() *G.Node { return l.learned(l.random.Normal(0, 1), shape...) }
		q, k, v := operand(), operand(), operand()
		if withNN {
			l.output = G.Must(nn.Attention(q, k, v, nn.AttentionOptions{}))
		} else {
			matrices := func(x *G.Node) *G.Node { return G.Must(G.Reshape(x, shape[1:])) }
			keys := G.Must(G.Transpose(matrices(k), 0, 2, 1))
			scores := times(G.Must(G.BatchedMatMul(matrices(q), keys)), 1/math.Sqrt(headWidth))
			l.output = G.Must(G.BatchedMatMul(G.Must(G.SoftMax(scores)), matrices(v)))
		}
		if withGradients {
			outputGradient := l.node("dy", l.random.Normal(0, 1), l.output.Shape()...)
			l.cost = G.Must(G.Sum(G.Must(G.HadamardProd(l.output, outputGradient))))
		}
		return l
	}
}

// lossLayer is a language model's last product and its cross-entropy. Gorgonia's operations take the labels as one-hot rows.
func lossLayer(rows, features, classes int) layerBuilder {
	return func(withNN bool) layer {
		l := layer{network: emptyNetwork()}
		x, w := l.learned(l.random.Normal(0, 1), rows, features), l.weight(1, classes, features)
		labels := make([]int, rows)
		for row := range labels {
			labels[row] = row * 7919 % classes
		}
		if withNN {
			l.cost = G.Must(nn.LinearCrossEntropy(x, w, G.NodeFromAny(l.g, tensor.New(tensor.WithBacking(labels)), G.WithName("labels"))))
		} else {
			ones := make([]float32, rows*classes)
			for row, label := range labels {
				ones[row*classes+label] = 1
			}
			oneHot := G.NodeFromAny(l.g, tensor.New(tensor.WithShape(rows, classes), tensor.WithBacking(ones)), G.WithName("labels"))
			logChances := G.Must(G.LogSoftMax(G.Must(G.Mul(x, G.Must(G.Transpose(w))))))
			l.cost = times(G.Must(G.Sum(G.Must(G.HadamardProd(logChances, oneHot)))), -1/float64(rows))
		}
		l.output = l.cost
		return l
	}
}

// compile makes a machine with Fast, since the nodes of nn always have that.
func (l layer) compile() (*graph.Machine, error) {
	if l.cost == nil {
		return graph.NewMachine(l.g, graph.Fast())
	}
	if _, err := G.Grad(l.cost, l.weights...); err != nil {
		return nil, err
	}
	return graph.NewMachine(l.g, graph.Fast(), graph.BindDualValues(l.weights...))
}

// resultBytes is the size of the output and of one gradient for each weight.
func (l layer) resultBytes() int64 {
	elements := l.output.Shape().TotalSize()
	if l.cost != nil {
		for _, w := range l.weights {
			elements += w.Shape().TotalSize()
		}
	}
	return 4 * int64(elements)
}

// results returns the gradients that the runs have added up, or the output if there are none.
func (l layer) results() (numbers []float32, err error) {
	if l.cost == nil {
		return slices.Clone(l.output.Value().Data().([]float32)), nil
	}
	for _, w := range l.weights {
		gradient, err := w.Grad()
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, gradient.Data().([]float32)...)
	}
	return numbers, nil
}

// workingMiB returns a layer's PeakBytes less its resultBytes. Nothing is subtracted for the inputs, which
// PeakBytes does not count. Nor does it count each thread's scratch memory, whose size docs/nn.md gives.
func workingMiB(l layer) (float64, error) {
	vm, err := l.compile()
	if err != nil {
		return 0, err
	}
	return float64(vm.Plan().PeakBytes-l.resultBytes()) / mebibyte, nil
}

// runTimeRatio runs two machines in turn, after a round to warm up. It returns the median of the first's time over the second's.
func runTimeRatio(machines [2]*graph.Machine, rounds, runsInARound int) (float64, error) {
	var ratios []float64
	for range 1 + rounds {
		var seconds [2]float64
		for i, vm := range machines {
			start := time.Now()
			for range runsInARound {
				if err := tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }); err != nil {
					return 0, err
				}
			}
			seconds[i] = time.Since(start).Seconds()
		}
		ratios = append(ratios, seconds[0]/seconds[1])
	}
	return slices.Sorted(slices.Values(ratios[1:]))[rounds/2], nil
}

// timeOverGorgonias returns the time of a layer with nn over that with Gorgonia's operations. It fails if their results differ.
func timeOverGorgonias(build layerBuilder, rounds int) (float64, error) {
	var machines [2]*graph.Machine
	var results [2][]float32
	for i, withNN := range []bool{true, false} {
		l := build(withNN)
		vm, err := l.compile()
		if err != nil {
			return 0, err
		}
		if err := vm.RunAll(); err != nil {
			return 0, err
		}
		if results[i], err = l.results(); err != nil {
			return 0, err
		}
		machines[i] = vm
	}
	tolerance := 1e-4 * float64(max(slices.Max(results[1]), -slices.Min(results[1])))
	for i, want := range results[1] {
		if got := results[0][i]; !(math.Abs(float64(got-want)) <= tolerance) {
			return 0, fmt.Errorf("number %d of the results is %v with nn, and %v with Gorgonia's operations", i, got, want)
		}
	}
	return runTimeRatio(machines, rounds, 1)
}

// cachedTokenRatio returns the time of attention for one token at a position of a large cache, over that in a small cache.
func cachedTokenRatio(at, large, small int) (ratio float64, err error) {
	var machines [2]*graph.Machine
	for i, most := range []int{large, small} {
		n := emptyNetwork()
		variable := func(name string, length int) *G.Node {
			return n.node(name, n.random.Normal(0, 1), 1, attentionHeads, length, headWidth)
		}
		position := G.NewScalar(n.g, G.Int, G.WithName("at"), G.WithValue(at))
		options := nn.AttentionOptions{Causal: true, Keys: variable("keys", most), Values: variable("values", most), At: position}
		G.Must(nn.Attention(variable("q", 1), variable("k", 1), variable("v", 1), options))
		if machines[i], err = graph.NewMachine(n.g, graph.EvalMode()); err != nil {
			return 0, err
		}
	}
	return runTimeRatio(machines, 21, 500)
}

// trainingPeakMiB returns the most tracked bytes that are added while 16 weights of 1 MiB take three steps of plain
// gradient descent, on a batch of 2. The weights themselves are not tracked, and that solver has no state.
func trainingPeakMiB(opts ...graph.Option) (float64, error) {
	if _, err := gc.Clean(); err != nil { // or freeing older garbage would hide a part of the peak
		return 0, err
	}
	gc.ResetPeaks()
	before := tidy.Memory().Bytes
	n := emptyNetwork()
	h := n.input(2, 512)
	for range 16 {
		h = G.Must(G.Tanh(n.dense(h, 1, 512)))
	}
	if _, err := G.Grad(G.Must(G.Mean(G.Must(G.Square(h)))), n.weights...); err != nil {
		return 0, err
	}
	vm, err := n.machine(true, opts...)
	if err != nil {
		return 0, err
	}
	defer runtime.KeepAlive(vm)
	solver := G.NewVanillaSolver()
	for range 3 {
		if err := vm.RunAll(); err != nil {
			return 0, err
		}
		if err := graph.Step(solver, G.NodesToValueGrads(n.weights)); err != nil {
			return 0, err
		}
	}
	return float64(tidy.Memory().PeakBytes-before) / mebibyte, nil
}

func nnFigures() (figures []figure) {
	add := func(name string, goal float64, measure func() (float64, error)) {
		figures = append(figures, figure{Name: "nn: " + name, AtMost: goal, measure: measure})
	}
	layers := []struct {
		name    string
		build   layerBuilder
		goalMiB float64
		isTimed bool
	}{
		{"attention, 2,048 tokens, forward", attentionLayer(2048, false), 8, true},
		{"attention, 2,048 tokens, with gradients", attentionLayer(2048, true), 16, true},
		{"attention, 4,096 tokens, with gradients", attentionLayer(4096, true), 32, false},
		{"loss, 1,024 tokens by 16,384 classes, with gradients", lossLayer(1024, 512, 16384), 12, true},
	}
	for _, l := range layers {
		name := "MiB beyond the results, " + l.name
		add(name, l.goalMiB, func() (float64, error) { return workingMiB(l.build(true)) })
		add(name+", on Gorgonia's operations", noGoal, func() (float64, error) { return workingMiB(l.build(false)) })
	}
	const training = "MiB tracked at the peak, 16 weights of 1 MiB, batch 2"
	add(training+", with InPlace", 19, func() (float64, error) { return trainingPeakMiB(graph.InPlace()) })
	add(training+", without InPlace", noGoal, func() (float64, error) { return trainingPeakMiB() })
	for _, l := range layers {
		if l.isTimed {
			add("time over that of Gorgonia's operations, "+l.name, noGoal, func() (float64, error) { return timeOverGorgonias(l.build, 7) })
		}
	}
	add("time of a token at position 63, in a cache of 8,192 over that in a cache of 64", noGoal, func() (float64, error) {
		return cachedTokenRatio(63, 8192, 64)
	})
	return figures
}
