package graph_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

func TestOneMachineTrainsOnViewsOfADataSet(t *testing.T) {
	sameOnBothSides(t, func(s side) (bits []string) {
		r := newRegression(G.Float32)
		data := tidy.Track(r.value(-1, 50, 7)).Clone().(*tensor.Dense)
		vm, solver := s.machine(r.g, r.vars...), G.NewAdamSolver()
		for i := range 20 {
			require.NoError(t, tidy.Do(func(*tidy.Scope) error {
				require.NoError(t, G.Let(r.x, must(data.Slice(tensor.S(i%10*5, i%10*5+5)))))
				run(t, vm)
				return s.step(solver, r.vars)
			}))
			bits = append(bits, testkit.Bits(r.cost.Value()))
		}
		return append(bits, append(values(r.vars), testkit.Bits(data))...)
	})
}

func TestGraphsShareWeightsAndASolver(t *testing.T) {
	sameOnBothSides(t, func(s side) []string {
		a := newRegression(G.Float64)
		b := newRegression(G.Float64, a.weights()...)
		require.NoError(t, G.Let(b.x, a.value(0, 5, 7)))
		machines, solver := []G.VM{s.machine(a.g, a.vars...), s.machine(b.g)}, G.NewAdamSolver()
		for i := range 10 {
			run(t, machines[i%2])
			require.NoError(t, s.step(solver, []regression{a, b}[i%2].vars))
		}
		return values(a.vars)
	})
}

func TestANewMachineForEachCallAndGradientsAddedUp(t *testing.T) {
	sameOnBothSides(t, func(s side) (bits []string) {
		r, solver := newRegression(G.Float32), G.NewMomentum()
		for i := range 9 {
			require.NoError(t, G.Let(r.x, r.value(-1, 5, 7)))
			vm := s.machine(r.g, r.vars...)
			require.NoError(t, tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }))
			require.NoError(t, vm.Close())
			if bits = append(bits, gradients(r.vars)...); i%3 == 2 {
				require.NoError(t, s.step(solver, r.vars))
			}
		}
		return append(bits, values(r.vars)...)
	})
}

func TestAGraphForEachRequestOnManyGoroutines(t *testing.T) {
	testkit.Balanced(t)
	first := newRegression(G.Float32)
	run(t, stock.machine(first.g))
	want := gradients(first.vars)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 50 {
				assert.NoError(t, tidy.Do(func(*tidy.Scope) error {
					r := newRegression(G.Float32, first.weights()...)
					err := ours.machine(r.g).RunAll()
					assert.Equal(t, want, gradients(r.vars))
					return err
				}))
			}
		})
	}
	wg.Wait()
}

func TestAPoolOfMachinesReturnsRawSlices(t *testing.T) {
	testkit.Balanced(t)
	type worker struct {
		regression
		vm G.VM
	}
	shared, pool := newRegression(G.Float32), make(chan worker, 2)
	for range cap(pool) {
		r := newRegression(G.Float32, shared.weights()...)
		pool <- worker{r, ours.machine(r.g.SubgraphRoots(r.out))}
	}
	predict := func(x *tensor.Dense) ([]float32, error) {
		w := <-pool
		defer func() { pool <- w }()
		if err := errors.Join(G.Let(w.x, x), w.vm.RunAll()); err != nil {
			return nil, err
		}
		return w.out.Value().Data().([]float32), nil
	}
	inputs, answers := make([]*tensor.Dense, 40), make([][]float32, 40)
	var wg sync.WaitGroup
	for i := range inputs {
		inputs[i] = shared.value(-1, 5, 7)
		wg.Go(func() {
			if i%2 == 0 {
				answers[i] = must(predict(inputs[i]))
			} else {
				answers[i] = must(tidy.Tidy(func(*tidy.Scope) ([]float32, error) { return predict(inputs[i]) }))
			}
		})
	}
	wg.Wait()
	testkit.Soil(t)
	for i, x := range inputs {
		require.NoError(t, G.Let(shared.x, x))
		require.Equal(t, reference(shared.out, map[node]G.Value{}).Data(), answers[i])
	}
}

func TestStockMachinesStayCorrectInsideAScope(t *testing.T) {
	for name, machine := range map[string]func(*builder, node) G.VM{
		"Lisp": func(b *builder, _ node) G.VM { return G.NewLispMachine(b.g) },
		"tape": func(b *builder, loss node) G.VM {
			must(G.Grad(loss, b.vars...))
			return stock.machine(b.g, b.vars...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			sameOnBothSides(t, func(s side) (bits []string) {
				source := newBuilder(G.Float64)
				x, w, solver := source.value(-1, 5, 7), source.value(-1, 7, 9), G.NewAdamSolver()
				for range 3 {
					step := func(*tidy.Scope) error {
						if s == ours {
							tidy.Track([]*tensor.Dense{x, w})
						}
						b := newBuilder(G.Float64)
						loss := cost(G.Must(G.Tanh(G.Must(G.Mul(b.bound(x.Clone()), b.bound(w))))))
						require.NoError(t, machine(b, loss).RunAll())
						bits = append(bits, gradients(b.vars)...)
						return s.step(solver, b.vars[1:])
					}
					require.NoError(t, tidy.Do(step))
					testkit.Soil(t)
				}
				return append(bits, testkit.Bits(w))
			})
		})
	}
}

func TestBatchNormCarriesItsStatisticsIntoEvalMode(t *testing.T) {
	if fusedOnStock(t.Name()) {
		t.Skip("stock's last bits are the compiler's choice")
	}
	sameOnBothSides(t, func(s side) []string {
		b := newBuilder(G.Float32)
		out, _, _, op, err := G.BatchNorm(G.Must(G.Tanh(b.v(5, 7))), b.v(5, 7), b.v(5, 7), 0.9, 1e-5)
		require.NoError(t, err)
		var read G.Value
		G.Read(out, &read)
		vm := s.machine(b.g)
		for i := range 4 {
			if i == 3 {
				require.NoError(t, op.SetTraining(false))
			}
			require.NoError(t, tidy.Do(func(*tidy.Scope) error { run(t, vm); return nil }))
			testkit.Soil(t)
		}
		return []string{testkit.Bits(read)}
	})
}
