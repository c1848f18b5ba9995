package main

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// predict is a model.Build of the log-probabilities of the letter after the last. Its inputs are those of logits.
func (m transformer) predict(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	last := G.Must(nn.Narrow(m.logits(g, in[0], in[1], in[2:]), 1, -1, 1))
	logs, err := G.LogSoftMax(reshaped(last, 1, m.alphabet))
	return G.Nodes{logs}, err
}

// generate extends a text to the given length. choose picks each letter, given the log-probabilities.
func generate(predict *model.Func, dev *cuda.Device, ids []int, length int, choose func(logs []float32) int) ([]int, error) {
	return tidy.Tidy(func(s *tidy.Scope) (_ []int, err error) {
		cache := make([]tensor.Tensor, 2*blocks)
		for i := range cache {
			if cache[i], err = dev.New(tensor.Float32, 1, heads, window, width/heads); err != nil {
				return nil, err
			}
		}
		for at := 0; len(ids) < length; at = len(ids) - 1 { // at counts the letters in the cache
			if len(ids) > window { // the window slides, so every letter has a new position: refill the cache
				at = 0
			}
			letters := ids[max(len(ids)-window, 0)+at:]
			inputs := []tensor.Tensor{integers(letters, 1, len(letters)), positions(at, len(letters)), tensor.New(tensor.FromScalar(at))}
			out, err := predict.Call(context.Background(), slices.Concat(inputs, cache)...)
			if err != nil {
				return nil, err
			}
			ids = append(ids, choose(out[0].Data().([]float32)))
			s.Sweep(cache)
		}
		return ids, nil
	})
}

func integers(values []int, shape ...int) tensor.Tensor {
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(values))
}

func positions(from, count int) tensor.Tensor {
	return integers(tensor.Range(tensor.Int, from, from+count).([]int), count)
}

// draw picks a position, given the logarithm of each one's chance.
func draw(r *rand.Rand, logs []float32) int {
	left := r.Float64()
	for i, x := range logs {
		if left -= math.Exp(float64(x)); left < 0 {
			return i
		}
	}
	return 0 // the chances, rounded, came to less than 1; take the commonest letter
}
