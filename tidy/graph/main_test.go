package graph_test

import (
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard)                              // group norm's gradient prints itself
	if _, isSet := os.LookupEnv("TIDY_WARNINGS"); !isSet { // many graphs here are wrong on purpose
		must(0, os.Setenv("TIDY_WARNINGS", "0"))
	}
	plan.VerifyPasses = true
	testkit.Main(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// builder makes the same graph each time from the same seed.
type builder struct {
	g      *G.ExprGraph
	dt     tensor.Dtype
	random *seeded.Source
	vars   G.Nodes
}

func newBuilder(dt tensor.Dtype) *builder {
	return &builder{g: G.NewGraph(), dt: dt, random: seeded.New(7)}
}

func (b *builder) value(low float64, shape ...int) *tensor.Dense {
	return aligned(tensor.New(tensor.WithShape(shape...), tensor.WithBacking(b.random.Uniform(low, 1)(b.dt, shape...))))
}

// aligned moves d's data to a multiple of 32 bytes, since a dot product's last bits depend on that.
func aligned(d *tensor.Dense) *tensor.Dense {
	d.Raw = append(make([]byte, 0, (len(d.Raw)+31)&^31), d.Raw...)
	return d
}

func (b *builder) bound(v any) *G.Node {
	n := G.NodeFromAny(b.g, v, G.WithName(fmt.Sprint("v", len(b.vars))))
	b.vars = append(b.vars, n)
	return n
}

// v is a variable between -1 and 1, p a positive one, and s a scalar.
func (b *builder) v(shape ...int) *G.Node { return b.bound(b.value(-1, shape...)) }
func (b *builder) p(shape ...int) *G.Node { return b.bound(b.value(0.1, shape...)) }
func (b *builder) s() *G.Node             { return b.bound(b.value(0.1, 1).Get(0)) }

// fixed is an input that is not differentiated.
func (b *builder) fixed(t *tensor.Dense) *G.Node {
	return G.NodeFromAny(b.g, t, G.WithName(fmt.Sprint("fixed", len(b.g.AllNodes()))))
}

func (b *builder) ints(values ...int) *G.Node { return b.fixed(tensor.New(tensor.WithBacking(values))) }

func cost(out *G.Node) *G.Node {
	if out.IsScalar() {
		return out
	}
	return G.Must(G.Sum(G.Must(G.Square(out))))
}

func values(nodes G.Nodes) (bits []string) {
	for _, n := range nodes {
		bits = append(bits, testkit.Bits(n.Value()))
	}
	return bits
}

func gradients(nodes G.Nodes) (bits []string) {
	for _, n := range nodes {
		bits = append(bits, testkit.Bits(must(n.Grad())))
	}
	return bits
}

// side is stock Gorgonia or ours, for loops that must give the same on both.
type side bool

const stock, ours side = false, true

func (s side) machine(g *G.ExprGraph, duals ...*G.Node) G.VM {
	switch {
	case s == stock && len(duals) > 0:
		return G.NewTapeMachine(g, G.BindDualValues(duals...))
	case s == stock:
		return G.NewTapeMachine(g)
	case len(duals) > 0:
		return must(graph.NewMachine(g, graph.BindDualValues(duals...)))
	}
	return must(graph.NewMachine(g))
}

func (s side) step(solver G.Solver, nodes G.Nodes) error {
	if s == stock {
		return solver.Step(G.NodesToValueGrads(nodes))
	}
	return graph.Step(solver, G.NodesToValueGrads(nodes))
}

func run(t *testing.T, vm G.VM) {
	t.Helper()
	vm.Reset()
	require.NoError(t, vm.RunAll())
}

// sameOnBothSides checks that a loop gives the same results on both, and leaks nothing.
func sameOnBothSides(t *testing.T, loop func(side) []string) {
	t.Helper()
	testkit.Balanced(t)
	want := loop(stock)
	require.NotEmpty(t, want)
	require.Equal(t, want, loop(ours))
}

// regression is a two-layer network with its gradients.
type regression struct {
	*builder
	x, out, cost *G.Node
}

func newRegression(dt tensor.Dtype, weights ...G.Value) regression {
	r := regression{builder: newBuilder(dt)}
	r.x = r.fixed(r.value(-1, 5, 7))
	if weights == nil {
		weights = []G.Value{r.value(-1, 7, 9), r.value(-1, 9, 8)}
	}
	r.out = G.Must(G.Mul(G.Must(G.Tanh(G.Must(G.Mul(r.x, r.bound(weights[0]))))), r.bound(weights[1])))
	r.cost = G.Must(G.Mean(G.Must(G.Square(r.out))))
	must(G.Grad(r.cost, r.vars...))
	return r
}

func (r regression) weights() []G.Value { return []G.Value{r.vars[0].Value(), r.vars[1].Value()} }

// disposesAll checks that a scope around fn disposes every buffer that fn takes from it.
func disposesAll(t *testing.T, fn func()) {
	t.Helper()
	s := tidy.Open()
	defer func() {
		require.NoError(t, s.Close())
		require.Equal(t, s.Stats().Allocated, s.Stats().Disposed+s.Stats().Collected)
	}()
	fn()
}

// fusedOnStock reports whether the last bits of a case depend on which operations
// the compiler fuses in stock's loops. The machine's norms fuse none.
func fusedOnStock(name string) bool {
	return kernel.MayFuse && (strings.Contains(name, "BatchNorm") || strings.Contains(name, "GroupNorm"))
}
