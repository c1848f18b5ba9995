package main

import (
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// The model's sizes. It sees a window of so many characters.
const window, width, heads, blocks = 64, 128, 4, 6

// transformer builds the model's graphs.
type transformer struct {
	alphabet int
	random   *seeded.Source
}

// cost is a model.Build of the loss. Its inputs are letters, their positions, and the letter that follows each.
func (m transformer) cost(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	cost, err := nn.CrossEntropy(m.logits(g, in[0], in[1], nil), in[2])
	return G.Nodes{cost}, err
}

// logits scores every letter as the next one. letters is (batch, time), and positions is (time).
// cache is nil, or the position to write at, followed by each block's keys and values.
func (m transformer) logits(g *model.Graph, letters, positions *G.Node, cache G.Nodes) *G.Node {
	h := G.Must(nn.Embedding(g.Weight("embedding", m.random.Normal(0, 0.3), m.alphabet, width), letters))
	table := reshaped(g.Weight("positions", m.random.Normal(0, 0.3), window*width), window, width)
	h = G.Must(nn.Add(h, G.Must(nn.Embedding(table, positions))))
	for i := range blocks {
		name, options := fmt.Sprint("block", i, "."), nn.AttentionOptions{Causal: true}
		if cache != nil {
			options.At, options.Keys, options.Values = cache[0], cache[1+2*i], cache[2+2*i]
		}
		h = G.Must(nn.Add(h, m.attention(g, name, rmsNorm(g, name+"norm0", h), options)))
		wide := G.Must(G.Rectify(m.dense(g, name+"up", rmsNorm(g, name+"norm1", h), 1, 4*width)))
		h = G.Must(nn.Add(h, m.dense(g, name+"down", wide, 0.3, width)))
	}
	return m.dense(g, "out", rmsNorm(g, "norm", h), 0.3, m.alphabet)
}

// dense multiplies x by a matrix of the shape (in, out), which is how checkpoints hold it.
// nn.Linear takes (out, in), so it would transpose a square one with no error.
func (m transformer) dense(g *model.Graph, name string, x *G.Node, gain float64, out int) *G.Node {
	return G.Must(nn.MatMul(x, g.Weight(name, m.random.GlorotNormal(gain), x.Shape()[2], out)))
}

func (m transformer) attention(g *model.Graph, name string, x *G.Node, options nn.AttentionOptions) *G.Node {
	split := func(part string) *G.Node {
		h := reshaped(m.dense(g, name+part, x, 1, width), x.Shape()[0], x.Shape()[1], heads, width/heads)
		return G.Must(G.Transpose(h, 0, 2, 1, 3))
	}
	h := G.Must(nn.Attention(split("queries"), split("keys"), split("values"), options))
	return m.dense(g, name+"mix", reshaped(G.Must(G.Transpose(h, 0, 2, 1, 3)), x.Shape()...), 0.3, width)
}

func rmsNorm(g *model.Graph, name string, x *G.Node) *G.Node {
	return G.Must(nn.RMSNorm(x, g.Weight(name, G.Ones(), width), 1e-5))
}

func reshaped(x *G.Node, shape ...int) *G.Node { return G.Must(G.Reshape(x, shape)) }
