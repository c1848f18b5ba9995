package graph_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/graph"
)

func TestATransposedWeightIsNotCopied(t *testing.T) {
	const in, out = 131, 200
	for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
		for _, shape := range [][]int{{1, in}, {9, in}, {out}} {
			layer := func() (*builder, *G.Node) {
				b := newBuilder(dt)
				x, transposed := b.v(shape...), G.Must(G.Transpose(b.v(out, in)))
				if len(shape) == 1 {
					return b, G.Must(G.Mul(transposed, x))
				}
				return b, G.Must(G.Mul(x, transposed))
			}
			for _, options := range [][]graph.Option{nil, {graph.Fast()}} {
				b, y := layer()
				require.Equal(t, int64(y.Shape().TotalSize())*int64(dt.Size()), must(graph.NewMachine(b.g, options...)).Plan().PeakBytes, "%v", shape)
			}
			sameOnBothSides(t, func(s side) []string {
				b, y := layer()
				c := cost(y)
				must(G.Grad(c, b.vars...))
				vm := s.machine(b.g, b.vars...)
				run(t, vm)
				return gradients(b.vars)
			})
		}
	}
}

// Without the copy, threads would hold whole lines of the matrix in scratch, which no plan counts.
func TestATransposedMatrixIsCopiedIfVeryLongSumsMustBeTakenWhole(t *testing.T) {
	const long = 1<<14 + 1
	isCopied := func(product func(b *builder) (*G.Node, error)) bool {
		b := newBuilder(G.Float32)
		y := must(product(b))
		return must(graph.NewMachine(b.g)).Plan().PeakBytes > 4*int64(y.Shape().TotalSize())
	}
	timesVector := func(k int) func(*builder) (*G.Node, error) {
		return func(b *builder) (*G.Node, error) { return G.Mul(G.Must(G.Transpose(b.v(k, 2))), b.v(k)) }
	}
	byDots := func(rows int) func(*builder) (*G.Node, error) {
		return func(b *builder) (*G.Node, error) {
			x := G.NewTensor(b.g, G.Float32, 3, G.WithShape(1, rows, long))
			return G.BatchedMatMul(x, G.Must(G.Transpose(b.v(1, long, 2), 0, 2, 1)), false, true)
		}
	}
	require.True(t, isCopied(timesVector(long)))
	require.False(t, isCopied(timesVector(long-1)))
	require.True(t, isCopied(byDots(192)))
	require.False(t, isCopied(byDots(193)))
	require.False(t, isCopied(func(b *builder) (*G.Node, error) { return G.Mul(b.v(2, long), G.Must(G.Transpose(b.v(2, long)))) }))
}
