package graph_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

// heavyBall is a user's solver that replaces its state on every step.
type heavyBall struct{ velocity map[int]tensor.Tensor }

func (s *heavyBall) Step(model []G.ValueGrad) error {
	for i, vg := range model {
		grad := must(vg.Grad()).(tensor.Tensor)
		v, err := tensor.Mul(grad, -0.1)
		if err == nil && s.velocity[i] != nil {
			v, err = tensor.Add(v, s.velocity[i])
		}
		if err != nil {
			return err
		}
		s.velocity[i] = v
		grad.Zero()
		if err := G.Let(vg.(node), must(tensor.Add(vg.Value(), v))); err != nil {
			return err
		}
	}
	return nil
}

// solverFunc hides its state in a closure.
type solverFunc func([]G.ValueGrad) error

func (f solverFunc) Step(model []G.ValueGrad) error { return f(model) }

var solvers = map[string]func(...G.SolverOpt) G.Solver{
	"Vanilla":         func(o ...G.SolverOpt) G.Solver { return G.NewVanillaSolver(o...) },
	"Momentum":        func(o ...G.SolverOpt) G.Solver { return G.NewMomentum(o...) },
	"Adam":            func(o ...G.SolverOpt) G.Solver { return G.NewAdamSolver(o...) },
	"AdamW":           func(o ...G.SolverOpt) G.Solver { return G.NewAdamW(o...) },
	"RMSProp":         func(o ...G.SolverOpt) G.Solver { return G.NewRMSPropSolver(o...) },
	"AdaGrad":         func(o ...G.SolverOpt) G.Solver { return G.NewAdaGradSolver(o...) },
	"BarzilaiBorwein": func(o ...G.SolverOpt) G.Solver { return G.NewBarzilaiBorweinSolver(o...) },
	"a user's":        func(...G.SolverOpt) G.Solver { return &heavyBall{map[int]tensor.Tensor{}} },
	"a closure":       func(o ...G.SolverOpt) G.Solver { return solverFunc(G.NewAdamSolver(o...).Step) },
}

func TestEverySolverEqualsStockAndHoldsConstantMemory(t *testing.T) {
	for name, newSolver := range solvers {
		for variant, opts := range map[string][]G.SolverOpt{"plain": nil, "options": {G.WithL1Reg(0.01), G.WithL2Reg(0.01), G.WithClip(0.05)}} {
			if name == "AdamW" || name == "Momentum" && opts != nil {
				continue // stock is wrong, and the textbook has the right values
			}
			t.Run(name+", "+variant, func(t *testing.T) {
				sameOnBothSides(t, func(s side) (bits []string) {
					for _, dt := range []tensor.Dtype{G.Float64, G.Float32} {
						if dt == G.Float32 && (name == "BarzilaiBorwein" || name == "a user's") {
							continue // they take only float64
						}
						r, solver := newRegression(dt), newSolver(opts...)
						vm := s.machine(r.g, r.vars[0])
						var steady int
						for i := range 8 {
							if i == 4 {
								G.WithLearnRate(0.03)(solver)
								steady = tidy.Memory().Buffers
							}
							require.NoError(t, tidy.Do(func(*tidy.Scope) error { run(t, vm); return s.step(solver, r.vars) }))
							testkit.Soil(t)
						}
						if s == ours && name != "a closure" && name != "a user's" {
							require.LessOrEqual(t, tidy.Memory().Buffers, steady, "with no help from the collector")
						}
						bits = append(bits, values(r.vars)...)
					}
					return bits
				})
			})
		}
	}
}

func TestASolverSteppedBareInAScopeIsRightOrLoud(t *testing.T) {
	for name, newSolver := range solvers {
		for _, duals := range []int{0, 2} {
			train := func(s side) ([]string, error) {
				r, solver := newRegression(G.Float64), newSolver()
				vm := s.machine(r.g, r.vars[:duals]...)
				for range 4 {
					if err := tidy.Do(func(*tidy.Scope) (err error) {
						defer func() {
							if p := recover(); p != nil {
								err = fmt.Errorf("panic: %v", p)
							}
						}()
						run(t, vm)
						return stock.step(solver, r.vars)
					}); err != nil {
						return nil, err
					}
					testkit.Soil(t)
				}
				return values(r.vars), nil
			}
			if got, err := train(ours); err == nil || duals > 0 {
				require.NoError(t, err, name)
				require.Equal(t, must(train(stock)), got, name)
			} else {
				require.Regexp(t, "disposed|inaccessible", err.Error(), name)
			}
		}
	}
}

func TestStepLeavesPlainWeightsUntracked(t *testing.T) {
	testkit.Balanced(t)
	r := newRegression(G.Float32)
	var checkpoint G.Value
	require.NoError(t, tidy.Do(func(*tidy.Scope) error {
		run(t, ours.machine(r.g, r.vars...))
		require.NoError(t, ours.step(G.NewAdamSolver(), r.vars))
		checkpoint = must(G.CloneValue(r.vars[0].Value()))
		return nil
	}))
	require.Equal(t, testkit.Bits(r.vars[0].Value()), testkit.Bits(checkpoint))
}

func TestStepReportsALimitAndSparesTheConstantOne(t *testing.T) {
	testkit.Balanced(t)
	r := newRegression(G.Float32)
	run(t, ours.machine(r.g, r.vars...))
	err := tidy.Do(func(*tidy.Scope) error {
		require.ErrorIs(t, ours.step(solverFunc(G.NewAdamSolver().Step), r.vars), tidy.ErrOutOfMemory)
		return nil
	}, tidy.Limit(600))
	require.NoError(t, err)

	b := newBuilder(G.Float64)
	x, y := b.bound(1.0), b.bound(2.0)
	must(G.Grad(G.Must(G.Add(x, y)), x, y))
	vm := ours.machine(b.g)
	for range 2 {
		run(t, vm)
		require.NoError(t, ours.step(G.NewVanillaSolver(G.WithLearnRate(0.5)), b.vars))
	}
	require.Equal(t, []any{0.0, 1.0, 1.0}, []any{x.Value().Data(), y.Value().Data(), x.Deriv().Value().Data()})
}
