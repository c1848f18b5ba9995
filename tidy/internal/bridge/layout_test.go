package bridge

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

func TestALayoutFitsOnlyValuesThatAProgramReadsTheSameWay(t *testing.T) {
	values := func() map[string]G.Value {
		dense := func(dt tensor.Dtype, shape ...int) *tensor.Dense {
			return tensor.New(tensor.Of(dt), tensor.WithShape(shape...))
		}
		transposed := dense(tensor.Float64, 2, 2)
		require.NoError(t, transposed.T())
		columns, err := dense(tensor.Float64, 2, 3).Slice(nil, tensor.S(0, 2))
		require.NoError(t, err)
		return map[string]G.Value{
			"matrix": dense(tensor.Float64, 2, 2), "vector": dense(tensor.Float64, 4), "ints": dense(tensor.Int64, 2, 2),
			"transposed": transposed, "columns": columns, "strings": dense(tensor.String, 2, 2),
			"masked": tensor.New(tensor.WithShape(2, 2), tensor.WithBacking(make([]float64, 4), make([]bool, 4))),
			"scalar": G.NewF64(1), "scalar tensor": tensor.New(tensor.FromScalar(1.0)),
		}
	}
	for name, v := range values() {
		layout := LayoutOf(v)
		require.Equal(t, name == "strings" || name == "masked", IsBoxed(v), name)
		for otherName, other := range values() {
			require.Equal(t, name == otherName, layout.Fits(other), "%s and %s", name, otherName)
		}
		if !IsBoxed(v) {
			require.Zero(t, testing.AllocsPerRun(10, func() { layout.Fits(v) }), name)
		}
	}
}
