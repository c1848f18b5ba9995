package graph_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/inspect"
)

// tower is a random deep network, with skips, dropout and norms.
type tower struct {
	*builder
	cost  node
	norms []*G.BatchNormOp
}

func newTower(seed uint64) tower {
	t := newForwardTower(seed)
	must(G.Grad(t.cost, t.vars...))
	return t
}

func newForwardTower(seed uint64) (t tower) {
	r := rand.New(rand.NewPCG(seed, 13))
	t.builder = newBuilder([]tensor.Dtype{G.Float32, G.Float64}[seed%2])
	const rows, cols = 64, 8
	images := func(x node, f func(node) node) node {
		return G.Must(G.Reshape(f(G.Must(G.Reshape(x, tensor.Shape{4, 2, 8, 8}))), tensor.Shape{rows, cols}))
	}
	layers := []func(h, earlier node) (node, error){
		G.Add, func(h, earlier node) (node, error) { return G.HadamardProd(h, G.Must(G.Sigmoid(earlier))) },
		func(h, _ node) (node, error) { return G.Tanh(G.Must(G.Mul(h, t.v(cols, cols)))) },
		func(h, _ node) (node, error) { return G.Add(h, G.Must(G.Rectify(G.Must(G.Mul(h, t.v(cols, cols)))))) },
		func(h, _ node) (node, error) { return G.Dropout(h, 0.3) },
		func(h, _ node) (node, error) { return G.SoftMax(h) },
		func(h, _ node) (node, error) { return G.ApplyOp(new(doubler), h) },
		func(h, _ node) (node, error) { return G.BroadcastSub(h, G.Must(G.Mean(h, 1)), nil, []byte{1}) },
		func(h, earlier node) (node, error) {
			return G.Slice(G.Must(G.Concat(1, h, G.Must(G.Sin(earlier)))), nil, G.S(3, 3+cols))
		},
		func(h, _ node) (node, error) {
			y, _, _, op, err := G.BatchNorm(h, t.v(1, cols), t.v(1, cols), 0.9, 1e-5)
			t.norms = append(t.norms, op)
			return y, err
		},
		func(h, _ node) (node, error) {
			return images(h, func(x node) node {
				return G.Must(G.GroupNorm(convolved(x, t.v(2, 2, 3, 3)), t.v(1, 2, 1, 1), t.v(1, 2, 1, 1), 1, 2, 1e-5))
			}), nil
		},
		func(h, _ node) (node, error) {
			return images(h, func(x node) node { return G.Must(G.MaxPool2D(x, tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1})) }), nil
		},
	}
	nodes := G.Nodes{G.Must(G.Mul(t.fixed(t.value(-1, rows, cols)), t.v(cols, cols)))}
	for range 2 + r.IntN(40) {
		earlier := nodes[max(len(nodes)-2-int(r.ExpFloat64()*2), 0)]
		nodes = append(nodes, must(layers[r.IntN(len(layers))](nodes[len(nodes)-1], earlier)))
	}
	t.cost = cost(G.Must(G.Tanh(nodes[len(nodes)-1])))
	return t
}

// twice returns all that two runs change. Each is under the plan's peak, which it returns too.
func (tw tower) twice(t *testing.T, d *cuda.Device, opts ...graph.Option) (string, graph.Plan) {
	vm := trainer(d, tw.builder, append(opts, graph.Seed(5))...)
	plan := vm.Plan()
	for range 2 {
		require.NoError(t, tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }, tidy.Limit(plan.PeakBytes)))
	}
	all := append(state(tw.vars), numbers(tw.cost.Value()))
	for _, op := range tw.norms {
		mean, variance := op.Stats()
		all = append(all, numbers(mean), numbers(variance))
	}
	return fmt.Sprintf("%b", all), plan
}

func leastBudget(t *testing.T, g *G.ExprGraph, opts ...graph.Option) int64 {
	_, err := graph.NewMachine(g, append(opts, graph.Budget(1))...)
	require.ErrorIs(t, err, tidy.ErrOutOfMemory)
	return must(strconv.ParseInt(regexp.MustCompile(`least that works is (\d+) bytes`).FindStringSubmatch(err.Error())[1], 10, 64))
}

func budgetsChangeNoBit(t *testing.T, d *cuda.Device, trials int) {
	var saved float64
	for seed := range uint64(trials) {
		tw := newTower(seed)
		want, plain := tw.twice(t, d)
		opts := []graph.Option{graph.On(d), graph.BindDualValues(tw.vars...)}
		least := leastBudget(t, tw.g, opts...)
		_, err := graph.NewMachine(tw.g, append(opts, graph.Budget(least-1))...)
		require.ErrorIs(t, err, tidy.ErrOutOfMemory, seed)
		saved += 1 - float64(least)/float64(plain.PeakBytes)

		between := least + rand.New(rand.NewPCG(seed, 1)).Int64N(plain.PeakBytes-least+1)
		for _, budget := range []int64{least, between, plain.PeakBytes} {
			testkit.Soil(t)
			got, plan := newTower(seed).twice(t, d, graph.Budget(budget))
			require.True(t, want == got, "seed %d, budget %d", seed, budget)
			require.LessOrEqual(t, plan.PeakBytes, budget, seed)
			if budget == plain.PeakBytes {
				require.Equal(t, plain.String(), plan.String())
			}
		}
	}
	require.Greater(t, saved/float64(trials), 0.15)
}

func TestABudgetIsMetAndChangesNoBit(t *testing.T) {
	testkit.Balanced(t)
	budgetsChangeNoBit(t, host, testkit.Trials(80))
}

func TestOnAGPUABudgetIsMetAndChangesNoBit(t *testing.T) {
	gputest.Need(t)
	budgetsChangeNoBit(t, gputest.Open(t), testkit.Trials(40))
}

// chain is so many layers of f after a product, on values of 32 KiB.
func chain(layers int, f func(node) (node, error)) *builder {
	b := newBuilder(G.Float64)
	h, w := b.fixed(b.value(-1, 1024, 4)), b.v(4, 4)
	for range layers {
		h = must(f(G.Must(G.Mul(h, w))))
	}
	must(G.Grad(cost(h), w))
	return b
}

func TestABudgetSaysWhatItCostsAndWhatIsInTheWay(t *testing.T) {
	testkit.Balanced(t)
	b := chain(100, G.Tanh)
	require.Less(t, leastBudget(t, b.g), int64(20*32<<10), "twice the root of the layers")
	_, err := graph.NewMachine(b.g, graph.Budget(1000))
	require.Regexp(t, `a Budget of 1000 B cannot be met.*largest values at that peak are 32 KiB for .*\(1024, 4\), near "v0"`, err.Error())
	for _, bytes := range []int64{0, -1} {
		_, err = graph.NewMachine(b.g, graph.Budget(bytes))
		require.ErrorContains(t, err, "is not positive")
	}

	vm := must(graph.NewMachine(b.g, graph.Budget(80*32<<10)))
	plan := vm.Plan()
	require.InDelta(t, 2*22*32<<10, plan.RecomputedBytes, 8*32<<10, "a product and a Tanh for each of the layers that do not fit")
	require.Regexp(t, `(?s)it would be 3.2 MiB with no budget.*again: Tanh #`, plan.String())
	recorder := inspect.Record()
	_, report, err := inspect.Profile(func(*tidy.Scope) (int, error) { return 0, vm.RunAll() })
	recorder.Stop()
	require.NoError(t, err)
	require.Equal(t, plan.PeakBytes, report.PeakBytes)
	var page strings.Builder
	require.NoError(t, recorder.WriteTimeline(&page))
	require.Contains(t, page.String(), ", computed again")
}

func TestAnInputThatOutgrowsItsBudgetIsAnErrorUntilItShrinks(t *testing.T) {
	b := newBuilder(G.Float64)
	first := G.Must(G.Slice(b.v(20), G.S(0, 8)))
	G.Must(G.Tanh(first))
	vm := must(graph.NewMachine(b.g, graph.Budget(64)))
	require.NoError(t, G.UnsafeLet(first, G.S(0, 9)))
	require.ErrorIs(t, vm.RunAll(), tidy.ErrOutOfMemory)
	require.NoError(t, G.UnsafeLet(first, G.S(1, 9)))
	run(t, vm)
}

type pure struct{ *custom }

func (pure) Pure() {}

var _ graph.Pure = pure{}

func TestOnlyAPureOperationIsCalledAgain(t *testing.T) {
	testkit.Balanced(t)
	var want []string
	for _, isPure := range []bool{false, true} {
		calls, tracked := 0, 0
		op := &custom{name: "exp", arity: 1, do: func(in ...G.Value) (G.Value, error) {
			before := tidy.Memory().Allocated
			y, err := tensor.Tanh(in[0].(tensor.Tensor))
			calls, tracked = calls+1, tracked+int(tidy.Memory().Allocated-before)
			return y, err
		}, diff: func(in G.Nodes, grad node) (G.Nodes, error) { return G.Nodes{G.Must(G.HadamardProd(grad, in[0]))}, nil }}
		b := chain(30, func(h node) (node, error) { return G.ApplyOp(map[bool]G.Op{false: op, true: pure{op}}[isPure], h) })
		vm := must(graph.NewMachine(b.g, graph.Budget(leastBudget(t, b.g))))
		disposesAll(t, func() {
			if run(t, vm); want == nil {
				want = gradients(b.vars)
			}
			require.Equal(t, want, gradients(b.vars))
		})
		require.Equal(t, isPure, calls > 30)
		require.GreaterOrEqual(t, calls, 30)
		require.Equal(t, map[bool]int{true: calls}[isPure], tracked)
	}
}

func TestAPureOperationMayChangeItsShapeAndOutgrowABudget(t *testing.T) {
	testkit.Balanced(t)
	cube := &custom{name: "cube it", arity: 1, do: cuber{}.Do}
	for _, op := range []G.Op{cube, pure{cube}} {
		b := newBuilder(G.Float64)
		part := G.Must(G.Slice(b.bound(tensor.New(tensor.WithBacking(tensor.Range(G.Float64, 1, 101)))), G.S(0, 2)))
		y := G.Must(G.Sum(G.Must(G.Add(part, G.Must(G.ApplyOp(op, part))))))
		vm := must(graph.NewMachine(b.g, graph.Budget(200)))
		for _, length := range []int{2, 3, 100, 4} {
			require.NoError(t, G.UnsafeLet(part, G.S(0, length)))
			if length == 100 {
				require.ErrorIs(t, vm.RunAll(), tidy.ErrOutOfMemory)
				continue
			}
			run(t, vm)
			sum := float64(length * (length + 1) / 2)
			require.Equal(t, []float64{sum + sum*sum}, numbers(y.Value()))
		}
	}
}

func TestAPureOperationRunsIfOnlyItsShapeIsUsed(t *testing.T) {
	pair := pure{&custom{name: "pair", arity: 1, do: func(...G.Value) (G.Value, error) { return vector(1, 2), nil }}}
	var y node
	b := chain(20, func(h node) (node, error) { // so that it comes before the peak
		x := G.NodeFromAny(h.Graph(), vector(1, 2, 3), G.WithName("x"))
		y = G.Must(G.Mul(x, G.Must(G.SizeOf(0, G.Must(G.ApplyOp(pair, x))))))
		return G.Tanh(h)
	})
	for _, opt := range []graph.Option{{}, graph.Budget(leastBudget(t, b.g))} {
		run(t, must(graph.NewMachine(b.g, opt)))
		require.Equal(t, []float64{2, 4, 6}, numbers(y.Value()))
	}
}
