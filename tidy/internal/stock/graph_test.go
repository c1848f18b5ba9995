package stock

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
)

func TestGorgoniaSeesAValueAndAGradientThatAreBoundApart(t *testing.T) {
	n := G.NewScalar(G.NewGraph(), G.Float64, G.WithValue(1.0))
	value, gradient := G.NewF64(2), G.NewF64(3)
	BindGradient(n, gradient)
	Bind(n, value)
	got, err := n.Grad()
	require.NoError(t, err)
	require.Same(t, gradient, got)
	require.Same(t, value, n.Value())

	BindGradient(n, nil)
	require.Nil(t, OwnGradient(n))
	require.Same(t, value, n.Value())
}

func TestAnotherLayoutOfGorgoniasTypesIsRefused(t *testing.T) {
	require.PanicsWithValue(t, "graph: gorgonia.Node has no field name as in gorgonia.org/gorgonia v0.9.18: require that version",
		func() { field[G.Node, int]("name") })
	require.Panics(t, func() { field[G.Node, string]("title") })
	require.False(t, mirrors[dual](dualPointer, "Value", "gradient"))
	require.False(t, mirrors[struct{ value, d *int }](dualPointer, "Value", "d"))
}
