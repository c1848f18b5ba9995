package backendtest

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/tracker"
)

// Execute compiles p and runs it once, given the external values in inputs. It returns
// the memory of the results, which is on the host and is the caller's to dispose, and the plan.
func Execute(b backend.Backend, p *ir.Program, inputs []backend.Memory) ([]backend.Memory, *plan.Plan, error) {
	e, err := b.Compile(backend.Job{Program: p, Download: p.Results})
	if err != nil {
		return nil, nil, err
	}
	r := backend.NewRunner(e, backend.NoHooks{})
	copy(r.Memory, inputs)
	if err := errors.Join(r.Run(), r.Close()); err != nil {
		r.Release()
		return nil, nil, err
	}
	return r.Memory, e.Plan(), nil
}

// execute runs p in a scope, which must peak where the plan says and end empty.
func (s suite) execute(t *testing.T, p *ir.Program, inputs [][]float64) (results [][]float64, err error) {
	memory := make([]backend.Memory, len(p.Values))
	for id, v := range p.Values {
		if v.External {
			memory[id].Bytes = Encode(v.Type, inputs[id])
		}
	}
	var scope tracker.Scope
	scope.Open(nil)
	memory, planned, err := Execute(s, p, memory)
	if err == nil {
		require.Equal(t, planned.PeakBytes, scope.Stats().PeakBytes)
		for _, id := range planned.Results {
			results = append(results, decode(planned.Values[id].Type, memory[id].Bytes))
			memory[id].Buffer.Dispose()
		}
	}
	require.Zero(t, scope.Stats().Buffers)
	return results, errors.Join(err, scope.Close())
}
