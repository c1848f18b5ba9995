package nn_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// These tests pin what the functions mean and how they fail. Package graph's oracle compares them with plain loops.

func TestMain(m *testing.M) {
	plan.VerifyPasses = true
	m.Run()
}

var (
	host         = must(cuda.Open(cuda.ForceHost()))
	integerTypes = []tensor.Dtype{G.Int, G.Int32, G.Int64}
	tolerances   = map[tensor.Dtype]float64{G.Float32: 2e-5, G.Float64: 1e-10}
	minusInf     = math.Inf(-1)
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

// fixture builds a graph of one type of floats, and runs it on one device.
type fixture struct {
	*testing.T
	device *cuda.Device
	dt     tensor.Dtype
	g      *G.ExprGraph
	random *rand.Rand
}

// everywhere runs a test in float32 and in float64, on the host and, if there is one, on a GPU.
func everywhere(t *testing.T, test func(f *fixture)) {
	on := func(t *testing.T, d *cuda.Device) {
		for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
			t.Run(dt.String(), func(t *testing.T) {
				testkit.Soil(t)
				test((&fixture{T: t, device: d, dt: dt}).afresh())
			})
		}
	}
	t.Run("host", func(t *testing.T) { on(t, host) })
	t.Run("GPU", func(t *testing.T) {
		gputest.Need(t)
		on(t, gputest.Open(t))
	})
}

// afresh returns a fixture with an empty graph, which draws its numbers from the start.
func (f fixture) afresh() *fixture {
	f.g, f.random = G.NewGraph(), rand.New(rand.NewPCG(1, 2))
	return &f
}

// valueOf returns a tensor, or a Go number if there is no shape. A single element fills the shape.
func valueOf(dt tensor.Dtype, data []float64, shape ...int) any {
	element := func(i int) any { return reflect.ValueOf(data[i%len(data)]).Convert(dt.Type).Interface() }
	if len(shape) == 0 {
		return element(0)
	}
	d := tensor.New(tensor.Of(dt), tensor.WithShape(shape...))
	for i := range d.Size() {
		d.Set(i, element(i))
	}
	return d
}

// bound adds a variable, whose name depends only on how many nodes came before.
func (f *fixture) bound(value any) *G.Node {
	return G.NodeFromAny(f.g, value, G.WithName(fmt.Sprint("v", len(f.g.AllNodes()))))
}

func (f *fixture) floats(data []float64, shape ...int) *G.Node {
	return f.bound(valueOf(f.dt, data, shape...))
}

func (f *fixture) filled(x float64, shape ...int) *G.Node { return f.floats([]float64{x}, shape...) }

func (f *fixture) integers(data ...float64) *G.Node { return f.bound(valueOf(G.Int, data, len(data))) }

// draw returns numbers from -1 to 1 that float32 holds exactly.
func (f *fixture) draw(count int) (data []float64) {
	for range count {
		data = append(data, float64(f.random.IntN(2048)-1024)/1024)
	}
	return data
}

func (f *fixture) drawn(shape ...int) *G.Node {
	return f.floats(f.draw(tensor.Shape(shape).TotalSize()), shape...)
}

// let binds new numbers to a variable.
func (f *fixture) let(n *G.Node, data ...float64) {
	require.NoError(f, G.Let(n, valueOf(n.Dtype(), data, n.Shape()...)))
}

// machine returns a machine that runs every node itself, on the fixture's device.
func (f *fixture) machine(opts ...graph.Option) *graph.Machine {
	f.Helper()
	vm, err := graph.NewMachine(f.g, append(opts, graph.On(f.device))...)
	require.NoError(f, err)
	require.Empty(f, slices.Concat(vm.Plan().ThroughDo, vm.Plan().OnHost))
	return vm
}

func (f *fixture) run(opts ...graph.Option) {
	f.Helper()
	require.NoError(f, f.machine(opts...).RunAll())
}

// weighted returns the sum of y times weights, which are then y's gradient.
func (f *fixture) weighted(y *G.Node, weights []float64) *G.Node {
	product := G.Must(nn.Mul(y, f.floats(weights, y.Shape()...)))
	if product.IsScalar() {
		return product
	}
	return G.Must(G.Sum(product))
}

// A differentiator returns the option with which a machine adds the gradients of cost to the variables.
type differentiator func(cost *G.Node, wrt ...*G.Node) graph.Option

func withGrad(cost *G.Node, wrt ...*G.Node) graph.Option {
	must(G.Grad(cost, wrt...))
	return graph.BindDualValues(wrt...)
}

// bothWays is everywhere, with the gradients from G.Grad and from Backprop.
func bothWays(t *testing.T, test func(f *fixture, gradients differentiator)) {
	everywhere(t, func(f *fixture) {
		for i, gradients := range []differentiator{withGrad, graph.Backprop} {
			f.Run([]string{"Grad", "Backprop"}[i], func(t *testing.T) {
				f := f.afresh()
				f.T = t
				test(f, gradients)
			})
		}
	})
}

// numbers returns a value's elements in row-major order.
func numbers(v G.Value) (list []float64) {
	if t, ok := v.(*cuda.Tensor); ok {
		downloaded := must(cuda.Download(t))
		defer tidy.Dispose(downloaded)
		v = downloaded
	}
	if d, ok := v.(*tensor.Dense); ok && d.IsMaterializable() {
		v = d.Materialize()
	}
	data, float := reflect.ValueOf(v.Data()), reflect.TypeFor[float64]()
	if data.Kind() != reflect.Slice {
		return []float64{data.Convert(float).Float()}
	}
	for i := range data.Len() {
		list = append(list, data.Index(i).Convert(float).Float())
	}
	return list
}

func elements(n *G.Node) []float64 { return numbers(n.Value()) }
func gradient(n *G.Node) []float64 { return numbers(must(n.Grad())) }

// near requires two lists to agree to within the type's tolerance, as a share of the largest finite element or of 1.
func (f *fixture) near(want, got []float64, about ...any) {
	f.Helper()
	require.Len(f, got, len(want), "%v", about)
	size := 1.0
	for _, x := range want {
		if math.Abs(x) > size && !math.IsInf(x, 0) {
			size = math.Abs(x)
		}
	}
	for i, x := range want {
		if x != got[i] && (!math.IsNaN(x) || !math.IsNaN(got[i])) && !(math.Abs(x-got[i]) <= tolerances[f.dt]*size) {
			require.Failf(f, "the numbers differ", "%v, element %d: got %v, want %v", about, i, got[i], x)
		}
	}
}

func zeros(count int) []float64 { return make([]float64, count) }
