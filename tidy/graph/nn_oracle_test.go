package graph_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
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
)

// The oracle for package nn.

var exhaustive = flag.Bool("exhaustive", false, "run all the cases of package nn, and not a sample; it takes minutes")

// differentiation is a way to get a trial's gradients.
type differentiation string

const (
	forwardOnly  differentiation = "no gradients"
	withGrad     differentiation = "G.Grad"
	withBackprop differentiation = "Backprop"
)

// layerGraph is a trial's graph, and the options that its machine needs.
type layerGraph struct {
	out   node
	wrt   G.Nodes
	opts  []graph.Option
	about string
}

func (tr trial) layerGraph(d *cuda.Device, dt tensor.Dtype, way differentiation) layerGraph {
	g := G.NewGraph()
	var inputs G.Nodes
	for i, x := range tr.inputs {
		inputs = append(inputs, G.NodeFromAny(g, x.value(dt), G.WithName(fmt.Sprint("x", i))))
	}
	out := G.Must(tr.build(inputs...))
	l := layerGraph{out: out, opts: []graph.Option{graph.On(d), graph.Outputs(out)}, about: fmt.Sprintf("%s, %v, %s", tr.name, dt, way)}
	if tr.eval {
		l.opts = append(l.opts, graph.EvalMode())
	}
	if way == forwardOnly {
		return l
	}
	cost := G.Must(G.HadamardProd(out, beside(out, tr.weights, dt)))
	if !cost.IsScalar() {
		cost = G.Must(G.Sum(cost))
	}
	l.wrt = inputs
	if way == withGrad {
		must(G.Grad(cost, inputs...))
		l.opts = append(l.opts, graph.BindDualValues(inputs...))
	} else {
		l.opts = append(l.opts, graph.Backprop(cost, inputs...))
	}
	return l
}

// results runs the graph within its plan's peak, and returns its result and then its gradients.
func (l layerGraph) results(t *testing.T, opts ...graph.Option) (all [][]float64) {
	vm, err := graph.NewMachine(l.out.Graph(), slices.Concat(l.opts, opts)...)
	require.NoError(t, err, l.about)
	plan := vm.Plan()
	assert.Empty(t, slices.Concat(plan.ThroughDo, plan.OnHost, plan.Warnings), l.about)
	assert.NoError(t, tidy.Do(func(*tidy.Scope) error {
		if err := vm.RunAll(); err != nil {
			return err
		}
		assert.True(t, slices.Equal(l.out.Shape(), l.out.Value().Shape()), "%s: a node of shape %v has a value of shape %v", l.about, l.out.Shape(), l.out.Value().Shape())
		all = append(all, numbers(l.out.Value()))
		for _, x := range l.wrt {
			all = append(all, gradOf(x))
		}
		return nil
	}, tidy.Limit(plan.PeakBytes)), l.about)
	require.NoError(t, vm.Close())
	return all
}

// hasGradient compares the gradient of one input with central differences of the plain loops:
// each element of a short one, and the product of a long one with a random direction.
func (tr trial) hasGradient(input int, gradient []float64) bool {
	if len(gradient) <= 8 && len(tr.weights.data) <= 64 {
		return near(gradient, tr.slopes(input), 1e-6, 0.1)
	}
	r, direction := rand.New(rand.NewPCG(4, 5)), make([]array, len(tr.inputs))
	for range gradient {
		direction[input].data = append(direction[input].data, r.NormFloat64())
	}
	length := math.Sqrt(innerProduct(gradient, gradient) + innerProduct(tr.weights.data, tr.weights.data))
	return math.Abs(tr.slopeAlong(direction)-innerProduct(gradient, direction[input].data)) <= 2e-6*length
}

// layersAgreeWithPlainLoops checks each case in float64 against the loops, and then the other ways to run it against those numbers.
func layersAgreeWithPlainLoops(t *testing.T, d *cuda.Device, cs cases) {
	testkit.Soil(t)
	for _, c := range cs {
		tr := newTrial(c)
		first := tr.layerGraph(d, G.Float64, withGrad)
		require.True(t, slices.Equal(tr.weights.shape, first.out.Shape()), "%s has the shape %v", c.name, first.out.Shape())
		want := first.results(t)
		if want == nil {
			continue
		}
		assert.True(t, near(want[0], c.want(tr.inputs...).data, 1e-11, 0.1), "the result of %s", first.about)
		for i, gradient := range want[1:] {
			assert.True(t, tr.hasGradient(i, gradient), "gradient %d of %s", i, first.about)
		}
		for _, other := range []layerGraph{
			tr.layerGraph(d, G.Float64, withBackprop), tr.layerGraph(d, G.Float32, withGrad),
			tr.layerGraph(d, G.Float32, withBackprop), tr.layerGraph(d, G.Float32, forwardOnly),
		} {
			for i, got := range other.results(t) {
				assert.True(t, near(got, want[i], tolerances[other.out.Dtype()], 1), "list %d of %s", i, other.about)
			}
		}
	}
}

// sample returns about one in so many of the cases, or fewer if the tests are slow. The choice follows no pattern in the list.
func (cs cases) sample(oneIn int) (some cases) {
	if *exhaustive {
		return cs
	}
	r := rand.New(rand.NewPCG(uint64(oneIn), 6))
	for _, i := range r.Perm(len(cs))[:testkit.Trials(len(cs)/oneIn)] {
		some = append(some, cs[i])
	}
	return some
}

func (cs cases) variants() (all cases) {
	for _, c := range cs {
		all = append(all, variantsOf(c)...)
	}
	return all
}

func TestEveryLayerAndGradientAgreesWithPlainLoops(t *testing.T) {
	testkit.Balanced(t)
	layersAgreeWithPlainLoops(t, host, smallLayerCases().sample(1))
}

func TestEveryLayerAndGradientAgreesWithPlainLoopsAtTheSizesOfModels(t *testing.T) {
	layersAgreeWithPlainLoops(t, host, largeLayerCases().sample(1))
}

func TestLayersTakeViewsConstantsAndOneNodeTwice(t *testing.T) {
	// In these, thousands of terms cancel to a gradient of 0, and leave their rounding errors.
	large := slices.DeleteFunc(largeLayerCases().variants(), func(c oracleCase) bool {
		return strings.Contains(c.name, "Norm") && (strings.Contains(c.name, "repeated") || strings.Contains(c.name, "summed"))
	})
	layersAgreeWithPlainLoops(t, host, slices.Concat(smallLayerCases().variants().sample(8), large.sample(100)))
}

func TestRandomGraphsOfLayersAndOperationsAgreeWithPlainLoops(t *testing.T) {
	layersAgreeWithPlainLoops(t, host, randomLayerCases(1000, true).sample(14))
}

func TestOnAGPUEveryLayerAndGradientAgreesWithPlainLoops(t *testing.T) {
	way := 0
	gputest.EveryWay(t, func(t *testing.T, d *cuda.Device) { // each takes every fourth case
		small := smallLayerCases()
		all := slices.Concat(small.sample(1), small.variants().sample(16), largeLayerCases().sample(1), randomLayerCases(200, true).sample(10))
		var share cases
		for i := way; i < len(all); i += 4 {
			share = append(share, all[i])
		}
		way++
		layersAgreeWithPlainLoops(t, d, share)
	})
}

// layersKeepTheirBits checks that what must change no bit of a result or a gradient does not.
func layersKeepTheirBits(t *testing.T, d *cuda.Device, cs cases) {
	var again []func(*testing.T)
	r := rand.New(rand.NewPCG(1, 2))
	for i, c := range cs {
		tr, dt, way := newTrial(c), []tensor.Dtype{G.Float32, G.Float32, G.Float64}[i%3], []differentiation{withGrad, withBackprop}[i%2]
		want := tr.layerGraph(d, dt, way).results(t)
		same := func(t *testing.T, how string, option func(layerGraph) graph.Option) {
			l := tr.layerGraph(d, dt, way)
			assert.True(t, slices.EqualFunc(want, l.results(t, option(l)), slices.Equal), "%s, with %s", l.about, how)
		}
		if d == host {
			same(t, "Fast", func(layerGraph) graph.Option { return graph.Fast() })
		}
		same(t, "TraceExec", func(layerGraph) graph.Option { return graph.TraceExec() })
		same(t, "more Outputs", func(l layerGraph) graph.Option {
			all := slices.SortedFunc(slices.Values(l.out.Graph().AllNodes()), func(a, b node) int { return int(a.ID() - b.ID()) })
			return graph.Outputs(slices.DeleteFunc(all, func(n node) bool { return n.Op() == nil || r.IntN(3) > 0 })...)
		})
		same(t, "the least Budget", func(l layerGraph) graph.Option { return graph.Budget(leastBudget(t, l.out.Graph(), l.opts...)) })
		assert.True(t, slices.Equal(want[0], tr.layerGraph(d, dt, forwardOnly).results(t)[0]), "%s, %v, with no gradients", c.name, dt)
		again = append(again, func(t *testing.T) { same(t, "other threads", func(layerGraph) graph.Option { return graph.Option{} }) })
	}
	if d == host {
		testkit.WithThreads(t, func(t *testing.T) {
			for _, check := range again {
				check(t)
			}
		})
	}
}

func TestLayersHaveTheSameBitsWhateverTheOptionsAndTheThreads(t *testing.T) {
	layersKeepTheirBits(t, host, slices.Concat(smallLayerCases().sample(25), largeLayerCases().sample(10), randomLayerCases(300, false).sample(15)))
}

func TestOnAGPULayersHaveTheSameBitsWhateverTheOptions(t *testing.T) {
	gputest.Need(t)
	layersKeepTheirBits(t, gputest.Open(t), randomLayerCases(100, false).sample(10))
}
