package main

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/examples/embed/bert"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
)

// embedder turns texts into vectors.
type embedder struct {
	*tokenizer
	pooling
	weights     *model.Weights
	pooled      *model.Func // from ids and a mask, each (batch, time), to (batch, width)
	batchTokens int         // the most that a batch may have, with its padding
}

// openEmbedder opens the model in folder. The caller closes its weights.
func openEmbedder(folder string) (*embedder, error) {
	config, err := bert.ReadConfig(folder)
	if err != nil {
		return nil, err
	}
	e := new(embedder)
	if e.tokenizer, err = readTokenizer(folder, config); err != nil {
		return nil, err
	}
	if e.pooling, err = readPooling(folder); err != nil {
		return nil, err
	}
	if e.weights, err = model.Open(folder, G.Float32); err != nil {
		return nil, err
	}
	encode, err := config.Encoder(e.weights.Names())
	if err != nil {
		return nil, errors.Join(err, e.weights.Close())
	}
	e.pooled = e.weights.Func(func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		hidden := G.Must(encode(g, in[0], in[1]))
		if e.first {
			return G.Nodes{G.Must(bert.FirstPooled(hidden))}, nil
		}
		return G.Nodes{G.Must(bert.MeanPooled(hidden, in[1]))}, nil
	})
	return e, nil
}

// line is one text on its way to a vector.
type line struct {
	number int
	text   string
	ids    []int32
	vector []float32
}

// embed sets the vector of each line. It batches lines of like length, so that
// little is padding, and calls done with the size of each batch.
func (e *embedder) embed(ctx context.Context, lines []*line, done func(count int)) error {
	byTime := map[int][]*line{}
	for _, l := range lines {
		time := min((len(l.ids)+7)/8*8, e.longest) // rounded up, since each new shape needs a new plan
		byTime[time] = append(byTime[time], l)
	}
	for _, time := range slices.Sorted(maps.Keys(byTime)) {
		for batch := range slices.Chunk(byTime[time], max(e.batchTokens/time, 1)) {
			if err := e.embedBatch(ctx, batch, time); err != nil {
				return err
			}
			done(len(batch))
		}
	}
	return nil
}

// embedBatch runs one batch in a scope, which frees its tensors.
func (e *embedder) embedBatch(ctx context.Context, batch []*line, time int) error {
	return tidy.Do(func(*tidy.Scope) error {
		out, err := e.pooled.Call(ctx, padded(batch, time)...)
		if err != nil {
			return err
		}
		vectors, width := out[0].(*tensor.Dense).Float32s(), out[0].Shape()[1]
		for i, l := range batch {
			l.vector = slices.Clone(vectors[i*width : (i+1)*width])
			if e.normalized {
				normalize(l.vector)
			}
		}
		return nil
	})
}

// padded returns the ids and the mask of a batch.
func padded(batch []*line, time int) []tensor.Tensor {
	ids, mask := make([]int32, len(batch)*time), make([]float32, len(batch)*time)
	for i, l := range batch {
		for j, id := range l.ids {
			ids[i*time+j], mask[i*time+j] = id, 1
		}
	}
	shape := tensor.WithShape(len(batch), time)
	return []tensor.Tensor{tensor.New(shape, tensor.WithBacking(ids)), tensor.New(shape, tensor.WithBacking(mask))}
}

func normalize(v []float32) {
	divisor := float32(length(v))
	for i := range v {
		v[i] /= divisor
	}
}

func cosine(a, b []float32) float64 { return dot(a, b) / (length(a) * length(b)) }

// length is never 0, so that it can be divided by.
func length(v []float32) float64 { return max(math.Sqrt(dot(v, v)), 1e-12) }

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}
