package main

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

const features, hidden, classes = 4, 512, 3

// newClassifier returns a function from any number of rows to each one's probabilities.
// Its weights are random here, where a real server would load them.
func newClassifier() *model.Func {
	glorot := seeded.New(1).GlorotNormal(1)
	return model.New(G.Float32).Func(func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		h := G.Must(G.Tanh(G.Must(nn.MatMul(in[0], g.Weight("w0", glorot, features, hidden)))))
		h = G.Must(G.Tanh(G.Must(nn.MatMul(h, g.Weight("w1", glorot, hidden, hidden)))))
		probabilities, err := G.SoftMax(G.Must(nn.MatMul(h, g.Weight("w2", glorot, hidden, classes))))
		return G.Nodes{probabilities}, err
	}, graph.WithNaNWatch())
}
