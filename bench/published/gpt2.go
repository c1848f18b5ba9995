package published

import (
	"context"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// GPT2 is a GPT-2 whose tensors have the names of the published file, which has no "transformer." prefix.
type GPT2 struct {
	Vocabulary int     `json:"vocab_size"`
	Positions  int     `json:"n_positions"`
	Layers     int     `json:"n_layer"`
	Heads      int     `json:"n_head"`
	Width      int     `json:"n_embd"`
	Eps        float64 `json:"layer_norm_epsilon"`
}

// Logits is a model.Build of the scores of the next token, of the shape (batch, vocabulary).
// Its inputs are the new ids (batch, time), their positions (time), the first of those, and each layer's keys and values.
func (c GPT2) Logits(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	ids, positions, at, cache := in[0], in[1], in[2], in[3:]
	table := g.Weight("wte.weight", nil, c.Vocabulary, c.Width)
	h := G.Must(nn.Embedding(table, ids))
	h = G.Must(nn.Add(h, G.Must(nn.Embedding(g.Weight("wpe.weight", nil, c.Positions, c.Width), positions))))
	for i := range c.Layers {
		name := fmt.Sprint("h.", i)
		options := nn.AttentionOptions{Causal: true, At: at, Keys: cache[2*i], Values: cache[2*i+1]}
		h = G.Must(nn.Add(h, c.attention(g, name+".attn", c.norm(g, name+".ln_1", h), options)))
		wide := G.Must(nn.GELUTanh(conv1D(g, name+".mlp.c_fc", c.norm(g, name+".ln_2", h), 4*c.Width)))
		h = G.Must(nn.Add(h, conv1D(g, name+".mlp.c_proj", wide, c.Width)))
	}
	last := reshaped(G.Must(nn.Narrow(h, 1, -1, 1)), h.Shape()[0], c.Width)
	logits, err := nn.Linear(c.norm(g, "ln_f", last), table, nil)
	return G.Nodes{logits}, err
}

func (c GPT2) attention(g *model.Graph, name string, x *G.Node, options nn.AttentionOptions) *G.Node {
	qkv := conv1D(g, name+".c_attn", x, 3*c.Width)
	heads := func(part int) *G.Node {
		h := G.Must(nn.Narrow(qkv, -1, part*c.Width, c.Width))
		return G.Must(G.Transpose(reshaped(h, x.Shape()[0], x.Shape()[1], c.Heads, c.Width/c.Heads), 0, 2, 1, 3))
	}
	h := G.Must(nn.Attention(heads(0), heads(1), heads(2), options))
	return conv1D(g, name+".c_proj", reshaped(G.Must(G.Transpose(h, 0, 2, 1, 3)), x.Shape()...), c.Width)
}

func (c GPT2) norm(g *model.Graph, name string, x *G.Node) *G.Node {
	return G.Must(nn.LayerNorm(x, g.Weight(name+".weight", nil, c.Width), g.Weight(name+".bias", nil, c.Width), c.Eps))
}

// conv1D is transformers' layer of that name: a linear layer whose weight is stored as (in, out).
func conv1D(g *model.Graph, name string, x *G.Node, out int) *G.Node {
	product := G.Must(nn.MatMul(x, g.Weight(name+".weight", nil, x.Shape()[2], out)))
	return G.Must(nn.Add(product, g.Weight(name+".bias", nil, out)))
}

func reshaped(x *G.Node, shape ...int) *G.Node { return G.Must(G.Reshape(x, shape)) }

// Sequence is a text that GPT-2 has read so far.
type Sequence struct {
	Cache  []tensor.Tensor // each layer's keys and values
	Length int             // the tokens in the cache
}

// NewSequence returns an empty sequence, with room for the longest text. Its cache belongs to the caller's scope.
func (c GPT2) NewSequence() *Sequence {
	cache := make([]tensor.Tensor, 2*c.Layers)
	for i := range cache {
		cache[i] = tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(1, c.Heads, c.Positions, c.Width/c.Heads))
	}
	return &Sequence{Cache: cache}
}

// Append adds tokens to s, and returns the scores of the next one. logits is a function of [GPT2.Logits].
func (s *Sequence) Append(ctx context.Context, logits *model.Func, ids []int64) (tensor.Tensor, error) {
	inputs := []tensor.Tensor{
		tensor.New(tensor.WithShape(1, len(ids)), tensor.WithBacking(ids)),
		tensor.New(tensor.WithShape(len(ids)), tensor.WithBacking(tensor.Range(tensor.Int, s.Length, s.Length+len(ids)))),
		tensor.New(tensor.FromScalar(s.Length)),
	}
	out, err := logits.Call(ctx, slices.Concat(inputs, s.Cache)...)
	if err != nil {
		return nil, err
	}
	s.Length += len(ids)
	return out[0], nil
}
