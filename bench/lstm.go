package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// lstm predicts characters as Gorgonia's charRNN does, and at its sizes: a vector at a time, with
// new nodes for each sentence in one growing graph.
type lstm struct {
	g       *G.ExprGraph
	weights G.Nodes
	gates   [4]struct{ input, hidden, bias *G.Node }

	embedding, decoder, decoderBias, zeros *G.Node
}

const letters, embedded, hiddenUnits, sentence = 64, 10, 100, 40

func newLSTM() *lstm {
	m, random := &lstm{g: G.NewGraph()}, seeded.New(1)
	weight := func(shape ...int) *G.Node {
		w := G.NewTensor(m.g, G.Float32, len(shape), G.WithName(fmt.Sprint("w", len(m.weights))), G.WithShape(shape...), G.WithInit(random.Normal(0, 0.08)))
		m.weights = append(m.weights, w)
		return w
	}
	for i := range m.gates {
		m.gates[i].input, m.gates[i].hidden, m.gates[i].bias = weight(hiddenUnits, embedded), weight(hiddenUnits, hiddenUnits), weight(hiddenUnits)
	}
	m.embedding, m.decoder, m.decoderBias = weight(letters, embedded), weight(letters, hiddenUnits), weight(letters)
	m.zeros = G.NewVector(m.g, G.Float32, G.WithName("zeros"), G.WithShape(hiddenUnits), G.WithInit(G.Zeroes()))
	return m
}

// cost adds the nodes for a random sentence.
func (m *lstm) cost(r *rand.Rand) (cost *G.Node) {
	add, times := func(a, b *G.Node) *G.Node { return G.Must(G.Add(a, b)) }, func(a, b *G.Node) *G.Node { return G.Must(G.HadamardProd(a, b)) }
	h, cell, letter := m.zeros, m.zeros, r.IntN(letters)
	for range sentence {
		x := G.Must(G.Slice(m.embedding, G.S(letter)))
		gate := func(i int, f func(*G.Node) (*G.Node, error)) *G.Node {
			return G.Must(f(add(add(G.Must(G.Mul(m.gates[i].input, x)), G.Must(G.Mul(m.gates[i].hidden, h))), m.gates[i].bias)))
		}
		cell = add(times(gate(0, G.Sigmoid), cell), times(gate(1, G.Sigmoid), gate(2, G.Tanh)))
		h, letter = times(gate(3, G.Sigmoid), G.Must(G.Tanh(cell))), r.IntN(letters)
		chances := G.Must(G.SoftMax(add(G.Must(G.Mul(m.decoder, h)), m.decoderBias)))
		surprise := G.Must(G.Neg(G.Must(G.Log(G.Must(G.Slice(chances, G.S(letter)))))))
		if cost == nil {
			cost = surprise
		} else {
			cost = add(cost, surprise)
		}
	}
	return cost
}

// sentenceCost is that of one step, from making the machine to the end of the solver's step.
type sentenceCost struct {
	seconds, heapBytes, loss float64
	building                 float64 // the seconds before that, in which Gorgonia made the nodes and the subgraph
}

func (m *lstm) step(r *rand.Rand, solver G.Solver, tidied bool) (c sentenceCost, err error) {
	start := time.Now()
	cost := m.cost(r)
	sub, model := m.g.SubgraphRoots(cost), G.NodesToValueGrads(m.weights)
	c.building = time.Since(start).Seconds()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start = time.Now()
	if tidied {
		var vm *graph.Machine
		if vm, err = graph.NewMachine(sub, graph.Backprop(cost, m.weights...)); err == nil {
			err = vm.RunAll()
		}
		if err == nil {
			err = graph.Step(solver, model)
		}
	} else if err = G.NewLispMachine(sub).RunAll(); err == nil {
		err = solver.Step(model)
	}
	c.seconds = time.Since(start).Seconds()
	runtime.ReadMemStats(&after)
	if c.heapBytes = float64(after.TotalAlloc - before.TotalAlloc); err == nil {
		c.loss = float64(cost.Value().Data().(float32))
	}
	tensor.DontUsePool()     // to which this would give a tensor twice
	m.g.UnbindAllNonInputs() // or the LispMachine would add to the gradients of nodes that sentences share
	return c, err
}

// lstmCosts trains on the LispMachine and on ours in turn, a sentence at a time, and compares their losses.
func lstmCosts(sentences int) (costs [2][]sentenceCost, err error) {
	defer tensor.DontUsePool()
	models, solvers := [2]*lstm{newLSTM(), newLSTM()}, [2]G.Solver{}
	for i := range sentences {
		for side, m := range models {
			if tensor.DontUsePool(); side == 0 {
				tensor.UsePool() //tidyvet:ignore as in a program that does not import tidy
			}
			if i == 0 {
				solvers[side] = G.NewRMSPropSolver(G.WithLearnRate(0.001), G.WithL2Reg(1e-6), G.WithClip(5))
			}
			c, err := m.step(rand.New(rand.NewPCG(uint64(i), 1)), solvers[side], side == 1)
			if err != nil {
				return costs, err
			}
			costs[side] = append(costs[side], c)
		}
		if stock, ours := costs[0][i].loss, costs[1][i].loss; !(math.Abs(ours/stock-1) < 1e-3) {
			return costs, fmt.Errorf("the loss of sentence %d is %v on the LispMachine, and %v with Backprop", i+1, stock, ours)
		}
	}
	return costs, nil
}

func lstmFigures() []figure {
	const sentences = 60
	all := sync.OnceValues(func() ([2][]sentenceCost, error) { return lstmCosts(sentences) })
	ratio := func(name string, goal float64, of func(costs [2][]sentenceCost, i int) float64) figure {
		return figure{Name: "lstm: " + name, AtMost: goal, measure: func() (float64, error) {
			costs, err := all()
			if err != nil {
				return 0, err
			}
			var ratios []float64
			for i := range sentences {
				ratios = append(ratios, of(costs, i))
			}
			slices.Sort(ratios)
			return ratios[sentences/2], nil
		}}
	}
	return []figure{
		ratio("time over the LispMachine's", 0.5, func(c [2][]sentenceCost, i int) float64 { return c[1][i].seconds / c[0][i].seconds }),
		ratio("heap bytes over the LispMachine's", 0.1, func(c [2][]sentenceCost, i int) float64 { return c[1][i].heapBytes / c[0][i].heapBytes }),
		ratio("milliseconds a sentence", noGoal, func(c [2][]sentenceCost, i int) float64 { return 1000 * c[1][i].seconds }),
		ratio("MiB of heap a sentence", noGoal, func(c [2][]sentenceCost, i int) float64 { return c[1][i].heapBytes / (1 << 20) }),
		ratio("time of the last ten sentences over the first ten's", 1.3, func(c [2][]sentenceCost, i int) float64 {
			return c[1][sentences-10+i%10].seconds / c[1][i/(sentences/10)].seconds
		}),
		ratio("Gorgonia's time to build the last ten over the first ten's", noGoal, func(c [2][]sentenceCost, i int) float64 {
			return c[1][sentences-10+i%10].building / c[1][i/(sentences/10)].building
		}),
	}
}
