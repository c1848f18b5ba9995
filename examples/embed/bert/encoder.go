package bert

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// Encoder returns a function that adds the model to a graph, for use in a [model.Build].
// names are those of [model.Weights.Names], which tell how the file spells its tensors.
//
// The function takes ids, integers of the shape (batch, time), and mask, floats of that shape that are 1 for a token and
// 0 for padding. mask may be nil. It returns the last hidden state, of the shape (batch, time, width).
// Every token is of type 0, and there is no dropout. It panics on a tensor of the wrong shape, which a Build reports as an error.
func (c Config) Encoder(names []string) (func(g *model.Graph, ids, mask *G.Node) (*G.Node, error), error) {
	if err := c.check(); err != nil {
		return nil, fmt.Errorf("bert: %w", err)
	}
	e := encoder{Config: c, scale: "weight", shift: "bias"}
	switch {
	case slices.Contains(names, "bert."+words): // saved with a task's head
		e.prefix = "bert."
	case !slices.Contains(names, words):
		return nil, fmt.Errorf("bert: the weights are not a BERT's: there is no tensor %q or %q", words, "bert."+words)
	}
	if slices.Contains(names, e.prefix+"embeddings.LayerNorm.gamma") { // converted from TensorFlow
		e.scale, e.shift = "gamma", "beta"
	}
	return e.build, nil
}

const words = "embeddings.word_embeddings.weight"

type encoder struct {
	Config
	prefix       string // of every tensor's name
	scale, shift string // the endings of a norm's two names
}

func (e encoder) build(g *model.Graph, ids, mask *G.Node) (*G.Node, error) {
	if ids.Dims() != 2 || ids.Shape()[1] > e.Positions {
		return nil, fmt.Errorf("bert: ids have the shape %v: want (batch, time), with a time of at most %d", ids.Shape(), e.Positions)
	}
	batch, time := ids.Shape()[0], ids.Shape()[1]
	var options nn.AttentionOptions
	if mask != nil {
		// The logarithm is 0 for a token, and -Inf for padding, which hides it.
		options.Mask = G.Must(G.Log(reshaped(mask, batch, 1, 1, time)))
	}
	types := e.weight(g, "embeddings.token_type_embeddings.weight", e.TokenTypes, e.Width)
	positions := e.weight(g, "embeddings.position_embeddings.weight", e.Positions, e.Width)
	h := G.Must(nn.Embedding(e.weight(g, words, e.Vocabulary, e.Width), ids))
	h = G.Must(nn.Add(h, G.Must(nn.Narrow(types, 0, 0, 1))))
	h = e.addNorm(g, "embeddings", h, G.Must(nn.Narrow(positions, 0, 0, time)))
	for i := range e.Layers {
		layer := fmt.Sprint("encoder.layer.", i)
		mixed := e.attention(g, layer+".attention.self", h, options)
		h = e.addNorm(g, layer+".attention.output", h, e.linear(g, layer+".attention.output.dense", mixed, e.Width))
		wide := G.Must(nn.GELU(e.linear(g, layer+".intermediate.dense", h, e.Intermediate)))
		h = e.addNorm(g, layer+".output", h, e.linear(g, layer+".output.dense", wide, e.Width))
	}
	return h, nil
}

func (e encoder) attention(g *model.Graph, name string, x *G.Node, options nn.AttentionOptions) *G.Node {
	heads := func(part string) *G.Node {
		h := reshaped(e.linear(g, name+part, x, e.Width), x.Shape()[0], x.Shape()[1], e.Heads, e.Width/e.Heads)
		return G.Must(G.Transpose(h, 0, 2, 1, 3))
	}
	h := G.Must(nn.Attention(heads(".query"), heads(".key"), heads(".value"), options))
	return reshaped(G.Must(G.Transpose(h, 0, 2, 1, 3)), x.Shape()...)
}

func (e encoder) linear(g *model.Graph, name string, x *G.Node, out int) *G.Node {
	return G.Must(nn.Linear(x, e.weight(g, name+".weight", out, x.Shape()[2]), e.weight(g, name+".bias", out)))
}

// addNorm returns the layer norm of a + b.
func (e encoder) addNorm(g *model.Graph, name string, a, b *G.Node) *G.Node {
	scale := e.weight(g, name+".LayerNorm."+e.scale, e.Width)
	shift := e.weight(g, name+".LayerNorm."+e.shift, e.Width)
	return G.Must(nn.LayerNorm(G.Must(nn.Add(a, b)), scale, shift, e.Eps))
}

func (e encoder) weight(g *model.Graph, name string, shape ...int) *G.Node {
	return g.Weight(e.prefix+name, nil, shape...)
}

func reshaped(x *G.Node, shape ...int) *G.Node { return G.Must(G.Reshape(x, shape)) }
