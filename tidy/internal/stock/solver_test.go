package stock

import (
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
)

func TestEverySolverCanBeRead(t *testing.T) {
	for _, s := range []G.Solver{
		G.NewVanillaSolver(), G.NewMomentum(), G.NewAdamSolver(), G.NewAdamW(), G.NewRMSPropSolver(), G.NewAdaGradSolver(), G.NewBarzilaiBorweinSolver(),
	} {
		_, ok := SolverOf(s)
		require.True(t, ok, "%T", s)
	}
}
