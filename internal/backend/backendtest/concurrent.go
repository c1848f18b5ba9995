package backendtest

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// RunConcurrently checks that goroutines can share an executable. For each kind of instruction, each runs one on
// inputs of its own, often enough for a device to replay, and must get the bits that it gets alone.
func RunConcurrently(t *testing.T, b backend.Backend) {
	const goroutines, runs = 4, 4
	for _, kind := range Kinds() {
		p, inputs := Sample(kind, testkit.Seed(t), ir.Float32)
		values := slices.Clone(p.Values)
		e, err := b.Compile(backend.Job{Program: p, Download: p.Results})
		require.NoError(t, err, kind)
		run := func(r *backend.Runner, goroutine int) (results [][]byte) {
			defer r.Release()
			for id, v := range values {
				if v.External {
					r.Memory[id].Bytes = Encode(v.Type, rotated(inputs[id], goroutine))
				}
			}
			assert.NoError(t, r.Run(), kind)
			for _, id := range e.Plan().Results {
				results = append(results, slices.Clone(r.Memory[id].Bytes))
			}
			return results
		}
		var runners [goroutines]*backend.Runner
		var alone [goroutines][][]byte
		for i := range runners {
			runners[i] = backend.NewRunner(e, backend.NoHooks{})
			alone[i] = run(runners[i], i)
		}
		var group sync.WaitGroup
		for i, r := range runners {
			group.Go(func() {
				for range runs {
					assert.Equal(t, alone[i], run(r, i), kind)
				}
				assert.NoError(t, r.Close())
			})
		}
		group.Wait()
	}
}

func rotated(numbers []float64, by int) []float64 {
	by %= len(numbers)
	return slices.Concat(numbers[by:], numbers[:by])
}
