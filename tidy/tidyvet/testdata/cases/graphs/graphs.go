package graphs

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

type network struct {
	x, w, out, cost *G.Node
	weights         G.Nodes
	stock, planned  G.VM
	read            G.Value
}

func fresh() *tensor.Dense { return tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(4)) }

func layer(x, w *G.Node) *G.Node { return G.Must(G.Tanh(G.Must(G.Mul(x, w)))) }

func build() (n *network, err error) {
	g := G.NewGraph()
	n = &network{x: G.NewVector(g, G.Float32, G.WithShape(4)), w: G.NewMatrix(g, G.Float32, G.WithShape(4, 4))}
	out := layer(G.NewVector(g, G.Float32), G.NewMatrix(g, G.Float32))
	n.out, n.cost = out, G.Must(G.Neg(G.Must(G.Mean(out))))
	n.stock = G.NewTapeMachine(g)
	n.planned, err = graph.NewMachine(g)
	return n, err
}

type mine struct{}

func (mine) Step([]G.ValueGrad) error { return nil }

func update(solver G.Solver, model []G.ValueGrad) error { return solver.Step(model) }

func steps(solver G.Solver, adam *G.AdamSolver, model []G.ValueGrad) error {
	_ = solver.Step(model)
	return tidy.Do(func(*tidy.Scope) error {
		_ = solver.Step(model)    // want `^a solver's Step is called inside a scope, .*: use graph.Step\(solver, model\)$`
		_ = adam.Step(model)      // want `a solver's Step`
		_ = mine{}.Step(model)    // want `a solver's Step`
		_ = update(solver, model) // want `a solver's Step is called in update inside`
		step := adam.Step
		_ = step(model) // want `a solver's Step`
		return graph.Step(solver, model)
	})
}

func stepsAfterOpen(solver G.Solver, model []G.ValueGrad) error {
	s := tidy.Open()
	_ = solver.Step(model) // want `a solver's Step`
	s.Close()
	return solver.Step(model)
}

func pool() {
	tensor.UsePool() // want `^tensor.UsePool .*: remove the call$`
	tensor.DontUsePool()
}

func stockResult(x, y *G.Node, g *G.ExprGraph) {
	vm := G.NewTapeMachine(g)
	_ = tidy.Do(func(*tidy.Scope) error {
		_ = G.Let(x, fresh())
		err := vm.RunAll()
		fmt.Println(y.Value())
		return err
	})
	fmt.Println(y.Value().Shape())
	fmt.Println(y.Value()) // want `^a stock machine's result is read after its input was disposed on line \d+, .*: copy its numbers`
}

func (n *network) stockFields() (early []float32) {
	_ = tidy.Do(func(*tidy.Scope) error {
		_ = G.Let(n.x, fresh())
		return n.stock.RunAll()
	})
	fmt.Println(n.cost.Value(), n.w.Value(), n.read)
	for _, w := range n.weights {
		fmt.Println(w.Value())
	}
	fmt.Println(n.out.Value().Data()) // want `a stock machine's result`
	_ = tidy.Do(func(*tidy.Scope) error {
		_ = G.Let(n.x, fresh())
		err := n.stock.RunAll()
		early = n.out.Value().Data().([]float32) // want `in the captured variable early`
		return err
	})
	return early
}

func stockLoss(x, cost *G.Node, g *G.ExprGraph) float32 {
	vm := G.NewLispMachine(g)
	_ = tidy.Do(func(*tidy.Scope) error {
		_ = G.Let(x, fresh())
		return vm.RunAll()
	})
	return cost.Value().Data().(float32)
}

func (n *network) stockWithLiveInputs(x tensor.Tensor) {
	for _, input := range []func() tensor.Tensor{
		func() tensor.Tensor { return x },
		func() tensor.Tensor { return tidy.Keep(fresh()) },
	} {
		_ = tidy.Do(func(*tidy.Scope) error {
			_ = G.Let(n.x, input())
			return n.stock.RunAll()
		})
		fmt.Println(n.out.Value())
	}
	y, _ := tidy.Tidy(func(*tidy.Scope) (G.Value, error) {
		_ = G.Let(n.x, fresh())
		err := n.stock.RunAll()
		return n.out.Value(), err
	})
	fmt.Println(y)
}

func (n *network) plannedRuns() (loss, weight G.Value, out []float32) {
	for range 3 {
		_ = tidy.Do(func(*tidy.Scope) error {
			_ = G.Let(n.x, fresh())
			err := n.planned.RunAll()
			loss, weight = n.cost.Value(), n.w.Value()
			out = slices.Clone(n.out.Value().Data().([]float32))
			return err
		})
	}
	_ = tidy.Do(func(*tidy.Scope) error {
		err := n.planned.RunAll()
		out = n.out.Value().Data().([]float32) // want `in the captured variable out`
		return err
	})
	_ = tidy.Do(func(*tidy.Scope) error { return n.planned.RunAll() })
	fmt.Println(n.cost.Value())
	fmt.Println(n.out.Value()) // want `used after the scope on line`
	_ = n.planned.RunAll()
	fmt.Println(n.out.Value())
	return loss, weight, out
}

func nodesOfPackageNN(vm *graph.Machine, x, w, labels *G.Node) {
	logits := G.Must(nn.Linear(x, w, nil))
	cost := G.Must(nn.CrossEntropy(logits, labels))
	_ = tidy.Do(func(*tidy.Scope) error { return vm.RunAll() })
	fmt.Println(cost.Value())
	fmt.Println(logits.Value()) // want `used after the scope on line`
}

func (n *network) boundInAScopeThatHasClosed() error {
	_ = tidy.Do(func(*tidy.Scope) error { return G.Let(n.x, fresh()) })
	return n.planned.RunAll() // want `used after the scope on line`
}

func (n *network) boundButNotAlwaysRun(skip func() bool) {
	for range 3 {
		_ = tidy.Do(func(*tidy.Scope) error {
			_ = G.Let(n.x, fresh())
			if skip() {
				return nil
			}
			return n.planned.RunAll()
		})
	}
}

func methodExpressions(vm G.VM, m *graph.Machine, solver G.Solver) error {
	return tidy.Do(func(s *tidy.Scope) error {
		s.Defer(m.RunAll)
		defer vm.RunAll()
		_ = G.VM.RunAll(vm)
		_ = (*graph.Machine).RunAll(m)
		return G.Solver.Step(solver, nil) // want `a solver's Step`
	})
}
