package siblings

import (
	"runtime"
	"runtime/debug"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
)

// newFamily returns a machine that has no outputs, and another of the same graph whose output is n.
func newFamily() (plain, inspector *Member, n *G.Node) {
	g := G.NewGraph()
	n = G.NewScalar(g, G.Float64)
	return Join(g, nil, n.ID()), Join(g, []int64{n.ID()}, n.ID()), n
}

// A cleanup may run at any moment, such as halfway through a plan, or between a plan and the check of its budget.
func TestACleanupChangesNoOutput(t *testing.T) {
	for _, isClosed := range []bool{false, true} {
		plain, inspector, n := newFamily()
		if isClosed {
			inspector.Close()
		}
		inspector.collected()
		require.True(t, plain.IsOutput(n))
		require.True(t, plain.ForgetFinished(), "so a plan that is over its budget is made again")
		require.False(t, plain.IsOutput(n))
	}
}

// Looking while the collector marks would keep the machine alive.
func TestAClosedMachineIsLookedForOnceAfterEachCollection(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	plain, inspector, n := newFamily()
	inspector.Close()
	runtime.GC()
	before := plain.Version()
	require.True(t, plain.IsOutput(n))

	plain.closed[inspector.registration] = weak.Pointer[Member]{} // as if it had been collected
	require.Equal(t, before, plain.Version())
	runtime.GC()
	require.NotEqual(t, before, plain.Version())
	require.False(t, plain.IsOutput(n))
	runtime.KeepAlive(inspector)
}

func TestAskingForTheVersionAllocatesNothing(t *testing.T) {
	plain, inspector, _ := newFamily()
	inspector.Close()
	require.Zero(t, testing.AllocsPerRun(100, func() { plain.Version() }))
	runtime.KeepAlive(inspector)
}
