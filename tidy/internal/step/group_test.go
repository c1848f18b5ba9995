package step

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
	"github.com/tensortidy/tensortidy/tracker"
)

func take(s G.Solver, model ...G.ValueGrad) error {
	var scope tracker.Scope
	scope.Open(&tracker.Config{})
	return errors.Join(Take(&scope, s, model), scope.Close())
}

func vector(numbers ...float64) G.Value { return tensor.New(tensor.WithBacking(numbers)) }

func TestEntriesThatShareTensorsAreUpdatedInTheModelsOrder(t *testing.T) {
	a, b, g := vector(1, 2), vector(10, 20), vector(100, 200)
	// The second entry's gradient is the first's weight, and the third's weight is the second's.
	model := []G.ValueGrad{&plainEntry{a, g}, &plainEntry{b, a}, &plainEntry{b, vector(3, 4)}}
	require.NoError(t, take(G.NewVanillaSolver(G.WithLearnRate(1)), model...))
	require.Equal(t, []float64{10 + 99 - 3, 20 + 198 - 4}, b.Data())
	require.Equal(t, []float64{0, 0}, a.Data())
}

func TestTheProgramIsCompiledAgainOnlyWhenTheModelOrTheRuleChanges(t *testing.T) {
	s := G.NewVanillaSolver(G.WithLearnRate(1))
	var last *backend.Runner
	step := func(wantsNew bool, lengths ...int) {
		t.Helper()
		var model []G.ValueGrad
		for _, n := range lengths {
			model = append(model, &plainEntry{vector(make([]float64, n)...), tensor.Ones(tensor.Float64, n)})
		}
		require.NoError(t, take(s, model...))
		read, _ := stock.SolverOf(s)
		for i, n := range lengths {
			require.Equal(t, -read.Rate, model[i].Value().Data().([]float64)[n-1])
		}
		runner := updaters.Get(read.Key).Load().groups[0].update.Runner
		require.Equal(t, wantsNew, runner != last)
		last = runner
	}
	step(true, 2, 3)
	step(false, 2, 3)
	G.WithLearnRate(0.5)(s)
	step(false, 2, 3)
	step(true, 2, 4)
	step(true, 2)
	step(true, 2, 4)
	G.WithClip(5)(s)
	step(true, 2, 4)

	mismatched := []G.ValueGrad{&plainEntry{vector(0, 0, 0), vector(1, 1, 1)}, &plainEntry{vector(0, 0), vector(1, 1, 1)}}
	require.ErrorContains(t, take(s, mismatched...), "entry 1 of the model")
	require.Equal(t, []float64{0, 0, 0}, mismatched[0].Value().Data())
	step(true, 3, 4)
}
