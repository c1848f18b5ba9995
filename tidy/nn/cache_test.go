package nn_test

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// The sizes of a decoder.
const batch, heads, keyHeads, width = 2, 4, 2, 3

// decoder is a causal Attention with a cache, which starts full of NaN.
type decoder struct {
	*fixture
	q, k, v, y *G.Node
	nn.AttentionOptions
}

func (f *fixture) newCache(most int) nn.AttentionOptions {
	keys, values := f.filled(math.NaN(), batch, keyHeads, most, width), f.filled(math.NaN(), batch, keyHeads, most, width)
	return nn.AttentionOptions{Causal: true, Keys: keys, Values: values, At: f.bound(0)}
}

func (f *fixture) newDecoder(tokens int, o nn.AttentionOptions) decoder {
	d := decoder{fixture: f, AttentionOptions: o}
	d.q, d.k, d.v = f.drawn(batch, heads, tokens, width), f.drawn(batch, keyHeads, tokens, width), f.drawn(batch, keyHeads, tokens, width)
	d.y = G.Must(nn.Attention(d.q, d.k, d.v, o))
	return d
}

// span returns the numbers of a node for so many times, from a position on.
func span(n *G.Node, at, tokens int) (part []float64) {
	for head := range slices.Chunk(elements(n), n.Shape()[2]*width) {
		part = append(part, head[at*width:][:tokens*width]...)
	}
	return part
}

// wholeSequence returns a decoder with no cache, which has run.
func (f *fixture) wholeSequence(tokens int) decoder {
	whole := f.afresh().newDecoder(tokens, nn.AttentionOptions{Causal: true})
	whole.run()
	return whole
}

// step runs d on its share of a whole sequence, from a position on, and requires the same results.
func (d decoder) step(vm *graph.Machine, whole decoder, at int) {
	d.Helper()
	tokens := d.q.Shape()[2]
	d.let(d.q, span(whole.q, at, tokens)...)
	d.let(d.k, span(whole.k, at, tokens)...)
	d.let(d.v, span(whole.v, at, tokens)...)
	d.let(d.At, float64(at))
	require.NoError(d, vm.RunAll())
	d.near(span(whole.y, at, tokens), elements(d.y), "at", at)
	require.Equal(d, []float64{float64(at)}, elements(d.At), "the machine must not advance At")
}

// wherever runs a test with the cache on the host, and with the cache moved to the fixture's device.
func wherever(t *testing.T, test func(f *fixture, place func(...*G.Node))) {
	everywhere(t, func(f *fixture) {
		test(f, func(...*G.Node) {})
		if f.device != host {
			test(f.afresh(), func(vars ...*G.Node) { require.NoError(f, graph.Move(f.device, vars...)) })
		}
	})
}

func TestTokenByTokenEqualsAllAtOnce(t *testing.T) {
	wherever(t, func(f *fixture, place func(...*G.Node)) {
		const tokens, most = 7, 9
		whole, d := f.wholeSequence(tokens), f.newDecoder(1, f.newCache(most))
		place(d.Keys, d.Values)
		vm := d.machine()
		for at := range tokens {
			d.step(vm, whole, at)
		}
		require.Equal(f, elements(whole.k), span(d.Keys, 0, tokens))
		require.Equal(f, elements(whole.v), span(d.Values, 0, tokens))
		f.near(slices.Repeat([]float64{math.NaN()}, batch*keyHeads*2*width), span(d.Values, tokens, 2), "the unfilled part")

		// A new sequence overwrites the old, and does not see its later tokens.
		f.let(whole.v, f.draw(11)...)
		whole.run()
		d.step(vm, whole, 0)
		d.step(vm, whole, 1)
	})
}

func TestAPrefillInChunksAndThenSingleTokensEqualAllAtOnce(t *testing.T) {
	wherever(t, func(f *fixture, place func(...*G.Node)) {
		const chunk, tokens = 127, 259
		whole, prefill := f.wholeSequence(tokens), f.newDecoder(chunk, f.newCache(tokens))
		place(prefill.Keys, prefill.Values)
		vm := prefill.machine()
		prefill.step(vm, whole, 0)
		prefill.step(vm, whole, chunk)

		f = f.afresh() // another graph, with the same tensors
		d := f.newDecoder(1, nn.AttentionOptions{Keys: f.bound(prefill.Keys.Value()), Values: f.bound(prefill.Values.Value()), At: f.bound(0)})
		vm = d.machine()
		for at := 2 * chunk; at < tokens; at++ {
			d.step(vm, whole, at)
		}
	})
}

func TestAPositionOutsideTheCacheFailsTheRunAndWritesNothing(t *testing.T) {
	wherever(t, func(f *fixture, place func(...*G.Node)) {
		const most = 5
		for _, dt := range integerTypes {
			for _, shape := range [][]int{{}, {1}} {
				f := f.afresh()
				o := f.newCache(most)
				o.At = f.bound(valueOf(dt, zeros(1), shape...))
				whole, d := f.wholeSequence(most), f.newDecoder(2, o)
				place(d.Keys, d.Values)
				vm := d.machine()
				d.step(vm, whole, 0)
				d.step(vm, whole, 2)
				before := testkit.Bits(tensor.New(tensor.WithBacking(slices.Concat(elements(d.Keys), elements(d.Values)))))
				outside := []float64{most - 1, most, -1, math.MaxInt32, math.MinInt32}
				if dt == G.Int64 {
					outside = append(outside, 1<<32, 1<<62, math.MinInt64)
				}
				for _, at := range outside {
					f.let(d.At, at)
					require.ErrorContains(f, vm.RunAll(), "a cache of 5 positions", "%v %v", dt, at)
					require.Equal(f, before, testkit.Bits(tensor.New(tensor.WithBacking(slices.Concat(elements(d.Keys), elements(d.Values))))))
				}
				d.step(vm, whole, most-2)
			}
		}
	})
}

func TestTheLastTokensHaveTheGradientsThatTheyHaveInTheWholeSequence(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		const before, tokens = 3, 2
		whole := f.afresh().newDecoder(before+tokens, nn.AttentionOptions{Causal: true})
		weights := f.draw(batch * heads * tokens * width)
		last := G.Must(nn.Narrow(whole.y, 2, before, tokens))
		whole.run(graph.Outputs(whole.y), gradients(whole.weighted(last, weights), whole.q, whole.k, whole.v))

		prefill := f.newDecoder(before, f.newCache(8))
		prefill.step(prefill.machine(), whole, 0)
		f = f.afresh()
		d := f.newDecoder(tokens, nn.AttentionOptions{Causal: true, Keys: f.bound(prefill.Keys.Value()), Values: f.bound(prefill.Values.Value()), At: f.bound(0)})
		d.step(d.machine(graph.Outputs(d.y), gradients(f.weighted(d.y, weights), d.q, d.k, d.v)), whole, before)
		for i, pair := range [][2]*G.Node{{whole.q, d.q}, {whole.k, d.k}, {whole.v, d.v}} {
			f.near(span(f.floats(gradient(pair[0]), pair[0].Shape()...), before, tokens), gradient(pair[1]), "operand", i)
		}
	})
}

func TestACacheHasNoGradient(t *testing.T) {
	everywhere(t, func(f *fixture) {
		d := f.newDecoder(2, f.newCache(3))
		f.run(graph.Backprop(G.Must(G.Sum(d.y)), d.v, d.Keys, d.Values))
		require.Equal(f, zeros(batch*keyHeads*3*width), gradient(d.Keys))
		require.Equal(f, zeros(batch*keyHeads*3*width), gradient(d.Values))
	})
}

func TestABudgetChangesNoBitOfADecoder(t *testing.T) {
	everywhere(t, func(f *fixture) {
		results := func(budget int64) ([]float64, error) {
			f := f.afresh()
			x := f.drawn(batch, keyHeads, 16, width)
			y := x
			for range 4 {
				o := f.newCache(20)
				o.Dropout = 0.25
				y = G.Must(nn.Attention(G.Must(nn.GELU(y)), G.Must(nn.SiLU(y)), y, o))
			}
			vm, err := graph.NewMachine(f.g, graph.On(f.device), graph.Seed(1), graph.Backprop(G.Must(G.Sum(y)), x), graph.Budget(budget))
			if err != nil {
				return nil, err
			}
			require.NoError(f, vm.RunAll())
			return gradient(x), nil
		}
		_, err := results(1)
		require.ErrorIs(f, err, tidy.ErrOutOfMemory)
		least := must(strconv.ParseInt(regexp.MustCompile(`least that works is (\d+) bytes`).FindStringSubmatch(err.Error())[1], 10, 64))
		require.Equal(f, must(results(1<<30)), must(results(least)))
	})
}

// refusal returns the error of making a machine, or else that of its first run.
func (f *fixture) refusal(opts ...graph.Option) error {
	vm, err := graph.NewMachine(f.g, append(opts, graph.On(f.device))...)
	if err != nil {
		return err
	}
	return vm.RunAll()
}

func TestACacheThatSharesItsMemoryIsAnError(t *testing.T) {
	wherever(t, func(f *fixture, place func(...*G.Node)) {
		o := f.newCache(4)
		o.Values = o.Keys
		x := f.drawn(batch, keyHeads, 1, width)
		_, err := nn.Attention(x, x, x, o)
		require.ErrorContains(f, err, "one node")

		f = f.afresh()
		o = f.newCache(4)
		place(o.Keys)
		o.Values = f.bound(o.Keys.Value())
		f.newDecoder(1, o)
		require.ErrorContains(f, f.refusal(), "share memory", "one tensor for Keys and Values")

		f = f.afresh()
		o = f.newCache(4)
		place(o.Keys, o.Values)
		f.newDecoder(1, o)
		f.newDecoder(1, o)
		require.ErrorContains(f, f.refusal(), "used by another node")

		f = f.afresh()
		o, other := f.newCache(4), f.newCache(4)
		place(o.Values)
		other.Values = f.bound(o.Values.Value())
		f.newDecoder(1, o)
		f.newDecoder(1, other)
		require.ErrorContains(f, f.refusal(), "share memory", "one tensor for two caches")
	})
}

func TestACacheThatAnotherNodeReadsIsAnError(t *testing.T) {
	everywhere(t, func(f *fixture) {
		o := f.newCache(4)
		k := G.Must(nn.Narrow(o.Keys, 2, 0, 2))
		G.Must(nn.Attention(k, k, k, o))
		require.ErrorContains(f, f.refusal(), "used by another node")

		// The gradient of w would read the cache after the write, and the product before it.
		f = f.afresh()
		o = f.newCache(1)
		w := f.drawn(width)
		k = G.Must(nn.Mul(o.Values, w))
		require.ErrorContains(f, f.refusal(graph.Backprop(G.Must(G.Sum(G.Must(nn.Attention(k, k, k, o)))), w)), "used by another node")
	})
}

func TestTwoMachinesOfAGraphMayShareACache(t *testing.T) {
	wherever(t, func(f *fixture, place func(...*G.Node)) {
		whole, o := f.wholeSequence(4), f.newCache(4)
		place(o.Keys, o.Values)
		prefill, d := f.newDecoder(3, o), f.newDecoder(1, o)
		first := must(graph.NewMachine(f.g.SubgraphRoots(prefill.y), graph.On(f.device)))
		second := must(graph.NewMachine(f.g.SubgraphRoots(d.y), graph.On(f.device)))
		prefill.step(first, whole, 0)
		d.step(second, whole, 3)
	})
}

func TestACacheMayBeAViewOfALargerTensor(t *testing.T) {
	everywhere(t, func(f *fixture) {
		const most = 3
		both := valueOf(f.dt, []float64{math.NaN()}, 2*batch, keyHeads, most, width).(*tensor.Dense)
		keys, values := f.bound(must(both.Slice(tensor.S(0, batch)))), f.bound(must(both.Slice(tensor.S(batch, 2*batch))))
		whole, d := f.wholeSequence(most), f.newDecoder(1, nn.AttentionOptions{Keys: keys, Values: values, At: f.bound(0)})
		vm := d.machine()
		for at := range most {
			d.step(vm, whole, at)
		}
		require.Equal(f, slices.Concat(elements(whole.k), elements(whole.v)), numbers(both))
	})
}
