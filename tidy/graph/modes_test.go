package graph_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/graph"
)

// normed is a batch norm with a momentum of 0.5 over two rows.
type normed struct {
	*builder
	x, out node
	op     *G.BatchNormOp
}

func newNormed() normed {
	n := normed{builder: newBuilder(G.Float64)}
	n.x = n.bound(matrix(2, 1, 10, 3, 30))
	var err error
	n.out, _, _, n.op, err = G.BatchNorm(n.x, n.bound(matrix(1, 1, 1)), n.bound(matrix(1, 0, 0)), 0.5, 0)
	return must(n, err)
}

func (n normed) statistics() [2][]float64 {
	mean, variance := n.op.Stats()
	return [2][]float64{numbers(mean), numbers(variance)}
}

func (n normed) machine(opts ...graph.Option) G.VM { return must(graph.NewMachine(n.g, opts...)) }

// trains runs vm, and reports whether that moved the statistics.
func (n normed) trains(t *testing.T, vm G.VM) bool {
	before := n.statistics()[0][0]
	run(t, vm)
	return n.statistics()[0][0] != before
}

func TestRunningStatisticsOutlastMachines(t *testing.T) {
	n := newNormed()
	run(t, n.machine())
	run(t, n.machine(graph.EvalMode()))
	require.InDeltaSlice(t, []float64{0, 0, 2 / math.Sqrt(1.5), 20 / math.Sqrt(100.5)}, numbers(n.out.Value()), 1e-12)
	run(t, n.machine())
	require.Equal(t, [2][]float64{{1.5, 15}, {1.75, 150.25}}, n.statistics())

	n = newNormed()
	require.NoError(t, n.op.SetStats(vector(4, 4), vector(4, 4)))
	run(t, n.machine())
	require.Equal(t, [2][]float64{{3, 12}, {3, 102}}, n.statistics(), "those that were loaded first")
}

func TestAFailedRunLeavesTheRunningStatistics(t *testing.T) {
	n := newNormed()
	G.Must(G.ApplyOp(&doubler{mischief: func(tensor.Tensor) error { return errors.New("planned") }}, n.out))
	require.Error(t, n.machine().RunAll())
	require.Equal(t, [2][]float64{{0, 0}, {1, 1}}, n.statistics())
}

func TestABatchOfOneLeavesTheRunningVariance(t *testing.T) {
	b := newBuilder(G.Float64)
	_, _, _, op, err := G.BatchNorm(b.bound(matrix(1, 2, 4)), b.v(1, 2), b.v(1, 2), 0.5, 1e-5)
	require.NoError(t, err)
	run(t, ours.machine(b.g))
	require.Equal(t, [2][]float64{{1, 2}, {1, 1}}, normed{op: op}.statistics())
}

func TestEachMachineKeepsItsModeUntilSetTrainingIsCalled(t *testing.T) {
	for _, evalFirst := range []bool{false, true} {
		n := newNormed()
		var training, validation G.VM
		if evalFirst {
			validation = n.machine(graph.EvalMode())
		}
		if training = n.machine(); !evalFirst {
			validation = n.machine(graph.EvalMode())
		}
		modes := func() [2]bool { return [2]bool{n.trains(t, training), n.trains(t, validation)} }
		require.Equal(t, [2]bool{true, false}, modes())
		require.Equal(t, [2]bool{true, false}, modes())
		require.NoError(t, n.op.SetTraining(false))
		require.Equal(t, [2]bool{false, false}, modes())
		require.NoError(t, n.op.SetTraining(true))
		require.Equal(t, [2]bool{true, true}, modes())
		validation = n.machine(graph.EvalMode())
		require.Equal(t, [2]bool{true, false}, modes(), "a new machine has its own again")
		require.NoError(t, n.op.SetTraining(true))
		require.Equal(t, [2]bool{true, true}, modes(), "a call is seen though the operation was training")
	}
}

// switched is a user's operation with a mode.
type switched struct {
	doubler
	training bool
}

func (s *switched) SetTraining(training bool) error {
	s.training = training
	return nil
}

func TestAUsersOperationIsToldEachMachinesMode(t *testing.T) {
	b, op := newBuilder(G.Float64), new(switched)
	G.Must(G.ApplyOp(op, b.v(2)))
	training, validation := ours.machine(b.g), must(graph.NewMachine(b.g, graph.EvalMode()))
	run(t, training)
	require.True(t, op.training)
	run(t, validation)
	require.False(t, op.training)
	op.training = true
	run(t, validation)
	require.True(t, op.training, "by hand")
}

func TestANewTrainingMachineGivesTheOthersTheirModesBack(t *testing.T) {
	n := newNormed()
	training, validation := n.machine(), n.machine(graph.EvalMode())
	require.NoError(t, n.op.SetTraining(false))
	require.False(t, n.trains(t, training))
	next := n.machine()
	require.Equal(t, [3]bool{true, false, true}, [3]bool{n.trains(t, training), n.trains(t, validation), n.trains(t, next)})

	require.NoError(t, n.op.SetTraining(false))
	require.False(t, n.trains(t, next), "so a norm is frozen after its machine is made")
}

func TestAnEvalMachineRunsNoSetOfAValueThatDependsOnAGradient(t *testing.T) {
	for _, isWhole := range []bool{false, true} {
		b := newBuilder(G.Float64)
		w, offset, last, count := b.bound(vector(1, 2)), b.bound(5.0), b.bound(vector(0, 0)), b.bound(0.0)
		activation := G.Must(G.Add(G.Must(G.Square(w)), G.Must(G.Mul(last, count))))
		loss := G.Must(G.Add(G.Must(G.Sum(activation)), offset))
		for i, grad := range must(G.Grad(loss, w, offset)) {
			G.Set(b.vars[i], G.Must(G.Sub(b.vars[i], G.Must(G.Mul(grad, G.NewConstant(0.25))))))
		}
		G.Set(last, activation)
		G.Set(count, G.Must(G.Add(count, G.NewConstant(1.0)))) // the node that the gradients begin with
		state := func() [][]float64 {
			return [][]float64{numbers(w.Value()), numbers(offset.Value()), numbers(last.Value()), numbers(count.Value())}
		}
		g := b.g
		if !isWhole {
			g = g.SubgraphRoots(loss)
		}
		run(t, must(graph.NewMachine(g, graph.EvalMode())))
		require.Equal(t, [][]float64{{1, 2}, {5}, {1, 4}, {1}}, state())
		require.Equal(t, isWhole, w.Deriv().Value() != nil, "the subgraph computes no gradient")
		run(t, ours.machine(g))
		require.Equal(t, [][]float64{{0.5, 1}, {4.75}, {2, 8}, {2}}, state())
	}
}
