package nn_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// attend runs an Attention on drawn operands, of which q has the given shape, and k and v so many keys.
// It returns the result and the gradients of q, k and v.
func (f *fixture) attend(gradients differentiator, shape []int, keys int, options func(*fixture) nn.AttentionOptions) [4][]float64 {
	f = f.afresh()
	q, k, v := f.drawn(shape...), f.drawn(shape[0], shape[1], keys, shape[3]), f.drawn(shape[0], shape[1], keys, shape[3])
	y := G.Must(nn.Attention(q, k, v, options(f)))
	f.run(graph.Outputs(y), gradients(f.weighted(y, f.draw(y.Shape().TotalSize())), q, k, v))
	return [4][]float64{elements(y), gradient(q), gradient(k), gradient(v)}
}

func (f *fixture) mostNegative() float64 {
	if f.dt == G.Float32 {
		return -math.MaxFloat32
	}
	return -math.MaxFloat64
}

func TestAQueryWhoseKeysAreAllHiddenGetsZerosAndNoGradient(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		const keys = 300
		for _, causal := range []bool{false, true} {
			// The first query sees no key, and the second none or only those after it.
			mask := slices.Repeat([]float64{minusInf}, 3*keys)
			mask[2*keys+1] = 0
			if causal {
				clear(mask[keys+2 : 2*keys])
			}
			got := f.attend(gradients, []int{1, 1, 3, 2}, keys, func(f *fixture) nn.AttentionOptions {
				return nn.AttentionOptions{Mask: f.floats(mask, 3, keys), Causal: causal}
			})
			require.Equal(f, zeros(4), got[0][:4])
			require.NotEqual(f, zeros(2), got[0][4:])
			f.near(zeros(6), got[1], "one key has all the weight, whatever its score")
			f.near(zeros(2*keys), got[2])
			require.Equal(f, zeros(2*keys-2), slices.Delete(got[3], 2, 4))
		}
	})
}

func TestAMaskOfTheMostNegativeFloatHidesAKey(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		const keys = 300
		with := func(hide float64) [4][]float64 {
			mask := slices.Repeat([]float64{hide}, 2*keys)
			clear(mask[:5])        // the first query sees only the first keys,
			clear(mask[2*keys-5:]) // and the second only the last
			return f.attend(gradients, []int{1, 2, 2, 4}, keys, func(f *fixture) nn.AttentionOptions {
				return nn.AttentionOptions{Mask: f.floats(mask, 2, keys)}
			})
		}
		want := with(minusInf)
		for _, hide := range []float64{f.mostNegative(), -1e9} {
			for i, got := range with(hide) {
				f.near(want[i], got, hide, i)
			}
		}
	})
}

// The mask swallows the scores, so the keys have equal weights, as in PyTorch.
func TestARowOfTheMostNegativeFloatGivesTheMeanOfTheValues(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		v := f.floats([]float64{1, 2, 4, 9}, 1, 1, 4, 1)
		y := G.Must(nn.Attention(f.drawn(1, 1, 1, 3), f.drawn(1, 1, 4, 3), v, nn.AttentionOptions{Mask: f.filled(f.mostNegative(), 4)}))
		f.run(graph.Outputs(y), gradients(G.Must(G.Sum(y)), v))
		f.near([]float64{4}, elements(y))
		f.near([]float64{0.25, 0.25, 0.25, 0.25}, gradient(v))
	})
}

func TestScoresThatWouldOverflowAnExponentialPickTheBestKey(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		const keys = 600
		ramp := zeros(keys)
		for i := range ramp {
			ramp[i] = float64(i + 1)
		}
		v := f.floats(ramp, 1, 1, keys, 1)
		y := G.Must(nn.Attention(f.floats([]float64{1000, -1000}, 1, 1, 2, 1), f.floats(ramp, 1, 1, keys, 1), v, nn.AttentionOptions{}))
		f.run(graph.Outputs(y), gradients(G.Must(G.Sum(y)), v))
		f.near([]float64{keys, 1}, elements(y))
		f.near(slices.Concat([]float64{1}, zeros(keys-2), []float64{1}), gradient(v))
	})
}

func TestANaNInAQueryOrInAKeyThatItSeesReachesItsResult(t *testing.T) {
	everywhere(t, func(f *fixture) {
		nan := math.NaN()
		q, k := f.floats([]float64{0, nan, 0, 0}, 1, 1, 4, 1), f.floats([]float64{0, 0, 0, nan}, 1, 1, 4, 1)
		y := G.Must(nn.Attention(q, k, f.floats([]float64{1, 2, 6, 7}, 1, 1, 4, 1), nn.AttentionOptions{Causal: true}))
		f.run()
		f.near([]float64{1, nan, 3, nan}, elements(y))
	})
}

func TestConsecutiveHeadsShareAHeadOfKeys(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		v := f.floats([]float64{1, 1, 2, 2}, 1, 2, 2, 1)
		y := G.Must(nn.Attention(f.filled(0, 1, 6, 1, 3), f.drawn(1, 2, 2, 3), v, nn.AttentionOptions{}))
		f.run(graph.Outputs(y), gradients(f.weighted(y, []float64{1, 2, 3, 10, 20, 30}), v))
		f.near([]float64{1, 1, 1, 2, 2, 2}, elements(y))
		f.near([]float64{3, 3, 30, 30}, gradient(v))
	})
}

func TestAMaskHasNoGradient(t *testing.T) {
	everywhere(t, func(f *fixture) {
		x, mask := f.drawn(1, 1, 3, 2), f.drawn(3, 3)
		f.run(graph.Backprop(G.Must(G.Sum(G.Must(nn.Attention(x, x, x, nn.AttentionOptions{Mask: mask})))), x, mask))
		require.Equal(f, zeros(9), gradient(mask))
	})
}

func identity(n int) []float64 {
	data := zeros(n * n)
	for i := range n {
		data[i*n+i] = 1
	}
	return data
}

// keptWeights adds an Attention whose result shows its weights: 1 where one is not dropped, times the factor that makes up for the rest.
func (f *fixture) keptWeights(heads, queries, keys int, dropout float64) *G.Node {
	v := f.floats(identity(keys), 2, 1, keys, keys)
	y := G.Must(nn.Attention(f.filled(0, 2, heads, queries, 1), f.filled(0, 2, 1, keys, 1), v, nn.AttentionOptions{Dropout: dropout}))
	return G.Must(nn.Mul(y, f.filled(float64(keys))))
}

// agreement returns the share of places in which two lists are both zero or both not.
func agreement(a, b []float64) (share float64) {
	for i := range a {
		if (a[i] == 0) == (b[i] == 0) {
			share += 1 / float64(len(a))
		}
	}
	return share
}

func TestDropoutDropsWeightsIndependentlyAtItsRate(t *testing.T) {
	everywhere(t, func(f *fixture) {
		const heads, queries, keys, rate = 2, 100, 32, 0.25
		first, second := f.keptWeights(heads, queries, keys, rate), f.keptWeights(heads, queries, keys, rate)
		vm := f.machine(graph.Seed(1))
		require.NoError(f, vm.RunAll())
		weights, ofSecond := elements(first), elements(second)
		for _, w := range weights {
			if w != 0 {
				f.near([]float64{1 / (1 - rate)}, []float64{w})
			}
		}
		require.InDelta(f, rate, agreement(weights, zeros(len(weights))), 0.02)

		const byChance = rate*rate + (1-rate)*(1-rate)
		for _, apart := range []int{1, 4, keys, 64 * keys, 96 * keys, queries * keys, heads * queries * keys} {
			require.InDelta(f, byChance, agreement(weights[apart:], weights), 0.03, "weights that are %d apart", apart)
		}
		require.InDelta(f, byChance, agreement(weights, ofSecond), 0.03, "two nodes")
		require.NoError(f, vm.RunAll())
		require.InDelta(f, byChance, agreement(weights, elements(first)), 0.03, "two runs")
	})
}

func TestDropoutFollowsTheSeedAndIsOffInEvalMode(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights := func(f *fixture, opt graph.Option) []float64 {
			y := f.keptWeights(2, 5, 9, 0.25)
			f.run(opt)
			return elements(y)
		}
		want, onHost := weights(f.afresh(), graph.Seed(1)), f.afresh()
		onHost.device = host
		require.Equal(f, want, weights(f.afresh(), graph.Seed(1)))
		f.near(want, weights(onHost, graph.Seed(1)), "on the host")
		require.NotEqual(f, want, weights(f.afresh(), graph.Seed(2)))
		require.NotEqual(f, weights(f.afresh(), graph.Option{}), weights(f.afresh(), graph.Option{}))
		f.near(slices.Repeat([]float64{1}, len(want)), weights(f.afresh(), graph.EvalMode()))
	})
}

// With the identity for v, the result shows which weights were dropped. Dropping those from an Attention
// that has no dropout must then give the same gradients.
func TestTheGradientOfDropoutUsesTheSameMask(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		const queries, keys, rate = 100, 260, 0.25
		for _, causal := range []bool{false, true} {
			results := func(kept []float64) [4][]float64 {
				f := f.afresh()
				q, k, v := f.drawn(1, 2, queries, 2), f.drawn(1, 1, keys, 2), f.floats(identity(keys), 1, 1, keys, keys)
				var y *G.Node
				if kept == nil {
					y = G.Must(nn.Attention(q, k, v, nn.AttentionOptions{Causal: causal, Dropout: rate}))
				} else {
					weights := G.Must(nn.Attention(q, k, f.floats(identity(keys), 1, 1, keys, keys), nn.AttentionOptions{Causal: causal}))
					y = G.Must(nn.MatMul(G.Must(nn.Mul(weights, f.floats(kept, weights.Shape()...))), v))
				}
				f.run(graph.Seed(3), graph.Outputs(y), gradients(f.weighted(y, f.draw(1009)), q, k, v))
				return [4][]float64{elements(y), gradient(q), gradient(k), gradient(v)}
			}
			got := results(nil)
			kept := zeros(len(got[0]))
			for i, weight := range got[0] {
				if weight != 0 {
					kept[i] = 1 / (1 - rate)
				}
			}
			for i, want := range results(kept) {
				f.near(want, got[i], "list", i, "causal", causal)
			}
		}
	})
}
