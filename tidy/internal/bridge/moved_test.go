package bridge

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
)

func over(backing []float64) *tensor.Dense { return tensor.New(tensor.WithBacking(backing)) }

func zeros() *tensor.Dense { return over(make([]float64, 4)) }

func TestATensorThatWasLeftBehindLeadsToItsNewestCopyAndHoldsNoOther(t *testing.T) {
	first, second, third := zeros(), zeros(), zeros()
	NoteMove(first, second)
	NoteMove(second, third)
	require.ErrorIs(t, CheckCurrent(first), errLeftBehind)
	require.ErrorIs(t, CheckCurrent(second), errLeftBehind)
	require.NoError(t, CheckCurrent(third))

	weakSecond := weak.Make(second)
	runtime.GC()
	require.Nil(t, weakSecond.Value())
	for _, v := range []G.Value{first, third} {
		newest, err := FollowMoves(v)
		require.NoError(t, err)
		require.Same(t, third, newest)
	}

	first.Float64s()[3] = 1
	_, err := FollowMoves(first)
	require.ErrorIs(t, err, errRefilled)
}

func TestOnlyTensorsThatOverlapWhatWasLeftBehindAreRefused(t *testing.T) {
	backing := make([]float64, 12)
	NoteMove(over(backing[8:10]), zeros())
	NoteMove(over(backing[2:4]), zeros())
	runtime.GC() // the memory counts, though the tensors are gone
	for from := range backing {
		for to := from + 1; to <= len(backing); to++ {
			var want error
			if from < 4 && to > 2 || from < 10 && to > 8 {
				want = errOldMemory
			}
			require.Equal(t, want, CheckCurrent(over(backing[from:to])), "%d:%d", from, to)
		}
	}
}

func TestMemoryThatAScopeRecyclesIsNoLongerLeftBehind(t *testing.T) {
	seen, reused := map[uintptr]bool{}, 0
	for range 20 {
		require.NoError(t, tidy.Do(func(*tidy.Scope) error {
			d := tidy.New(tensor.Of(tensor.Float64), tensor.WithShape(64))
			if seen[d.Uintptr()] {
				reused++
			}
			seen[d.Uintptr()] = true
			err := CheckCurrent(d)
			NoteMove(d, zeros())
			return err
		}))
	}
	require.Positive(t, reused)
}
