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
				defer vm.Close()
				run(t, vm)
				return gradients(b.vars)
			})
		}
	}
}
