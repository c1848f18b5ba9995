package host_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tracker"
)

// runInArena runs p with its temporaries in an arena, or if that is nil in buffers of their own. It returns the results, and the peak.
func runInArena(t *testing.T, e backend.Executable, p *ir.Program, inputs backendtest.Data, arena backend.Arena) (results [][]byte, peak int64) {
	var scope tracker.Scope
	scope.Open(nil)
	r := backend.NewRunner(e, backend.NoHooks{})
	r.Arena = arena
	for id, data := range inputs {
		if id < len(p.Values) && p.Values[id].External {
			r.Memory[id].Bytes = backendtest.Encode(p.Values[id].Type, data)
		}
	}
	require.NoError(t, r.Run())
	for _, id := range e.Plan().Results {
		results = append(results, slices.Clone(r.Memory[id].Bytes))
	}
	r.Release()
	require.Zero(t, scope.Stats().Buffers)
	peak = scope.Stats().PeakBytes
	require.NoError(t, scope.Close())
	return results, peak
}

func poisoned(size int64) (tracker.Buffer, []byte, error) {
	b, mem, err := tracker.Alloc(tracker.Request{Size: size, Dirty: true})
	copy(mem, bytes.Repeat([]byte{0xff}, len(mem)))
	return b, mem, err
}

func TestAnArenaChangesNoBitAndPeaksWhereThePlanSays(t *testing.T) {
	testkit.Balanced(t)
	withArena := 0
	for seed := range uint64(testkit.Trials(200)) {
		p, inputs := backendtest.RandomProgram(seed, withGonum.Capabilities())
		e, err := withGonum.Compile(backend.Job{Program: p, Download: p.Results, Arena: true, Budget: int64(seed % 2)})
		require.NoError(t, err)
		want, _ := runInArena(t, e, p, inputs, nil)
		got, peak := runInArena(t, e, p, inputs, poisoned)
		require.Equal(t, want, got, "seed %d", seed)
		require.Equal(t, e.Plan().PeakBytes, peak, "seed %d", seed)
		if e.ArenaBytes() > 0 {
			withArena++
			r, refusal := backend.NewRunner(e, backend.NoHooks{}), errors.New("refused")
			r.Arena = func(int64) (tracker.Buffer, []byte, error) { return tracker.Buffer{}, nil, refusal }
			require.Equal(t, refusal, r.Run())
			require.False(t, r.Started)
		}
	}
	require.Positive(t, withArena)
}
