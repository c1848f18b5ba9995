package main

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

func TestTheCacheChangesNoPredictionAcrossASlide(t *testing.T) {
	checkTheCache(t, cuda.ForceHost(), window-6)
}

func TestTheCacheChangesNoPredictionOnAGPU(t *testing.T) {
	needGPU(t)
	checkTheCache(t, cuda.RequireGPU(), window-1)
}

// checkTheCache continues a prompt of the given length until the window has slid twice.
func checkTheCache(t *testing.T, choice cuda.Option, prompt int) {
	skipIfSlow(t)
	dev, err := cuda.Open(choice)
	require.NoError(t, err)
	text, weights := newCorpus(story()), model.New(G.Float32)
	defer func() { require.NoError(t, dev.Close()) }()
	defer func() { require.NoError(t, weights.Close()) }()
	require.NoError(t, weights.Move(dev))
	m := transformer{alphabet: len(text.alphabet), random: seeded.New(1)}
	var ids []int
	for _, id := range text.ids[:window+3] {
		ids = append(ids, int(id))
	}

	var cached [][]float32
	got, err := generate(weights.Func(m.predict), dev, slices.Clone(ids[:prompt]), len(ids), func(logs []float32) int {
		cached = append(cached, slices.Clone(logs))
		return ids[prompt+len(cached)-1]
	})
	require.NoError(t, err)
	require.Equal(t, ids, got)

	uncached := weights.Func(func(g *model.Graph, in G.Nodes) (G.Nodes, error) { return G.Nodes{m.logits(g, in[0], in[1], nil)}, nil })
	for i, logs := range cached {
		seen := ids[max(prompt+i-window, 0) : prompt+i]
		out, err := uncached.Call(t.Context(), integers(seen, 1, len(seen)), positions(0, len(seen)))
		require.NoError(t, err)
		logits, sum := out[0].Data().([]float32)[(len(seen)-1)*m.alphabet:], 0.0
		for _, x := range logits {
			sum += math.Exp(float64(x))
		}
		for j, x := range logits {
			require.InDelta(t, float64(x)-math.Log(sum), logs[j], 1e-4, "after %d letters", prompt+i)
		}
	}
}
