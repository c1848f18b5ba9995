package seeded_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/seeded"
)

func Example() {
	weights := func(seed uint64) G.Value {
		random := seeded.New(seed)
		return G.NewMatrix(G.NewGraph(), G.Float32, G.WithShape(3, 3), G.WithInit(random.GlorotNormal(1))).Value()
	}
	fmt.Println(G.ValueEq(weights(1), weights(1)), G.ValueEq(weights(1), weights(2)))
	// Output: true false
}

func TestDistributions(t *testing.T) {
	s := seeded.New(1)
	glorot := 2 * math.Sqrt(2.0/((100+50)*9))
	for name, c := range map[string]struct {
		init               seeded.Init
		mean, stddev, most float64
	}{
		"Uniform":       {s.Uniform(1, 3), 2, 1 / math.Sqrt(3), 3},
		"Normal":        {s.Normal(5, 2), 5, 2, math.Inf(1)},
		"GlorotNormal":  {s.GlorotNormal(2), 0, glorot, math.Inf(1)},
		"GlorotUniform": {s.GlorotUniform(2), 0, glorot, math.Sqrt(3) * glorot},
	} {
		values := c.init(tensor.Float64, 100, 50, 3, 3).([]float64)
		var mean, square float64
		for _, v := range values {
			mean, square = mean+v/45000, square+v*v/45000
		}
		require.InDelta(t, c.mean, mean, c.stddev/40, name)
		require.InEpsilon(t, c.stddev, math.Sqrt(square-mean*mean), 0.02, name)
		require.LessOrEqual(t, slices.Max(values), c.most, name)
	}
	require.NotEqual(t, s.Normal(0, 1)(tensor.Float32, 4), s.Normal(0, 1)(tensor.Float32, 4), "two layers differ")
	require.PanicsWithValue(t, "seeded: cannot initialise a tensor of int, only float32 and float64", func() { s.Normal(0, 1)(tensor.Int, 4) })
}
