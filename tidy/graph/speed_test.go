package graph_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/cpu/simd"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// None of what makes a run quick may change a result.

func convolved(x, filters node) node {
	return G.Must(G.Conv2d(x, filters, tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
}

// everything has each kind of step, large enough to be cut into blocks.
func everything(dt tensor.Dtype) (*builder, node) {
	b := newBuilder(dt)
	h := G.Must(G.Rectify(convolved(b.v(5, 3, 20, 22), b.v(7, 3, 3, 3))))
	h = G.Must(G.MaxPool2D(h, tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	h, _, _, _, err := G.BatchNorm(convolved(h, b.v(18, 7, 3, 3)), b.v(1, 18, 1, 1), b.v(1, 18, 1, 1), 0.9, 1e-5)
	h = G.Must(G.Reshape(G.Must(G.Tanh(must(h, err))), tensor.Shape{90, 110}))
	h = G.Must(G.BroadcastSub(h, G.Must(G.Mean(h, 1)), nil, []byte{1}))
	h = G.Must(G.Add(h, G.Must(G.Rectify(G.Must(G.Mul(h, b.v(110, 110)))))))
	h = G.Must(G.Rectify(G.Must(G.BroadcastAdd(G.Must(G.Mul(G.Must(G.Sigmoid(h)), b.v(110, 70))), b.v(70), nil, []byte{0}))))
	loss := cost(G.Must(G.SoftMax(G.Must(G.Mul(h, b.v(70, 300))))))
	must(G.Grad(loss, b.vars...))
	return b, loss
}

func TestResultsDependOnNeitherThreadsNorFusion(t *testing.T) {
	testkit.Balanced(t)
	for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
		for _, mode := range []graph.Option{{}, graph.Fast()} {
			train := func(t *testing.T, trace graph.Option) (bits []string) {
				b, loss := everything(dt)
				vm, solver := must(graph.NewMachine(b.g, graph.BindDualValues(b.vars...), mode, trace)), G.NewAdamSolver()
				for range 2 {
					disposesAll(t, func() { run(t, vm) })
					bits = append(append(bits, gradients(b.vars)...), values(G.Nodes{loss})...)
					require.NoError(t, ours.step(solver, b.vars))
				}
				return append(bits, values(b.vars)...)
			}
			want := fmt.Sprint(train(t, graph.TraceExec()))
			testkit.WithThreads(t, func(t *testing.T) { require.True(t, want == fmt.Sprint(train(t, graph.Option{})), dt) })
		}
	}
}

func TestFastIsNearTheExactMachineAndIsNotIt(t *testing.T) {
	for dt, tolerance := range map[tensor.Dtype]float64{G.Float32: 1e-3, G.Float64: 1e-11} {
		var results [2][]float64
		for i, mode := range []graph.Option{{}, graph.Fast()} {
			b, _ := everything(dt)
			run(t, must(graph.NewMachine(b.g, graph.BindDualValues(b.vars...), mode)))
			results[i] = numbers(must(b.vars[1].Grad()))
		}
		require.True(t, near(results[1], results[0], tolerance, 1), "%v\n%v", results[1], results[0])
		require.True(t, simd.Best == simd.None || fmt.Sprint(results[0]) != fmt.Sprint(results[1]), "with vector code, Fast has other bits")
	}
}

func TestAChainIsOneStep(t *testing.T) {
	b := newBuilder(G.Float32)
	x := b.v(50, 20)
	G.Must(G.Sum(G.Must(G.Square(G.Must(G.BroadcastSub(G.Must(G.Tanh(x)), b.v(20), nil, []byte{0})))), 1))
	require.Contains(t, must(graph.NewMachine(b.g)).Plan().String(), "1 step, 200 B at the peak")
}

func TestAMaskIsMadeAgainOrTakesAByteAnElement(t *testing.T) {
	const elements = 1000 * 4
	perLayer := func(layer func(h, w node) node) float64 {
		peak := func(depth int) int64 {
			b := newBuilder(G.Float32)
			h := b.v(1000, 4)
			for range depth {
				h = layer(h, b.v(4, 4))
			}
			must(G.Grad(G.Must(G.Sum(G.Must(G.Square(h)))), b.vars[1:]...))
			return must(graph.NewMachine(b.g)).Plan().PeakBytes
		}
		return float64(peak(6)-peak(5)) / elements
	}
	plain := func(h, w node) node { return G.Must(G.Rectify(G.Must(G.Mul(h, w)))) }
	require.Equal(t, 4.0, perLayer(plain))
	require.Equal(t, 5.0, perLayer(func(h, w node) node { return G.Must(G.Add(h, plain(h, w))) }))
}

func TestAMaskThatIsMadeAgainIsTheMaskOnEveryNumber(t *testing.T) {
	zs := []float64{0, math.Copysign(0, -1), 5e-324, -5e-324, 2, -2, math.Inf(1), math.Inf(-1), math.NaN()}
	for _, ofProduct := range []bool{false, true} {
		b := newBuilder(G.Float64)
		x := b.bound(matrix(len(zs), zs...))
		z := x
		if ofProduct {
			z = G.Must(G.BatchedMatMul(G.Must(G.Reshape(x, tensor.Shape{1, len(zs), 1})), b.fixed(tensor.Ones(G.Float64, 1, 1, 1))))
		}
		h := G.Must(G.Rectify(z))
		sum := G.Must(G.Sum(G.Must(G.Mul(G.Must(G.Reshape(h, tensor.Shape{1, len(zs)})), b.fixed(tensor.Ones(G.Float64, len(zs), 2))))))
		must(G.Grad(sum, x))
		run(t, must(graph.NewMachine(b.g, graph.Outputs(h))))
		require.Equal(t, []float64{2, 2, 2, 0, 2, 0, 2, 0, 0}, numbers(must(x.Grad())))
	}
}

// With fused multiply-add, as on arm64, Gonum rounds this product to -0. The mask of that is 1, as is the mask of +0.
func TestAMaskThatIsMadeAgainIsTheMaskOfAProductThatUnderflows(t *testing.T) {
	b := newBuilder(G.Float64)
	x, w := b.bound(array{[]int{1, 2, 1}, []float64{1e-200, 1}}.value(G.Float64).(*tensor.Dense)), b.fixed(array{[]int{1, 1, 2}, []float64{-1e-200, -1e-200}}.value(G.Float64).(*tensor.Dense))
	h := G.Must(G.Rectify(G.Must(G.BatchedMatMul(x, w))))
	must(G.Grad(G.Must(G.Sum(G.Must(G.BatchedMatMul(h, b.fixed(tensor.Ones(G.Float64, 1, 2, 2)))))), x))
	run(t, must(graph.NewMachine(b.g, graph.Outputs(h))))
	require.Equal(t, []float64{-4e-200, 0}, numbers(must(x.Grad())))
}

func TestAConvolutionStoresNoColumns(t *testing.T) {
	b := newBuilder(G.Float32)
	must(G.Grad(cost(convolved(b.v(4, 8, 10, 10), b.v(8, 8, 3, 3))), b.vars...))
	plan := must(graph.NewMachine(b.g)).Plan()
	require.Equal(t, 3, strings.Count(plan.String(), "convolve"), plan.String())
	require.Less(t, plan.PeakBytes, int64(4*8*10*10*4*9/2))
}

// counting is a user's BLAS.
type counting struct {
	gonum.Implementation
	calls *int
}

func (c counting) Sgemm(ta, tb blas.Transpose, m, n, k int, alpha float32, a []float32, lda int, b []float32, ldb int, beta float32, out []float32, ldc int) {
	*c.calls++
	c.Implementation.Sgemm(ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, out, ldc)
}

// unstarted is a BLAS whose sums start from their first products, and so can be -0.
type unstarted struct{ gonum.Implementation }

func (u unstarted) Dgemm(ta, tb blas.Transpose, m, n, k int, alpha float64, a []float64, lda int, b []float64, ldb int, beta float64, out []float64, ldc int) {
	if u.Implementation.Dgemm(ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, out, ldc); k == 1 && m*n == 4 {
		copy(out, []float64{a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]})
	}
}

func TestAMaskIsNotMadeAgainFromAnotherLibrarysProduct(t *testing.T) {
	defer G.Use(G.WhichBLAS())
	G.Use(unstarted{})
	b := newBuilder(G.Float64)
	x, w := b.bound(tensor.New(tensor.Of(G.Float64), tensor.WithShape(1, 2, 1))), b.fixed(array{[]int{1, 1, 2}, []float64{-1, -1}}.value(G.Float64).(*tensor.Dense))
	h := G.Must(G.Rectify(G.Must(G.BatchedMatMul(x, w))))
	must(G.Grad(G.Must(G.Sum(G.Must(G.BatchedMatMul(h, b.fixed(tensor.Ones(G.Float64, 1, 2, 2)))))), x))
	run(t, must(graph.NewMachine(b.g, graph.Outputs(h))))
	require.Equal(t, []float64{-4, -4}, numbers(must(x.Grad())))
}

func TestAUsersBLASIsUsedFromTheMomentItIsChosen(t *testing.T) {
	b := newBuilder(G.Float32)
	must(G.Grad(cost(convolved(b.v(4, 8, 10, 10), b.v(8, 8, 3, 3))), b.vars...))
	vm := ours.machine(b.g)
	run(t, vm)
	want, calls := gradients(b.vars), 0

	defer G.Use(G.WhichBLAS())
	G.Use(counting{calls: &calls})
	run(t, vm)
	require.Equal(t, 3, calls)
	require.Equal(t, want, gradients(b.vars))
	x := tidy.Track(b.value(-1, 20, 20))
	must(tensor.MatMul(x, x))
	require.Equal(t, 4, calls)
}

func TestTrackedProductsHaveStocksBitsAndNeedOnlyTheirResult(t *testing.T) {
	testkit.WithThreads(t, func(t *testing.T) {
		for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
			b := newBuilder(dt)
			for variant := range 4 {
				operand := func(transposed bool, rows, cols int) *tensor.Dense {
					if !transposed {
						return b.value(-1, rows, cols)
					}
					d := b.value(-1, cols, rows)
					require.NoError(t, d.T())
					return d
				}
				x, y := operand(variant&1 == 1, 130, 77), operand(variant&2 == 2, 77, 70)
				want := testkit.Bits(must(tensor.MatMul(x, y)))
				require.NoError(t, tidy.Do(func(*tidy.Scope) error {
					require.True(t, want == testkit.Bits(must(tensor.MatMul(tidy.Track(x), y))), "%v, variant %d", dt, variant)
					return nil
				}, tidy.Limit(int64(130*70*dt.Size()))))
			}
		}
	})
}
