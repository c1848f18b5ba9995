package host_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

func TestManyGoroutinesRunOneExecutable(t *testing.T) {
	testkit.WithThreads(t, func(t *testing.T) { backendtest.RunConcurrently(t, offload.Host) })
}

// veto is hooks whose BeforeCommit returns an error, if it has one.
type veto struct {
	backend.NoHooks
	err error
}

func (v veto) BeforeCommit() error { return v.err }

func TestTheCommitRunsOnlyIfTheHookAllowsIt(t *testing.T) {
	p, shape := new(ir.Program), []int{2}
	x, result := ir.Whole(p.Add(ir.Value{Type: ir.Float64, Len: 2, External: true}), shape), p.Temp(ir.Float64, shape)
	p.Instrs, p.Results = []ir.Instr{p.NewInstr(ir.Map{Expr: backendtest.Applying(ir.Neg)}, []ir.View{result}, x)}, []ir.ID{result.Value}
	e, err := offload.Host.Compile(backend.Job{Program: p, Resident: []ir.ID{x.Value}, Commit: []ir.Instr{p.NewInstr(ir.Copy{}, []ir.View{x}, result)}})
	require.NoError(t, err)
	for want, refusal := range map[[2]float64]error{{-1, -2}: nil, {1, 2}: errors.New("refused")} {
		r, got := backend.NewRunner(e, veto{err: refusal}), [2]float64{1, 2}
		r.Memory[x.Value].Bytes = kernel.Bytes(got[:])
		require.Equal(t, refusal, r.Run())
		r.Release()
		require.Equal(t, want, got)
	}
}
