package main

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// This file has the MLP and the convnet of networks.go, written with packages model and nn. The inputs of
// each are a batch of images and their targets, and the output is the squared error of the softmax.

func mlpModel() model.Build {
	glorot := seeded.New(1).GlorotNormal(1)
	return func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		h := in[0]
		for i := range 2 {
			w := g.Weight(fmt.Sprint("hidden.", i), glorot, mlp.size, h.Shape()[1])
			h = G.Must(G.Rectify(G.Must(nn.Linear(h, w, nil))))
		}
		return classify(g, glorot, h, in[1])
	}
}

func convnetModel() model.Build {
	glorot := seeded.New(1).GlorotNormal(1)
	return func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		h := in[0]
		for i, filters := range []int{16, 32} {
			w := g.Weight(fmt.Sprint("hidden.", i), glorot, filters, h.Shape()[1], 3, 3)
			h = G.Must(G.Rectify(G.Must(nn.Conv2d(h, w, nil, nn.ConvOptions{Padding: [2]int{1, 1}}))))
			h = G.Must(G.MaxPool2D(h, tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
		}
		return classify(g, glorot, G.Must(G.Reshape(h, tensor.Shape{h.Shape()[0], 32 * 7 * 7})), in[1])
	}
}

// classify adds the last layer and the cost.
func classify(g *model.Graph, init G.InitWFn, h, targets *G.Node) (G.Nodes, error) {
	logits := G.Must(nn.Linear(h, g.Weight("classes", init, 10, h.Shape()[1]), nil))
	cost, err := G.Mean(G.Must(G.Square(G.Must(G.Sub(G.Must(G.SoftMax(logits)), targets)))))
	return G.Nodes{cost}, err
}

// classifierInputs returns random images of the given shape, whose first axis is the batch, and random targets.
func classifierInputs(shape ...int) []tensor.Tensor {
	random := seeded.New(2)
	uniform := func(high float64, shape ...int) tensor.Tensor {
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(random.Uniform(0, high)(G.Float32, shape...)))
	}
	return []tensor.Tensor{uniform(1, shape...), uniform(0.2, shape[0], 10)}
}
