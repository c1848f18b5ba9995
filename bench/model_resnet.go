package main

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// smallResNet is a residual network with batch norm, of six basic blocks. A block that doubles the channels halves the
// image's sides. Its inputs are images and their labels, and its output is the cross-entropy of ten classes.
func smallResNet() model.Build {
	glorot := seeded.New(1).GlorotNormal(1)
	return func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		convNorm := func(name string, x *G.Node, channels, window, stride int) *G.Node {
			filters := g.Weight(name+".filters", glorot, channels, x.Shape()[1], window, window)
			options := nn.ConvOptions{Stride: [2]int{stride, stride}, Padding: [2]int{window / 2, window / 2}}
			h := G.Must(nn.Conv2d(x, filters, nil, options))
			scale, bias := g.Weight(name+".scale", G.Ones(), channels), g.Weight(name+".bias", G.Zeroes(), channels)
			mean, variance := g.State(name+".running_mean", G.Zeroes(), channels), g.State(name+".running_var", G.Ones(), channels)
			return G.Must(nn.BatchNorm(h, scale, bias, mean, variance, nn.NormOptions{}))
		}
		x := G.Must(G.Rectify(convNorm("first", in[0], 16, 3, 1)))
		for i, channels := range []int{16, 16, 32, 32, 64, 64} {
			block, stride := fmt.Sprint("blocks.", i, "."), channels/x.Shape()[1]
			h := G.Must(G.Rectify(convNorm(block+"a", x, channels, 3, stride)))
			h = convNorm(block+"b", h, channels, 3, 1)
			if stride != 1 {
				x = convNorm(block+"shortcut", x, channels, 1, stride)
			}
			x = G.Must(G.Rectify(G.Must(nn.Add(h, x))))
		}
		batch, channels := x.Shape()[0], x.Shape()[1]
		means := G.Must(G.Mean(G.Must(G.Reshape(x, tensor.Shape{batch, channels, x.Shape()[2] * x.Shape()[3]})), 2))
		logits := G.Must(nn.Linear(means, g.Weight("classes.weight", glorot, 10, channels), g.Weight("classes.bias", G.Zeroes(), 10)))
		cost, err := nn.CrossEntropy(logits, in[1])
		return G.Nodes{cost}, err
	}
}

// smallResNetInputs returns random grey images of 28 by 28, and random labels.
func smallResNetInputs(batch int) []tensor.Tensor {
	return []tensor.Tensor{randomImages(batch, 1, 28, 28), tensor.New(tensor.WithBacking(randomTokens(batch, 10)))}
}

func randomImages(shape ...int) tensor.Tensor {
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(seeded.New(2).Normal(0, 1)(G.Float32, shape...)))
}
