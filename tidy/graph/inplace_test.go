package graph_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// onHostAndGPU runs a test on the host, and if there is a GPU, in every way on that.
func onHostAndGPU(t *testing.T, test func(*testing.T, *cuda.Device)) {
	t.Run("host", func(t *testing.T) {
		testkit.Balanced(t)
		testkit.Soil(t)
		test(t, host)
	})
	gputest.EveryWay(t, test)
}

// adder moves b's variables to d, and makes a machine there that adds up their gradients, by Backprop or from G.Grad.
func adder(d *cuda.Device, b *builder, cost node, byBackprop bool, opts ...graph.Option) *graph.Machine {
	must(0, graph.Move(d, b.vars...))
	if byBackprop {
		return must(graph.NewMachine(b.g, append(opts, graph.On(d), graph.Backprop(cost, b.vars...))...))
	}
	if b.vars[0].Deriv() == nil {
		must(G.Grad(cost, b.vars...))
	}
	return trainer(d, b, opts...)
}

func gradientNumbers(vars G.Nodes) (all [][]float64) {
	for _, n := range vars {
		all = append(all, gradOf(n))
	}
	return all
}

// tiedModel looks words up in a table, twice, and predicts them with the same table. One weight is also used transposed, and in slices.
func tiedModel(dt tensor.Dtype, words int) (b *builder, cost, labels node) {
	b = newBuilder(dt)
	table, square, labels := b.v(words, 8), b.v(8, 8), b.ints(1, -1, 4, 0, 4)
	h := G.Must(nn.Add(G.Must(nn.Embedding(table, b.ints(3, 3, 0, 5, 3))), G.Must(nn.Embedding(table, b.ints(2)))))
	h = G.Must(nn.GELU(G.Must(nn.Linear(h, square, b.v(8)))))
	h = G.Must(G.Mul(G.Must(G.Mul(h, G.Must(G.Transpose(square)))), square))
	h = G.Must(nn.Mul(G.Must(nn.Add(h, G.Must(nn.Narrow(square, 0, 2, 1)))), b.s()))
	return b, G.Must(nn.LinearCrossEntropy(h, table, labels)), labels
}

func TestInPlaceGivesTheSameGradientsOnTheHostAndAGPU(t *testing.T) {
	models := map[string]func() (*builder, node){"tied": func() (*builder, node) {
		b, cost, _ := tiedModel(G.Float64, 7)
		return b, cost
	}}
	for seed := range uint64(testkit.Trials(6)) {
		models[fmt.Sprint("tower ", seed)] = func() (*builder, node) {
			tower := newForwardTower(2*seed + 1)
			return tower.builder, tower.cost
		}
	}
	onHostAndGPU(t, func(t *testing.T, d *cuda.Device) {
		for name, model := range models {
			for _, byBackprop := range []bool{false, true} {
				after := func(opts ...graph.Option) (all [][]float64) {
					b, cost := model()
					vm := adder(d, b, cost, byBackprop, append(opts, graph.Seed(1))...)
					for i := range 3 {
						require.NoError(t, tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }))
						if all = append(all, gradientNumbers(b.vars)...); i == 1 {
							require.NoError(t, ours.step(G.NewVanillaSolver(G.WithLearnRate(1e-4)), b.vars))
						}
					}
					require.NoError(t, graph.Move(host, b.vars...))
					return all
				}
				requireWithin(t, 1e-10, after(), after(graph.InPlace()), name, byBackprop)
			}
		}
	})
}

// stack is a chain of products with weights of 64 KiB.
func stack(layers int) (*builder, node) {
	b := newBuilder(G.Float32)
	h := b.fixed(b.value(-1, 2, 128))
	for i := range layers {
		if i%2 == 0 {
			h = G.Must(G.Tanh(G.Must(G.Mul(h, b.v(128, 128)))))
		} else {
			h = G.Must(G.Tanh(G.Must(G.Mul(h, G.Must(G.Transpose(b.v(128, 128)))))))
		}
	}
	return b, cost(h)
}

func TestInPlaceHoldsEachGradientOnceAndABudgetCanBeBelowTheModel(t *testing.T) {
	const layers, weight = 12, 64 << 10
	for _, byBackprop := range []bool{false, true} {
		b, cost := stack(layers)
		before := testkit.Settle().Bytes
		vm := adder(host, b, cost, byBackprop, graph.InPlace(), graph.Budget(3*weight))
		require.NoError(t, tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }, tidy.Limit(vm.Plan().PeakBytes)))
		assert.EqualValues(t, layers*weight, testkit.Settle().Bytes-before)
		for _, n := range b.vars {
			assert.True(t, byBackprop || n.Deriv().Value() == nil, "the node of a gradient has a copy")
		}
	}
}

func TestInPlaceFromZeroChangesNoBitOfAProductsGradient(t *testing.T) {
	bits := func(opts ...graph.Option) []string {
		b, cost := stack(4)
		run(t, adder(host, b, cost, false, opts...))
		return gradients(b.vars)
	}
	assert.Equal(t, bits(), bits(graph.InPlace()))
}

func TestInPlaceKeepsTheNodeOfAGradientThatIsAskedFor(t *testing.T) {
	b, cost := stack(2)
	of := must(G.Grad(cost, b.vars...))
	var read G.Value
	G.Read(of[1], &read)
	vm := adder(host, b, cost, false, graph.InPlace(), graph.Outputs(of[0]))
	run(t, vm)
	assert.Equal(t, gradientNumbers(b.vars), [][]float64{numbers(of[0].Value()), numbers(read)})
}

func TestAnEmbeddingAddsOnlyItsRowsOnTheHostAndAGPU(t *testing.T) {
	const rows, width = 4000, 4
	onHostAndGPU(t, func(t *testing.T, d *cuda.Device) {
		for _, way := range []struct {
			byBackprop bool
			option     graph.Option
		}{{true, graph.Option{}}, {true, graph.InPlace()}, {false, graph.InPlace()}} {
			b := newBuilder(G.Float32)
			table := b.v(rows, width)
			cost := G.Must(G.Add(sumOf(nn.Embedding(table, b.ints(7, 3, 7))), sumOf(nn.Embedding(table, b.ints(3, rows-1, 7)))))
			vm := adder(d, b, cost, way.byBackprop, way.option)
			assert.Less(t, vm.Plan().PeakBytes, int64(rows*width), "which is a quarter of the table")
			want := make([]float64, rows*width)
			for runs := 1.0; runs <= 2; runs++ {
				run(t, vm)
				for row, uses := range map[int]float64{3: 2, 7: 3, rows - 1: 1} {
					copy(want[row*width:], slices.Repeat([]float64{runs * uses}, width))
				}
				require.Equal(t, want, gradOf(table))
			}
			require.NoError(t, graph.Move(host, table))
		}
	})
}

func TestInPlaceNeverStoresTheGradientOfATiedTable(t *testing.T) {
	const words = 1 << 19
	for _, byBackprop := range []bool{false, true} {
		b, cost, _ := tiedModel(G.Float32, words)
		assert.Less(t, adder(host, b, cost, byBackprop, graph.InPlace()).Plan().PeakBytes, int64(words*8*4/2))
	}
}

func TestAFailedRunDiscardsGradientsOnlyIfItHadBegunToAdd(t *testing.T) {
	b, cost, labels := tiedModel(G.Float64, 7)
	vm := adder(host, b, cost, true, graph.InPlace())
	run(t, vm)
	before := gradients(b.vars)
	require.NoError(t, labels.Value().(*tensor.Dense).SetAt(7, 0))
	err := vm.RunAll()
	require.ErrorContains(t, err, "label 7")
	assert.NotContains(t, err.Error(), "discarded")
	assert.Equal(t, before, gradients(b.vars))

	require.NoError(t, labels.Value().(*tensor.Dense).SetAt(1, 0))
	kept, discarded := 0, 0
	for checks := 0; ; checks++ { // stop the run at each step in turn
		err := vm.Run(&doneAfter{context.Background(), checks})
		if err == nil {
			break
		}
		require.ErrorIs(t, err, context.Canceled)
		if !slices.Equal(before, gradients(b.vars)) {
			require.ErrorContains(t, err, "the gradients since the last step are discarded")
			require.Equal(t, []float64{0}, slices.Compact(slices.Concat(gradientNumbers(b.vars)...)))
			discarded++
			run(t, vm)
			require.Equal(t, before, gradients(b.vars))
		} else {
			require.NotContains(t, err.Error(), "discarded")
			kept++
		}
	}
	assert.Positive(t, min(kept, discarded))
}

// doneAfter is a context that is cancelled once it has been asked so many times.
type doneAfter struct {
	context.Context
	checks int
}

func (c *doneAfter) Err() error {
	if c.checks--; c.checks < 0 {
		return context.Canceled
	}
	return nil
}

func TestOnAGPUABadLabelDiscardsTheGradientsThatAreAddedInPlace(t *testing.T) {
	gputest.Need(t)
	b, cost, labels := tiedModel(G.Float64, 7)
	vm := adder(gputest.Open(t), b, cost, true, graph.InPlace())
	run(t, vm)
	require.NoError(t, labels.Value().(*tensor.Dense).SetAt(7, 0))
	require.ErrorContains(t, vm.RunAll(), "discarded")
	require.Equal(t, []float64{0}, slices.Compact(slices.Concat(gradientNumbers(b.vars)...)))
}

// reshaper doubles its operand. Its gradient's operation calls a function on its result.
type reshaper struct {
	doubler
	onGradient func(*tensor.Dense) error
	isGradient bool
}

func (r *reshaper) SymDiff(_ G.Nodes, _, grad node) (G.Nodes, error) {
	n, err := G.ApplyOp(&reshaper{onGradient: r.onGradient, isGradient: true}, grad)
	return G.Nodes{n}, err
}

func (r *reshaper) Do(in ...G.Value) (G.Value, error) {
	out, err := r.doubler.Do(in...)
	if err == nil && r.isGradient {
		err = r.onGradient(out.(*tensor.Dense))
	}
	return out, err
}

func TestARunThatBeginsAgainAddsEachTermOnceOnTheHostAndAGPU(t *testing.T) {
	onHostAndGPU(t, func(t *testing.T, d *cuda.Device) {
		for _, byBackprop := range []bool{false, true} {
			after := func(opts ...graph.Option) (all [][]float64) {
				b, calls := newBuilder(G.Float64), 0
				op := &reshaper{onGradient: func(gradient *tensor.Dense) error {
					switch calls++; calls { // a result of another shape than the last has the graph planned again
					case 1, 3:
						return gradient.Reshape(1, 3, 4)
					case 4:
						return errors.New("it broke")
					}
					return nil
				}}
				tied := b.v(4, 4)
				h := G.Must(G.ApplyOp(op, G.Must(G.Mul(b.fixed(b.value(-1, 3, 4)), tied))))
				vm := adder(d, b, cost(G.Must(G.Mul(G.Must(G.Mul(h, b.v(4, 4))), tied))), byBackprop, opts...)
				for range 3 {
					run(t, vm)
					all = append(all, gradientNumbers(b.vars)...)
				}
				err := vm.RunAll()
				require.ErrorContains(t, err, "it broke")
				if opts != nil {
					require.ErrorContains(t, err, "discarded")
				}
				require.NoError(t, graph.Move(host, b.vars...))
				return all
			}
			requireWithin(t, 1e-12, after(), after(graph.InPlace()))
		}
	})
}

func TestInPlaceRefusesAGradientThatIsAlsoAnInput(t *testing.T) {
	b := newBuilder(G.Float64)
	x, w := b.fixed(b.value(-1, 3, 3)), b.v(3, 3)
	vm := adder(host, b, cost(G.Must(G.Mul(x, w))), true, graph.InPlace())
	run(t, vm)
	before := gradients(b.vars)
	require.NoError(t, G.Let(x, must(w.Grad())))
	assert.ErrorContains(t, vm.RunAll(), `share memory`)
	assert.Equal(t, before, gradients(b.vars))
}

func TestInPlaceAddsToAGradientOfAnyLayout(t *testing.T) {
	after := func(opts ...graph.Option) []float64 {
		b := newBuilder(G.Float64)
		own := transposed(b.value(-1, 4, 3))
		w := G.NewMatrix(b.g, G.Float64, G.WithName("w"), G.WithValue(b.value(-1, 3, 4)), G.WithGrad(own))
		b.vars = G.Nodes{w}
		run(t, adder(host, b, cost(G.Must(nn.Embedding(w, b.ints(2, 0)))), true, opts...))
		return numbers(own)
	}
	assert.Equal(t, after(), after(graph.InPlace()))
}

func TestInPlaceNeedsGradientsToAddTo(t *testing.T) {
	_, err := graph.NewMachine(newRegression(G.Float32).g, graph.InPlace())
	assert.ErrorContains(t, err, "give BindDualValues or Backprop")
}
