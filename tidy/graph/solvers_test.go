package graph_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// textbook is a solver written out for one number at a time.
type textbook struct {
	name                string
	rate                float64
	l1, l2, batch, clip float64
	steps               float64
	first, second       []float64
}

func (s *textbook) step(w, g []float64) {
	if s.steps++; s.first == nil {
		s.first, s.second = make([]float64, len(w)), make([]float64, len(w))
	}
	if s.name == "BarzilaiBorwein" && s.steps > 1 {
		var moved, curved float64
		for i := range w {
			moved += (w[i] - s.first[i]) * (g[i] - s.second[i])
			curved += (g[i] - s.second[i]) * (g[i] - s.second[i])
		}
		s.rate = max(-s.clip, min(moved/curved, s.clip))
	}
	for i := range w {
		m, v := &s.first[i], &s.second[i]
		clipped := func(x float64) float64 { return max(-s.clip, min(x, s.clip)) }
		penalised := clipped((g[i] + s.l1*plainFunctions["Sign"](w[i]) + s.l2*w[i]) / s.batch)
		switch s.name {
		case "Vanilla":
			w[i] -= s.rate * penalised
		case "Momentum":
			*m = 0.9**m - s.rate*penalised
			w[i] += *m
		case "Adam", "AdamW":
			if s.name == "AdamW" {
				w[i] -= s.rate * 0.01 * w[i]
			}
			*m, *v = 0.9**m+0.1*penalised, 0.999**v+0.001*penalised*penalised
			w[i] -= s.rate * *m / (1 - math.Pow(0.9, s.steps)) / (math.Sqrt(*v/(1-math.Pow(0.999, s.steps))) + 1e-8)
		case "RMSProp":
			*v = 0.999**v + 0.001*g[i]*g[i]
			w[i] -= s.rate*clipped(g[i])/math.Sqrt(*v+1e-8) + s.l2*w[i]
		case "AdaGrad": // it takes no option
			*v += g[i] * g[i]
			w[i] -= 0.001 * g[i] / math.Sqrt(*v+1e-8)
		case "BarzilaiBorwein":
			*m, *v = w[i], g[i]
			w[i] -= s.rate * g[i]
		}
	}
}

var knownSolvers = []string{"Vanilla", "Momentum", "Adam", "AdamW", "RMSProp", "AdaGrad", "BarzilaiBorwein"}

// quartic is the graph of the sum of w⁴, with w in the given form.
func quartic(w any) (*builder, node) {
	b := newBuilder(G.Float64)
	n := b.bound(w)
	must(G.Grad(G.Must(G.Sum(G.Must(G.Square(G.Must(G.Square(n)))))), n))
	return b, n
}

func TestEverySolverTakesItsTextbookStep(t *testing.T) {
	testkit.Balanced(t)
	takeTextbookSteps(t, must(cuda.Open(cuda.ForceHost())))
}

func takeTextbookSteps(t *testing.T, d *cuda.Device) {
	start := array{[]int{2, 3}, []float64{0.5, -0.75, 1, -1.25, 0.25, 1.5}}
	forms := map[string]func(tensor.Dtype) any{
		"a matrix":     start.value,
		"a scalar":     array{nil, start.data[1:2]}.value,
		"one element":  array{[]int{1}, start.data[1:2]}.value,
		"a transposed": func(dt tensor.Dtype) any { return transposed(start.value(dt).(*tensor.Dense)) },
		"a column":     func(dt tensor.Dtype) any { return must(start.value(dt).(*tensor.Dense).Slice(nil, tensor.S(1))) },
	}
	for _, name := range knownSolvers {
		for form, value := range forms {
			for variant := range 8 {
				dt, withOptions, withDual := []tensor.Dtype{G.Float32, G.Float64}[variant&1], variant&2 != 0, variant&4 != 0
				want, opts := textbook{name: name, rate: 0.01, batch: 1, clip: math.Inf(1)}, []G.SolverOpt{G.WithLearnRate(0.01)}
				if withOptions {
					want.l1, want.l2, want.batch, want.clip = 0.03, 0.02, 2, 0.7
					opts = append(opts, G.WithL1Reg(0.03), G.WithL2Reg(0.02), G.WithBatchSize(2), G.WithClip(0.7))
				}
				b, n := quartic(value(dt))
				vm, solver, w := must(graph.NewMachine(b.g, graph.On(d))), solvers[name](opts...), numbers(n.Value())
				if withDual {
					vm = must(graph.NewMachine(b.g, graph.On(d), graph.BindDualValues(n)))
				}
				if form != "a column" { // which is a view
					require.NoError(t, graph.Move(d, n))
				}
				for i := range 5 {
					if i == 3 && name != "BarzilaiBorwein" {
						want.rate = 0.004
						G.WithLearnRate(0.004)(solver)
					}
					want.step(w, array{[]int{len(w)}, w}.apply(func(w float64) float64 { return 4 * w * w * w }).data)
					require.NoError(t, tidy.Do(func(*tidy.Scope) error {
						run(t, vm)
						require.NoError(t, ours.step(solver, b.vars))
						require.Equal(t, make([]float64, len(w)), numbers(must(n.Grad())), "the step zeroes the gradient")
						return nil
					}))
					require.InDeltaSlice(t, w, numbers(n.Value()), []float64{2e-5, 1e-12}[variant&1], "%s on %s, variant %d, step %d", name, form, variant, i)
				}
			}
		}
	}
}

func TestScalarWeightsHaveStocksBitsWhereItIsRight(t *testing.T) {
	if kernel.MayFuse {
		t.Skip("stock's last bits are the compiler's choice")
	}
	for _, name := range []string{"Vanilla", "Adam", "RMSProp"} {
		for _, w := range []any{float32(0.7), 0.7} {
			sameOnBothSides(t, func(s side) (bits []string) {
				b, n := quartic(w)
				vm, solver := s.machine(b.g, n), solvers[name](G.WithLearnRate(0.01), G.WithL1Reg(0.03), G.WithL2Reg(0.02), G.WithBatchSize(3))
				for range 20 {
					run(t, vm)
					require.NoError(t, s.step(solver, b.vars))
					bits = append(bits, values(b.vars)...)
				}
				return bits
			})
		}
	}
}

func TestASolversOwnStepFindsTheState(t *testing.T) {
	for _, name := range slices.DeleteFunc(slices.Clone(knownSolvers), func(name string) bool { return name == "AdamW" }) {
		sameOnBothSides(t, func(s side) []string {
			r, solver := newRegression(G.Float64), solvers[name]()
			vm := s.machine(r.g, r.vars...)
			for i := range 6 {
				require.NoError(t, tidy.Do(func(*tidy.Scope) error { run(t, vm); return (s && i%2 == 0).step(solver, r.vars) }))
				testkit.Soil(t)
			}
			return values(r.vars)
		})
	}
}

func TestAdamWsStateFollowsAWeightFromGraphToGraph(t *testing.T) {
	train := func(graphs int) []float64 {
		w, solver := vector(0.5, -1), G.NewAdamW(G.WithLearnRate(0.1))
		for range graphs {
			b, n := quartic(w)
			for vm, i := ours.machine(b.g, n), 0; i < 6/graphs; i++ {
				run(t, vm)
				require.NoError(t, ours.step(solver, b.vars))
			}
		}
		return numbers(w)
	}
	require.Equal(t, train(1), train(6))
}

func TestAdamWKeepsApartTheStatesOfTwoNodesThatHoldOneWeight(t *testing.T) {
	train := func(graphs int) []float64 {
		w, solver := vector(0.5, -1), G.NewAdamW(G.WithLearnRate(0.1))
		for range graphs {
			b := newBuilder(G.Float64)
			loss := G.Must(G.Add(cost(b.bound(w)), cost(G.Must(G.Cos(b.bound(w))))))
			for vm, i := must(graph.NewMachine(b.g, graph.Backprop(loss))), 0; i < 6/graphs; i++ {
				run(t, vm)
				require.NoError(t, ours.step(solver, b.vars))
			}
		}
		return numbers(w)
	}
	require.Equal(t, train(1), train(3))
}

func TestAStepThatFailsMovesNoWeight(t *testing.T) {
	r, other := newRegression(G.Float32), newRegression(G.Float32)
	vm, solver := ours.machine(r.g, r.vars...), G.NewAdamSolver()
	run(t, vm)
	run(t, ours.machine(other.g))
	require.NoError(t, ours.step(solver, r.vars))
	run(t, vm)
	before := values(r.vars)
	require.ErrorContains(t, ours.step(solver, G.Nodes{r.vars[0], other.vars[0]}), "the solver's state for its place in the model is a float32 of shape (9, 8)")
	require.ErrorContains(t, ours.step(solver, append(r.vars, other.vars[0])), "a model of 2 weights, and this one has 3")
	require.Equal(t, before, values(r.vars))
}

func TestStepSaysWhenGradCameAfterTheMachine(t *testing.T) {
	b := newBuilder(G.Float32)
	loss := cost(b.v(3))
	vm := ours.machine(b.g, b.vars...)
	must(G.Grad(loss, b.vars...))
	run(t, vm)
	require.ErrorContains(t, ours.step(G.NewAdamSolver(), b.vars), "gorgonia.Grad was called after NewMachine")
}

func TestOneSolverWithNoStateStepsModelsOnManyGoroutines(t *testing.T) {
	solver, results := G.NewVanillaSolver(G.WithLearnRate(0.1)), make(chan string)
	for range 4 {
		r := newRegression(G.Float32)
		go func() {
			for vm, i := ours.machine(r.g, r.vars...), 0; i < 50; i++ {
				must(0, vm.RunAll())
				must(0, graph.Step(solver, G.NodesToValueGrads(r.vars)))
			}
			results <- fmt.Sprint(values(r.vars))
		}()
	}
	first := <-results
	require.Equal(t, []string{first, first, first}, []string{<-results, <-results, <-results})
}
