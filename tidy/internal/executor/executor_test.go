package executor

import (
	"fmt"
	"hash"
	"runtime"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/chewxy/hm"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

// scaling is a user's operation, which goes through Do.
type scaling struct{ factor float64 }

func (*scaling) Arity() int { return 1 }
func (*scaling) Type() hm.Type {
	return hm.NewFnType(hm.TypeVariable('a'), hm.TypeVariable('a'))
}

func (*scaling) InferShape(in ...G.DimSizer) (tensor.Shape, error) { return in[0].(tensor.Shape), nil }
func (s *scaling) Do(in ...G.Value) (G.Value, error)               { return tensor.Mul(in[0], s.factor) }
func (*scaling) ReturnsPtr() bool                                  { return false }
func (*scaling) CallsExtern() bool                                 { return false }
func (*scaling) OverwritesInput() int                              { return -1 }
func (s *scaling) WriteHash(h hash.Hash)                           { _, _ = fmt.Fprint(h, s) }
func (*scaling) Hashcode() uint32                                  { return 1 }
func (*scaling) String() string                                    { return "scaling" }

// model computes the sum of factor * x², where x is all twos, and the scaling is a call.
type model struct {
	*Executor
	x, sum *G.Node
	op     *scaling
}

func newModel(t *testing.T, length int, factor float64, settings lower.Settings) model {
	g := G.NewGraph()
	m := model{x: G.NewVector(g, G.Float64, G.WithShape(length), G.WithInit(G.ValuesOf(2.0))), op: &scaling{factor}}
	m.sum = G.Must(G.Sum(G.Must(G.ApplyOp(m.op, G.Must(G.Square(m.x))))))
	surveyed, err := lower.Survey(g, settings)
	require.NoError(t, err)
	m.Executor = &Executor{Graph: surveyed}
	require.NoError(t, m.Compile())
	return m
}

func (m model) run(t *testing.T) any {
	var s tracker.Scope
	s.Open(nil)
	_, err := m.Run(t.Context(), &s)
	assert.NoError(t, err)
	assert.NoError(t, s.Close())
	return m.sum.Value().Data()
}

func TestEqualGraphsShareAnExecutableButNotTheirCalls(t *testing.T) {
	var models []model
	for i := range 4 {
		models = append(models, newModel(t, 5, float64(i), lower.Settings{}))
		require.Same(t, models[0].runner.Executable, models[i].runner.Executable)
	}
	var group sync.WaitGroup
	for i, m := range models {
		group.Go(func() {
			for range 20 {
				assert.Equal(t, float64(20*i), m.run(t))
			}
		})
	}
	group.Wait()
}

func TestGraphsThatDifferInAShapeOrASettingShareNoExecutable(t *testing.T) {
	first := newModel(t, 5, 1, lower.Settings{})
	for _, other := range []model{
		newModel(t, 6, 1, lower.Settings{}), newModel(t, 5, 1, lower.Settings{Fast: true}),
		newModel(t, 5, 1, lower.Settings{Budget: 1 << 20}), newModel(t, 5, 1, lower.Settings{WatchNaN: true}),
	} {
		require.NotSame(t, first.runner.Executable, other.runner.Executable)
	}
}

func TestACachedExecutableKeepsNothingOfAGraphAlive(t *testing.T) {
	newModel(t, 7, 1, lower.Settings{})
	m := newModel(t, 7, 1, lower.Settings{})
	require.Equal(t, 28.0, m.run(t))
	planned, graph, op := weak.Make(m.runner.Plan()), weak.Make(m.x.Graph()), weak.Make(m.op)
	numbers := weak.Make(&m.x.Value().Data().([]float64)[0])
	require.Eventually(t, func() bool {
		testkit.Settle()
		runtime.GC()
		return graph.Value() == nil && op.Value() == nil && numbers.Value() == nil
	}, time.Minute, time.Millisecond)
	require.NotNil(t, planned.Value())
}
