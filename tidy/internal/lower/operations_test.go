package lower

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// The oracle in package graph fails if any operation's fields cannot be read.

func TestAnOperationWhoseFieldCannotBeReadGoesThroughDo(t *testing.T) {
	g := G.NewGraph()
	G.Must(G.Transpose(G.NodeFromAny(g, tensor.Ones(G.Float32, 2, 3))))
	calls := func() []Call {
		surveyed, err := Survey(g, Settings{})
		require.NoError(t, err)
		return surveyed.Lower(func() ir.Capabilities { return ir.Capabilities{} }).Calls
	}
	require.Empty(t, calls())

	was := operations["transposeOp"]
	defer func() { operations["transposeOp"] = was }()
	operations["transposeOp"] = operation{decode: func(d decoder) rule {
		d.Ints("renamed")
		return was.decode(d)
	}}
	require.Len(t, calls(), 1)
}
