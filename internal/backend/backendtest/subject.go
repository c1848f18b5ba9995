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

// Subject plans a program and runs it on a back end, given the external values in memory.
// It returns the memory of the results, which is the host's, and the plan.
type Subject func(p *ir.Program, memory []backend.Memory) ([]backend.Memory, *plan.Plan, error)

// Stepwise is the Subject of a back end whose memory is the host's.
func Stepwise(b backend.Backend) Subject {
	return func(p *ir.Program, memory []backend.Memory) ([]backend.Memory, *plan.Plan, error) {
		r, err := backend.NewRunner(b, plan.Make(p, plan.Options{}), nil)
		if err != nil {
			return nil, nil, err
		}
		copy(r.Memory, memory)
		for i := 0; i < len(r.Plan.Steps) && err == nil; i++ {
			err = r.Step(i)
		}
		if err != nil {
			r.Release()
		}
		return r.Memory, r.Plan, err
	}
}

// execute plans p and runs it in a scope, which must peak where the plan says and end empty.
func (s Subject) execute(t *testing.T, p *ir.Program, inputs [][]float64) (results [][]float64, err error) {
	memory := make([]backend.Memory, len(p.Values))
	for id, v := range p.Values {
		if v.External {
			memory[id].Bytes = encode(v.Type, inputs[id])
		}
	}
	var scope tracker.Scope
	scope.Open(nil)
	memory, planned, err := s(p, memory)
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
