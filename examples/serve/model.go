package main

import (
	"context"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

const features, hidden, classes = 4, 512, 3

// model is the weights of each layer. They are random here, where a real server
// would load them. No run writes to them, so they need no lock.
type model []*tensor.Dense

func newModel() (m model) {
	glorot := seeded.New(1).GlorotNormal(1)
	for _, shape := range [][]int{{features, hidden}, {hidden, hidden}, {hidden, classes}} {
		m = append(m, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(glorot(tensor.Float32, shape...))))
	}
	return m
}

// predict returns each row's probabilities. Its tensors belong to the caller's scope.
// It stops if the client goes away.
func (m model) predict(ctx context.Context, rows [][]float32) ([][]float32, error) {
	x := tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(len(rows), features))
	for i, row := range rows {
		copy(x.Float32s()[i*features:], row)
	}
	g := G.NewGraph()
	h := G.NodeFromAny(g, x, G.WithName("x"))
	for i, w := range m {
		if i > 0 {
			h = G.Must(G.Tanh(h))
		}
		h = G.Must(G.Mul(h, G.NodeFromAny(g, w, G.WithName(fmt.Sprint("w", i)))))
	}
	out := G.Must(G.SoftMax(h))
	vm, err := graph.NewMachine(g, graph.WithNaNWatch())
	if err != nil {
		return nil, err
	}
	if err := vm.Run(ctx); err != nil {
		return nil, err
	}
	return slices.Collect(slices.Chunk(out.Value().Data().([]float32), classes)), nil
}
