package model_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// textbook returns a solver's update in plain loops. The settings are those of textbookOptions, and for AdamW a decay of 0.01.
func textbook(solver string, size int) func(w, g []float64) {
	const rate, eps, beta1, beta2, rho, momentum, decay = 0.1, 1e-3, 0.8, 0.95, 0.7, 0.6, 0.01
	m, v, steps, secantRate := make([]float64, size), make([]float64, size), 0.0, rate
	return func(w, g []float64) {
		if steps++; solver == "BarzilaiBorwein" && steps > 1 {
			var top, bottom float64
			for i := range w {
				top, bottom = top+(w[i]-m[i])*(g[i]-v[i]), bottom+(g[i]-v[i])*(g[i]-v[i])
			}
			secantRate = top / bottom
		}
		for i := range w {
			switch solver {
			case "Vanilla":
				w[i] -= rate * g[i]
			case "Momentum":
				m[i] = momentum*m[i] + g[i]
				w[i] -= rate * m[i]
			case "Adam", "AdamW":
				b1, b2, e := beta1, beta2, eps
				if solver == "AdamW" { // Gorgonia's options for these three pass it by
					b1, b2, e = 0.9, 0.999, 1e-8
					w[i] *= 1 - rate*decay
				}
				m[i], v[i] = b1*m[i]+(1-b1)*g[i], b2*v[i]+(1-b2)*g[i]*g[i]
				w[i] -= rate * m[i] / (1 - math.Pow(b1, steps)) / (math.Sqrt(v[i]/(1-math.Pow(b2, steps))) + e)
			case "RMSProp":
				v[i] = rho*v[i] + (1-rho)*g[i]*g[i]
				w[i] -= rate * g[i] / math.Sqrt(v[i]+eps)
			case "AdaGrad":
				v[i] += g[i] * g[i]
				w[i] -= 0.001 * g[i] / math.Sqrt(v[i]+1e-8) // Gorgonia's options for the rate and for eps pass it by
			case "BarzilaiBorwein":
				m[i], v[i] = w[i], g[i]
				w[i] -= secantRate * g[i]
			}
		}
	}
}

func textbookOptions(solver string) []G.SolverOpt {
	if solver == "AdamW" || solver == "AdaGrad" {
		return []G.SolverOpt{G.WithLearnRate(0.1)}
	}
	return []G.SolverOpt{G.WithLearnRate(0.1), G.WithEps(1e-3), G.WithBeta1(0.8), G.WithBeta2(0.95), G.WithRho(0.7), G.WithMomentum(0.6)}
}

func TestEverySolverFollowsItsFormulaOnTheClippedMeanGradient(t *testing.T) {
	// The gradient is 2xw, summed over the rows of x. The last element is a scalar weight's.
	bowl := single(func(g *model.Graph, in G.Nodes) *G.Node {
		w, s := g.Weight("w", values(1, -2, 0.5), 3), g.Weight("s", values(1.5))
		return G.Must(G.Add(dot(in[0], G.Must(G.Square(w))), dot(in[1], G.Must(G.Square(s)))))
	})
	everywhere(t, func(f *fixture) {
		for _, solver := range solverNames {
			for _, clip := range []float64{0, 3} {
				training := by(solvers[solver](textbookOptions(solver)...))
				training.ClipNorm = clip
				weights, trainer := f.trainer(bowl, training)
				want, update := []float64{1, -2, 0.5, 1.5}, textbook(solver, 4)
				for step := range 4 {
					mean, runs, norm := make([]float64, 4), 1+step%3, 0.0
					for run := range runs {
						x, rows := draw(10*step+run, 4), 1+run%2
						f.run(trainer, dense(f.dt, x[:3], rows, 3), f.scalar(x[3]))
						for i := range mean {
							mean[i] += 2 * x[i] * want[i] * []float64{float64(rows), 1}[i/3] / float64(runs)
						}
					}
					for _, g := range mean {
						norm = math.Hypot(norm, g)
					}
					for i := 0; clip > 0 && norm > clip && i < len(mean); i++ {
						mean[i] *= clip / norm
					}
					update(want, mean)
					require.NoError(f, trainer.Step())
					f.near(want, append(f.get(weights, "w"), f.get(weights, "s")...), solver, clip, step)
					f.near([]float64{norm}, []float64{trainer.GradNorm()}, solver, clip, step)
					require.Equal(f, step+1, trainer.Steps())
				}
			}
		}
	})
}

// machineModel is a model for a graph.Machine, or through build for a trainer. Its weights are "a" and "b".
func machineModel(x, a, b *G.Node) *G.Node {
	h := G.Must(G.Dropout(G.Must(G.Tanh(G.Must(nn.Linear(x, a, b)))), 0.25))
	return dot(h, h)
}

var machineBuild = single(func(g *model.Graph, in G.Nodes) *G.Node {
	return machineModel(in[0], g.Weight("a", values(draw(1, 12)...), 3, 4), g.Weight("b", values(draw(2, 3)...), 3))
})

// machine returns a machine of the machineModel on a fixed input, and its weights.
func (f *fixture) machine(x *tensor.Dense, opts ...graph.Option) (*graph.Machine, G.Nodes) {
	g := G.NewGraph()
	input := G.NodeFromAny(g, x, G.WithName("x"))
	nodes := G.Nodes{G.NodeFromAny(g, dense(f.dt, draw(1, 12), 3, 4), G.WithName("a")), G.NodeFromAny(g, dense(f.dt, draw(2, 3), 3), G.WithName("b"))}
	cost := machineModel(input, nodes[0], nodes[1])
	return must(graph.NewMachine(g, append(opts, graph.Backprop(cost, nodes...))...)), nodes
}

func TestEverySolverHasTheBitsOfGraphStep(t *testing.T) {
	testkit.Balanced(t)
	for _, f := range []*fixture{{t, host, G.Float32}, {t, host, G.Float64}} {
		for _, name := range solverNames {
			for _, opts := range [][]G.SolverOpt{nil, {G.WithLearnRate(0.05), G.WithL1Reg(0.01), G.WithL2Reg(0.02), G.WithClip(0.3), G.WithBatchSize(3)}} {
				x, solver := dense(f.dt, draw(3, 20), 5, 4), solvers[name](opts...)
				vm, nodes := f.machine(x, graph.Seed(3))
				weights, trainer := f.trainer(machineBuild, by(solvers[name](opts...), graph.Seed(3)))
				for range 4 {
					require.NoError(t, errors.Join(vm.RunAll(), graph.Step(solver, G.NodesToValueGrads(nodes))))
					f.train(trainer, x)
				}
				require.Equal(t, map[string]string{"a": testkit.Bits(nodes[0].Value()), "b": testkit.Bits(nodes[1].Value())}, f.contents(weights), name)
			}
		}
	}
}

func TestAWeightIsInTheFirstGroupThatMatchesAndInNoneItIsFrozen(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights, trainer := f.trainer(linear("ab", "a", "frozen"), model.Training{Groups: []model.Group{
			{Solver: sgd(1), Match: prefixed("ab")}, {Solver: G.NewAdamSolver(), Match: prefixed("none")}, {Solver: sgd(0.5), Match: prefixed("a")},
		}})
		f.train(trainer, f.vector(3), f.vector(4), f.vector(math.MaxFloat32))
		require.Equal(f, []float64{-2, -1, 1}, slices.Concat(f.get(weights, "ab"), f.get(weights, "a"), f.get(weights, "frozen")))
		require.Equal(f, 5.0, trainer.GradNorm(), "the frozen weight has no gradient")

		weights, trainer = f.trainer(linear("frozen"), model.Training{})
		f.train(trainer, f.vector(3))
		require.Equal(f, []float64{1}, f.get(weights, "frozen"))
		require.Equal(f, [2]any{1, 0.0}, [2]any{trainer.Steps(), trainer.GradNorm()})
	})
}

func TestAWeightThatARunDoesNotUseGetsZeros(t *testing.T) {
	everywhere(t, func(f *fixture) {
		weights, trainer := f.trainer(func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
			g.Weight("unused", values(7), 2)
			return linear("a", "b")(g, in)
		}, by(G.NewMomentum(G.WithLearnRate(1), G.WithMomentum(0.5))))
		f.run(trainer, f.vector(2))
		f.train(trainer, f.vector(4), f.vector(8))
		f.train(trainer, f.vector(0))
		require.Equal(f, []float64{1 - 3 - 1.5, 1 - 4 - 2, 7, 7}, slices.Concat(f.get(weights, "a"), f.get(weights, "b"), f.get(weights, "unused")))
	})
}

func TestHugeAndTinyGradientsHaveTheirNormAndAreClipped(t *testing.T) {
	everywhere(t, func(f *fixture) {
		exponents := map[tensor.Dtype][]int{G.Float32: {-149, -130, -100, -70, -45, 0, 62, 70, 125}, G.Float64: {-1070, -900, -600, -520, -470, -45, 0, 510, 600, 1021}}
		for _, exponent := range exponents[f.dt] {
			unit := math.Ldexp(1, exponent)
			for _, clip := range []float64{1, 0x1p-30} {
				weights, trainer := f.trainer(linear("a", "b"), model.Training{Groups: []model.Group{{Solver: sgd(1 / clip)}}, ClipNorm: clip})
				f.train(trainer, f.vector(3*unit, 0), f.vector(-4*unit))
				require.InEpsilon(f, 5*unit, trainer.GradNorm(), 1e-6, "2^%d", exponent)
				moved := min(unit/clip, 0.2)
				f.near([]float64{1 - 3*moved, 1, 1 + 4*moved}, append(f.get(weights, "a"), f.get(weights, "b")...), exponent, clip)
			}
		}
	})
}

func TestTheNormOfALargeGradientIsAccurateWhateverItsSize(t *testing.T) {
	f := onHost(t)
	f.dt = G.Float32
	for _, size := range []int{1 << 20, 2<<20 + 1} {
		_, trainer := f.trainer(linear("w"), by(sgd(1)))
		f.train(trainer, tensor.New(tensor.WithBacking(slices.Repeat([]float32{0.1}, size))))
		require.InEpsilon(t, 0.1*math.Sqrt(float64(size)), trainer.GradNorm(), 1e-5, size)
	}
}

func TestASolversSettingsCanChangeBetweenSteps(t *testing.T) {
	everywhere(t, func(f *fixture) {
		solver := sgd(1)
		weights, trainer := f.trainer(linear("w"), by(solver))
		for _, c := range []struct {
			change G.SolverOpt
			want   float64
		}{{G.WithLearnRate(1), -7}, {G.WithLearnRate(0.25), -9}, {G.WithClip(2), -9.5}, {G.WithBatchSize(8), -9.75}} {
			f.run(trainer, f.vector(8))
			c.change(solver)
			require.NoError(f, trainer.Step())
			require.Equal(f, []float64{c.want}, f.get(weights, "w"))
		}
	})
}

func TestAGradientThatIsNotFiniteFailsTheStepAndMovesNothing(t *testing.T) {
	everywhere(t, func(f *fixture) {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			weights, trainer := f.trainer(linear("a", "b", "c"), by(G.NewMomentum(G.WithLearnRate(1), G.WithMomentum(0.5))))
			f.train(trainer, f.vector(2), f.vector(0, 0), f.vector(0))
			before := f.contents(weights)
			f.run(trainer, f.vector(math.MaxFloat32), f.vector(1, bad), f.vector(1))
			err := trainer.Step()
			require.ErrorIs(f, err, model.ErrDiscarded)
			require.ErrorContains(f, err, `"b"`)
			require.Equal(f, before, f.contents(weights))
			require.Equal(f, [2]any{1, 2.0}, [2]any{trainer.Steps(), trainer.GradNorm()})
			require.ErrorContains(f, trainer.Step(), "no run")
			f.train(trainer, f.vector(4), f.vector(1, 2), f.vector(0))
			require.Equal(f, []float64{1 - 2 - 5, 0, -1, 1}, slices.Concat(f.get(weights, "a"), f.get(weights, "b"), f.get(weights, "c")))
		}
	})
}

func TestASolverOfTheUsersGetsTheClippedMeanGradient(t *testing.T) {
	everywhere(t, func(f *fixture) {
		rebinding := solverFunc(func(weights []G.ValueGrad) error {
			for _, w := range weights {
				n, next := w.(*G.Node), numbers(w.Value())
				for i, g := range numbers(must(w.Grad())) {
					next[i] -= g
				}
				var v any = dense(f.dt, next, n.Shape()...)
				if n.IsScalar() {
					v = dense(f.dt, next).Data()
				}
				require.NoError(f, G.Let(n, v))
			}
			return nil
		})
		for name, solver := range map[string]G.Solver{"in place": solverFunc(sgd(1).Step), "rebinding": rebinding} {
			weights, trainer := f.trainer(linear("own", "own scalar", "stock"), model.Training{
				Groups: []model.Group{{Solver: solver, Match: prefixed("own")}, {Solver: sgd(1)}}, ClipNorm: 2.5,
			})
			for step := 1.0; step <= 2; step++ {
				f.run(trainer, f.vector(4, 2), f.scalar(8), f.vector(1))
				f.train(trainer, f.vector(0, 0), f.scalar(0), f.vector(3))
				f.near([]float64{1 - step, 1 - step/2, 1 - 2*step, 1 - step}, slices.Concat(f.get(weights, "own"), f.get(weights, "own scalar"), f.get(weights, "stock")), name)
			}
			for _, err := range []error{trainer.Save(f.file()), trainer.Load(f.file()), errOf(trainer.Footprint(f.vector(1, 2)))} {
				require.ErrorContains(f, err, "needs one of Gorgonia's solvers")
			}
		}
	})
}

func TestASolverOfTheUsersThatFailsDiscardsAndMovesNoOtherGroup(t *testing.T) {
	everywhere(t, func(f *fixture) {
		for _, solver := range []solverFunc{func([]G.ValueGrad) error { return errors.New("stuck") }, func([]G.ValueGrad) error { panic("stuck") }} {
			weights, trainer := f.trainer(linear("a", "b"), model.Training{Groups: []model.Group{{Solver: sgd(1), Match: prefixed("a")}, {Solver: solver}}})
			f.run(trainer, f.vector(1), f.vector(2))
			err := trainer.Step()
			require.ErrorIs(f, err, model.ErrDiscarded)
			require.ErrorContains(f, err, "stuck")
			require.Equal(f, []float64{1, 1}, append(f.get(weights, "a"), f.get(weights, "b")...))
			require.Zero(f, trainer.Steps())
		}
	})
}
