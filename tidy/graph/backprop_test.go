package graph_test

import (
	"errors"
	"fmt"
	"hash"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/chewxy/hm"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// backpropAgrees compares Backprop with central differences of the plain loops, on every so manyth case.
func backpropAgrees(t *testing.T, d *cuda.Device, every int) {
	for i, c := range oracleCases() {
		trial := newTrial(c)
		// Gorgonia gives DiagFlat a type that cannot be multiplied by the weights.
		if i%every > 0 || strings.HasPrefix(c.name, "DiagFlat") {
			continue
		}
		var want [][]float64
		for i := range trial.inputs {
			want = append(want, trial.slopes(i))
		}
		for dt, tolerance := range map[tensor.Dtype]float64{G.Float32: 1e-4, G.Float64: 1e-6} {
			out := trial.graph(dt, false)[0]
			g := out.Graph()
			weights := G.NodeFromAny(g, array{out.Shape(), trial.weights.data}.value(out.Dtype()), G.WithName("weights"))
			cost, nodes := G.Must(G.Sum(G.Must(G.HadamardProd(out, weights)))), len(g.AllNodes())
			var inputs G.Nodes
			for i := range trial.inputs {
				inputs = append(inputs, g.ByName(fmt.Sprint("x", i))[0])
			}
			require.NoError(t, graph.Move(d, inputs...))
			vm := must(graph.NewMachine(g, graph.Backprop(cost, inputs...), graph.On(d), map[bool]graph.Option{true: graph.EvalMode()}[c.eval]))
			if !assert.NoError(t, tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }, tidy.Limit(vm.Plan().PeakBytes)), c.name) {
				continue
			}
			for i, n := range inputs {
				got := numbers(must(n.Grad()))
				assert.True(t, near(got, want[i], tolerance, 0.1), "%s, %v, input %d:\ngot  %.6g\nwant %.6g", c.name, dt, i, got, want[i])
			}
			require.Len(t, g.AllNodes(), nodes)
		}
	}
}

func TestBackpropAgreesWithPlainLoopsOnEveryOperation(t *testing.T) {
	testkit.Balanced(t)
	testkit.Soil(t)
	backpropAgrees(t, host, 5/testkit.Trials(5))
}

func TestOnAGPUBackpropAgreesWithPlainLoops(t *testing.T) {
	gputest.Need(t)
	backpropAgrees(t, gputest.Open(t), 5/testkit.Trials(5))
}

// byBackprop is thrice on the host, without G.Grad.
func byBackprop(t require.TestingT, lay layout, opts ...graph.Option) (all [][]float64) {
	b := newBuilder(G.Float64)
	var read G.Value
	out := must(lay(b))
	G.Read(out, &read)
	vm := must(graph.NewMachine(b.g, append(opts, graph.Backprop(cost(out), b.vars...))...))
	for range 3 {
		require.NoError(t, tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }))
		all = append(all, numbers(read))
		for _, n := range b.vars {
			all = append(all, numbers(n.Value()), numbers(must(n.Grad())))
		}
	}
	return all
}

func TestBackpropAgreesWithGradOnEveryLayoutAndRandomGraphs(t *testing.T) {
	testkit.Balanced(t)
	all := layouts()
	all["many filters"] = func(b *builder) (node, error) { return convolved(b.v(1, 1, 7, 7), b.v(1100, 1, 3, 3)), nil }
	all["slices that overlap, and those that do not"] = func(b *builder) (node, error) {
		x, parts := G.Must(G.Sin(b.v(6, 9))), G.Nodes{}
		for _, from := range []int{0, 3, 6, 2, 7, 7} {
			parts = append(parts, G.Must(G.Sum(G.Must(G.Cube(G.Must(G.Slice(x, nil, G.S(from, from+2))))))))
			parts = append(parts, G.Must(G.Sum(G.Must(G.Square(G.Must(G.Slice(x, G.S(from%6))))))))
		}
		return G.ReduceAdd(parts)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if want := thrice(t, host, G.Float64, all[name]); want != nil {
			requireNear(t, G.Float64, want, byBackprop(t, all[name]), name)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		lay, _ := randomGraph(t)
		requireNear(t, G.Float64, thrice(t, host, G.Float64, lay), byBackprop(t, lay))
	})
}

// backpropFitsABudget compares Backprop on d with G.Grad on the host.
func backpropFitsABudget(t *testing.T, d *cuda.Device, seeds int) {
	for seed := uint64(1); seed < uint64(seeds); seed += 2 {
		gradientsOf := func(tw tower, opts ...graph.Option) (all [][]float64) {
			run(t, must(graph.NewMachine(tw.g, append(opts, graph.Seed(3))...)))
			for _, n := range tw.vars {
				all = append(all, numbers(must(n.Grad())))
			}
			return all
		}
		byGrad, plain, fitted := newTower(seed), newForwardTower(seed), newForwardTower(seed)
		require.NoError(t, graph.Move(d, slices.Concat(plain.vars, fitted.vars)...))
		got := gradientsOf(plain, graph.On(d), graph.Backprop(plain.cost, plain.vars...))
		for i, want := range gradientsOf(byGrad) {
			require.True(t, near(got[i], want, 1e-8, 1), "seed %d, variable %d", seed, i)
		}
		option := graph.Backprop(fitted.cost, fitted.vars...)
		require.Equal(t, got, gradientsOf(fitted, graph.On(d), option, graph.Budget(leastBudget(t, fitted.g, graph.On(d), option))))
	}
}

func TestBackpropWorksWithDropoutNormsAndABudget(t *testing.T) {
	testkit.Balanced(t)
	backpropFitsABudget(t, host, testkit.Trials(40))
}

func TestOnAGPUBackpropWorksWithDropoutNormsAndABudget(t *testing.T) {
	gputest.Need(t)
	backpropFitsABudget(t, gputest.Open(t), 8)
}

func trainsAGrowingGraph(t *testing.T, d *cuda.Device) {
	b := newBuilder(G.Float64)
	w, unused := b.bound(vector(1, 2)), b.bound(vector(5))
	require.NoError(t, graph.Move(d, b.vars...))
	solver := G.NewVanillaSolver(G.WithLearnRate(0.125))
	for _, want := range [][]float64{{0.5, 1}, {0.25, 0.5}} {
		h := G.Must(G.Reshape(G.Must(G.HadamardProd(w, b.fixed(vector(2, 2)))), tensor.Shape{1, 2}))
		loss := G.Must(G.Sum(G.Must(G.HadamardProd(G.Must(G.Ravel(h)), w))))
		run(t, must(graph.NewMachine(b.g.SubgraphRoots(loss), graph.On(d), graph.Backprop(loss, w, unused, h, w))))
		require.Equal(t, numbers(w.Value()), numbers(must(h.Grad())), "an inner node's")
		require.NoError(t, ours.step(solver, b.vars))
		require.Equal(t, [][]float64{want, {5}}, [][]float64{numbers(w.Value()), numbers(unused.Value())})
	}
}

func TestOnAGPUBackpropOnAGrowingGraphTrainsEveryWeight(t *testing.T) {
	gputest.Need(t)
	trainsAGrowingGraph(t, gputest.Open(t))
}

func TestBackpropOnAGrowingGraphTrainsEveryWeight(t *testing.T) {
	testkit.Balanced(t)
	trainsAGrowingGraph(t, host)

	all := newBuilder(G.Float64)
	x, y := all.bound(vector(3, 3, 1)), all.bound(2.0)
	run(t, must(graph.NewMachine(all.g, graph.Backprop(G.Must(G.Mul(G.Must(G.Max(x)), y))))))
	require.Equal(t, [][]float64{{1, 1, 0}, {3}}, [][]float64{numbers(must(x.Grad())), numbers(must(y.Grad()))}, "a tie is shared")
}

func TestBackpropsZerosHaveTheShapeOfANodeThatHasNoValueYet(t *testing.T) {
	b := newBuilder(G.Float64)
	x, later := b.bound(vector(3, 4)), G.NewVector(b.g, G.Float64, G.WithShape(2), G.WithName("later"))
	run(t, must(graph.NewMachine(b.g.SubgraphRoots(cost(x)), graph.Backprop(cost(x), x, later))))
	require.NoError(t, G.Let(later, vector(1, 2)))
	run(t, must(graph.NewMachine(b.g.SubgraphRoots(cost(later)), graph.Backprop(cost(later), x, later))))
	require.Equal(t, [][]float64{{6, 8}, {2, 4}}, [][]float64{numbers(must(x.Grad())), numbers(must(later.Grad()))})
}

// cuber has no derivative, and the others only DoDiff.
type (
	cuber        struct{}
	lispCuber    struct{ cuber }
	bindingCuber struct{ cuber }
)

func (cuber) Arity() int    { return 1 }
func (cuber) Type() hm.Type { return new(doubler).Type() }
func (cuber) InferShape(in ...G.DimSizer) (tensor.Shape, error) {
	return new(doubler).InferShape(in...)
}
func (cuber) Do(in ...G.Value) (G.Value, error) { return tensor.Cube(in[0].(tensor.Tensor)) }
func (cuber) ReturnsPtr() bool                  { return false }
func (cuber) CallsExtern() bool                 { return false }
func (cuber) OverwritesInput() int              { return -1 }
func (cuber) WriteHash(h hash.Hash)             { _, _ = fmt.Fprint(h, "cube it") }
func (cuber) Hashcode() uint32                  { return 3 }
func (cuber) String() string                    { return "cube it" }

func (lispCuber) DoDiff(_ G.ExecutionContext, in G.Nodes, out *G.Node) error {
	slope := must(tensor.Mul(must(tensor.Square(in[0].Value().(tensor.Tensor))), 3.0))
	_, err := tensor.Mul(slope, must(out.Grad()), tensor.WithIncr(must(in[0].Grad()).(tensor.Tensor)))
	return err
}

func (bindingCuber) DoDiff(_ G.ExecutionContext, in G.Nodes, out *G.Node) error {
	slope := must(tensor.Mul(must(tensor.Square(in[0].Value().(tensor.Tensor))), 3.0))
	G.WithGrad(must(tensor.Add(must(in[0].Grad()), must(tensor.Mul(slope, must(out.Grad()))))))(in[0])
	return nil
}

func TestBackpropUsesAUsersSymDiffOrDoDiff(t *testing.T) {
	testkit.Balanced(t)
	gradient := func(op G.Op) ([]float64, error) {
		b := newBuilder(G.Float64)
		x := b.bound(vector(1, 2))
		y := G.Must(G.ApplyOp(op, slices.Repeat(G.Nodes{x}, op.Arity())...))
		loss := G.Must(G.Sum(G.Must(G.HadamardProd(G.Must(G.Add(y, x)), b.fixed(vector(1, 10))))))
		nodes, vm := len(b.g.AllNodes()), must(graph.NewMachine(b.g, graph.Backprop(loss, x)))
		if err := errors.Join(vm.RunAll(), vm.RunAll()); err != nil {
			return nil, err
		}
		require.Len(t, b.g.AllNodes(), nodes)
		return numbers(must(x.Grad())), nil
	}
	require.Equal(t, []float64{6, 60}, must(gradient(new(doubler))))
	require.Equal(t, []float64{8, 260}, must(gradient(lispCuber{})))
	require.Equal(t, []float64{8, 260}, must(gradient(bindingCuber{})))
	require.Equal(t, []float64{6, 100}, must(gradient(productWithIop("product"))))
	_, err := gradient(cuber{})
	require.ErrorContains(t, err, `node "cube it": Backprop cannot differentiate it: it has neither SymDiff nor DoDiff`)
	_, err = gradient(&custom{name: "stub", arity: 1, do: cuber{}.Do, diff: func(G.Nodes, node) (G.Nodes, error) { panic("not yet") }})
	require.ErrorContains(t, err, "its SymDiff panics: not yet")
}

func TestBackpropRefusesWhatHasNoGradient(t *testing.T) {
	b := newBuilder(G.Float64)
	x, picks := b.v(3), b.ints(1)
	loss := G.Must(G.Sum(x))
	for want, option := range map[string]graph.Option{
		"a nil node": graph.Backprop(nil), "take its Sum or Mean": graph.Backprop(x), "not of floats": graph.Backprop(loss, picks),
		"not in this graph": graph.Backprop(loss, newBuilder(G.Float64).v(3)), "is not of floats": graph.Backprop(picks),
	} {
		_, err := graph.NewMachine(b.g, option)
		require.ErrorContains(t, err, want)
	}
}

// outerProductsAddUp has a cost of u·(W x) for many u and x, whose gradient is the sum of their outer products.
func outerProductsAddUp(t *testing.T, d *cuda.Device) {
	const rows, cols = 5, 3
	for _, uses := range []int{1, 2, 64, 65, 150} {
		for _, turnEvery := range []int{1, 4, 1000} {
			b := newBuilder(G.Float64)
			w, want := b.v(rows, cols), make([]float64, rows*cols)
			var terms G.Nodes
			for i := range uses {
				u, xs := b.v(rows), b.v(cols, 2)
				x := G.Must(G.Slice(xs, nil, G.S(1)))
				for j := range want {
					want[j] += numbers(u.Value())[j/cols] * numbers(xs.Value())[j%cols*2+1]
				}
				if (i+1)%turnEvery == 0 {
					terms = append(terms, G.Must(G.Mul(x, G.Must(G.Mul(G.Must(G.Transpose(w)), u)))))
				} else {
					terms = append(terms, G.Must(G.Mul(u, G.Must(G.Mul(w, x)))))
				}
			}
			total := G.Must(G.Add(G.Must(G.ReduceAdd(terms)), G.Must(G.Sum(G.Must(G.Slice(w, G.S(0)))))))
			for j := range cols {
				want[j]++
			}
			require.NoError(t, graph.Move(d, w))
			run(t, must(graph.NewMachine(b.g, graph.Backprop(total, w), graph.On(d))))
			require.InDeltaSlice(t, want, numbers(must(w.Grad())), 1e-10, "%d uses, every %d transposed", uses, turnEvery)
		}
	}
}

func TestBackpropAddsUpTheOuterProductsOfAWeight(t *testing.T) { outerProductsAddUp(t, host) }

func TestOnAGPUBackpropAddsUpTheOuterProductsOfAWeight(t *testing.T) {
	gputest.Need(t)
	outerProductsAddUp(t, gputest.Open(t))
}
