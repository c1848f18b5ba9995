package nn_test

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// batchNorm normalises two channels. Their means are 2 and 20, and their variances 1 and 100, or unbiased twice that.
type batchNorm struct{ x, scale, mean, variance, y *G.Node }

func (f *fixture) newBatchNorm(o nn.NormOptions) batchNorm {
	n := batchNorm{x: f.floats([]float64{1, 10, 3, 30}, 2, 2), scale: f.filled(1, 2), mean: f.filled(0, 2), variance: f.filled(1, 2)}
	o.Eps = 1e-20
	n.y = G.Must(nn.BatchNorm(n.x, n.scale, nil, n.mean, n.variance, o))
	return n
}

func (n batchNorm) statistics() []float64 {
	return slices.Concat(elements(n.mean), elements(n.variance))
}

func TestEachMachineOfABatchNormKeepsItsMode(t *testing.T) {
	wherever(t, func(f *fixture, place func(...*G.Node)) {
		n := f.newBatchNorm(nn.NormOptions{Momentum: 0.25})
		place(n.mean, n.variance)
		training, eval := f.machine(), f.machine(graph.EvalMode())
		require.NoError(f, eval.RunAll())
		f.near([]float64{1, 10, 3, 30}, elements(n.y))
		for _, s := range [][]float64{{0.5, 5, 1.25, 50.75}, {0.875, 8.75, 1.4375, 88.0625}} {
			require.NoError(f, training.RunAll())
			f.near([]float64{-1, -1, 1, 1}, elements(n.y))
			f.near(s, n.statistics())

			require.NoError(f, eval.RunAll())
			first, second := math.Sqrt(s[2]), math.Sqrt(s[3])
			f.near([]float64{(1 - s[0]) / first, (10 - s[1]) / second, (3 - s[0]) / first, (30 - s[1]) / second}, elements(n.y))
			f.near(s, n.statistics())
		}
	})
}

func TestAFrozenBatchNormUsesItsStatisticsAndLeavesThem(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		n := f.newBatchNorm(nn.NormOptions{Frozen: true})
		f.let(n.variance, 4, 25)
		f.run(graph.Outputs(n.y), gradients(G.Must(G.Sum(n.y)), n.x, n.scale))
		f.near([]float64{0.5, 2, 1.5, 6}, elements(n.y))
		f.near([]float64{0.5, 0.2, 0.5, 0.2}, gradient(n.x))
		f.near([]float64{2, 8}, gradient(n.scale))
		require.Equal(f, []float64{0, 0, 4, 25}, n.statistics())
	})
}

func TestRunningStatisticsHaveNoGradient(t *testing.T) {
	everywhere(t, func(f *fixture) {
		for _, frozen := range []bool{false, true} {
			f := f.afresh()
			n := f.newBatchNorm(nn.NormOptions{Frozen: frozen})
			f.run(graph.Backprop(f.weighted(n.y, f.draw(4)), n.x, n.mean, n.variance))
			require.Equal(f, zeros(4), slices.Concat(gradient(n.mean), gradient(n.variance)), "frozen: %v", frozen)
		}
	})
}

func TestTwoUsesOfAStatisticMoveItInTheOrderOfTheCalls(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		n := f.newBatchNorm(nn.NormOptions{Momentum: 0.25})
		second := G.Must(nn.BatchNorm(f.floats([]float64{4, 0, 8, 0}, 2, 2), n.scale, nil, n.mean, n.variance, nn.NormOptions{Momentum: 0.5}))
		f.run(gradients(G.Must(G.Sum(G.Must(nn.Mul(second, n.y)))), n.scale))
		f.near([]float64{(0.5 + 6) / 2, 5.0 / 2, (1.25 + 8) / 2, 50.75 / 2}, n.statistics())
	})
}

func TestAFailedRunMovesNoStatistic(t *testing.T) {
	wherever(t, func(f *fixture, place func(...*G.Node)) {
		n, labels := f.newBatchNorm(nn.NormOptions{Momentum: 1}), f.integers(0, 2)
		place(n.mean, n.variance)
		vm := f.machine(graph.Backprop(G.Must(nn.CrossEntropy(n.y, labels)), n.scale))
		require.Error(f, vm.RunAll())
		require.Equal(f, []float64{0, 0, 1, 1}, n.statistics())
		f.let(labels, 0, 1)
		require.NoError(f, vm.RunAll())
		f.near([]float64{2, 20, 2, 200}, n.statistics())
	})
}

func TestABatchOfOneValueForEachChannelCannotTrain(t *testing.T) {
	everywhere(t, func(f *fixture) {
		G.Must(nn.BatchNorm(f.drawn(1, 3, 1), nil, nil, f.filled(0, 3), f.filled(1, 3), nn.NormOptions{}))
		require.ErrorContains(f, f.refusal(), "one value for each channel")
		require.NoError(f, f.refusal(graph.EvalMode()))
	})
}

func TestOneNodeForBothStatisticsIsAnError(t *testing.T) {
	f := onHost(t)
	both := f.filled(1, 3)
	_, err := nn.BatchNorm(f.drawn(2, 3), nil, nil, both, both, nn.NormOptions{})
	require.ErrorContains(t, err, "one node")
}

func TestACheckpointHasTheRunningStatistics(t *testing.T) {
	wherever(t, func(f *fixture, place func(...*G.Node)) {
		for _, hasSolver := range []bool{false, true} {
			type training struct {
				batchNorm
				vm     *graph.Machine
				solver G.Solver
			}
			start := func() training {
				f := f.afresh()
				n := training{batchNorm: f.newBatchNorm(nn.NormOptions{})}
				place(n.scale, n.mean, n.variance)
				n.vm = f.machine(graph.Backprop(f.weighted(n.y, f.draw(4)), n.scale))
				if hasSolver {
					n.solver = G.NewAdamSolver()
				}
				return n
			}
			step := func(n training) []float64 {
				require.NoError(f, n.vm.RunAll())
				if hasSolver {
					require.NoError(f, graph.Step(n.solver, G.NodesToValueGrads(G.Nodes{n.scale})))
				}
				return append(n.statistics(), elements(n.scale)...)
			}
			saved, loaded, path := start(), start(), filepath.Join(f.TempDir(), "model.safetensors")
			step(saved)
			require.NoError(f, saved.vm.Save(path, saved.solver, G.Nodes{saved.scale}))
			require.NoError(f, loaded.vm.Load(path, loaded.solver, G.Nodes{loaded.scale}))
			f.near([]float64{0.2, 2, 1.1, 20.9}, loaded.statistics())
			require.Equal(f, step(saved), step(loaded))

			// A machine that only evaluates loads them too, whether or not they are listed.
			for listed := range 2 {
				f := f.afresh()
				n := f.newBatchNorm(nn.NormOptions{})
				require.NoError(f, f.machine(graph.EvalMode()).Load(path, nil, G.Nodes{n.scale, n.mean, n.variance}[:1+2*listed]))
				f.near([]float64{0.2, 2, 1.1, 20.9}, n.statistics())
			}
		}
	})
}

// A shift of x changes neither a norm's result nor its gradient. This one leaves x only four bits for its spread.
func TestANormIsRightWhenTheMeanDwarfsTheSpread(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		for _, count := range []int{3, 67, 1000} {
			for name, norm := range map[string]func(*fixture, []float64) (x, y *G.Node){
				"LayerNorm": func(f *fixture, data []float64) (x, y *G.Node) {
					x = f.floats(data, 2, count)
					return x, G.Must(nn.LayerNorm(x, nil, nil, 0))
				},
				"BatchNorm": func(f *fixture, data []float64) (x, y *G.Node) {
					x = f.floats(data, count, 2)
					return x, G.Must(nn.BatchNorm(x, nil, nil, f.filled(0, 2), f.filled(1, 2), nn.NormOptions{}))
				},
			} {
				shifted := func(shift float64) []float64 {
					f := f.afresh()
					data := zeros(2 * count)
					for i := range data {
						data[i] = shift + float64(f.random.IntN(16))/8
					}
					x, y := norm(f, data)
					f.run(graph.Outputs(y), gradients(f.weighted(y, f.draw(len(data))), x))
					return append(elements(y), gradient(x)...)
				}
				require.InDeltaSlice(f, shifted(0), shifted(1<<20), 50*tolerances[f.dt], "%s of %d", name, count)
			}
		}
	})
}

func TestANormOfEqualElementsGivesItsBias(t *testing.T) {
	everywhere(t, func(f *fixture) {
		bias := f.drawn(7)
		centred, scaled := G.Must(nn.LayerNorm(f.filled(1000.1, 7), f.drawn(7), bias, 0)), G.Must(nn.RMSNorm(f.filled(0, 7), nil, 0))
		f.run()
		f.near(elements(bias), elements(centred))
		f.near(zeros(7), elements(scaled))
	})
}
