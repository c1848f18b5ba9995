package nn_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

func TestActivationsAreAReLUFarFromZero(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		for name, activation := range map[string]func(*G.Node) (*G.Node, error){"GELU": nn.GELU, "GELUTanh": nn.GELUTanh, "SiLU": nn.SiLU} {
			for _, far := range []float64{100, 1000, 0x1p50, 0x1p70, -f.mostNegative()} {
				f := f.afresh()
				x := f.floats([]float64{-far, far, math.NaN()}, 3)
				y := G.Must(activation(x))
				f.run(graph.Outputs(y), gradients(G.Must(G.Sum(y)), x))
				require.InDelta(f, 0, elements(y)[0], 1e-30, "%s of %v", name, -far)
				f.near([]float64{0, far, math.NaN()}, elements(y), name, far)
				f.near([]float64{0, 1, math.NaN()}, gradient(x), "the gradient of", name, far)
			}
		}
	})
}

func TestClampTakesInfinitiesAndKeepsANaN(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		inf, nan := math.Inf(1), math.NaN()
		for _, c := range []struct {
			low, high      float64
			want, gradient []float64
		}{
			{-1, 2, []float64{-1, -1, 0, 2, 2, nan}, []float64{0, 0, 1, 0, 0, 0}},
			{0, inf, []float64{0, 0, 0, 2, inf, nan}, []float64{0, 0, 0, 1, 0, 0}},
			{-inf, inf, []float64{-inf, -1, 0, 2, inf, nan}, []float64{0, 1, 1, 1, 0, 0}},
		} {
			f := f.afresh()
			x := f.floats([]float64{-inf, -1, 0, 2, inf, nan}, 6)
			y := G.Must(nn.Clamp(x, c.low, c.high))
			f.run(graph.Outputs(y), gradients(G.Must(G.Sum(y)), x))
			f.near(c.want, elements(y), c.low, c.high)
			f.near(c.gradient, gradient(x), c.low, c.high)
		}
	})
}
