package graph

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file is what Save and Load agree on. docs/checkpoints.md has the format.

// The keys of a file's metadata. A file of weights alone has only the first.
const (
	formatKey   = "tensortidy.format"
	solverKey   = "tensortidy.solver"
	progressKey = "tensortidy.solver.progress"
	seedKey     = "tensortidy.seed"
	runsKey     = "tensortidy.runs"

	formatVersion = 1
)

var dtypeNames = map[tensor.Dtype]string{
	tensor.Float32: "F32", tensor.Float64: "F64", tensor.Bool: "BOOL", tensor.Int: "I64",
	tensor.Int8: "I8", tensor.Int16: "I16", tensor.Int32: "I32", tensor.Int64: "I64",
	tensor.Uint8: "U8", tensor.Uint16: "U16", tensor.Uint32: "U32", tensor.Uint64: "U64",
}

// storedWidth returns the bytes of an element in a file. An int has 8 on every machine, so that any can read it.
func storedWidth(dt tensor.Dtype) int {
	if dt == tensor.Int {
		return 8
	}
	return int(dt.Size())
}

func storedBytes(dt tensor.Dtype, shape []int) int64 {
	return int64(ir.Size(shape)) * int64(storedWidth(dt))
}

func isEmptyShape(shape []int) bool { return slices.Contains(shape, 0) }

// item is one tensor of a checkpoint.
type item struct {
	name string
	role itemRole
	node *G.Node // whose it is; nil for a statistic
	now  G.Value // nil if there is none yet

	isTarget     bool // of gorgonia.Set, and not in the model
	weight, slot int  // for state: the node's place in the model, and which of its states
}

type itemRole uint8

const (
	asValue itemRole = iota // which every file has
	asGradient
	asState
)

// checkpoint is the state of a training run, as it is now.
type checkpoint struct {
	graph  *lower.Graph
	items  []item
	solver *stock.Solver    // nil for the weights and statistics alone
	adds   map[*G.Node]bool // the nodes whose gradients the machine adds up
}

// withCheckpoint calls use while the machine cannot run, and says in an error what was being done.
func (m *Machine) withCheckpoint(verb, path string, s G.Solver, model G.Nodes, use func(*checkpoint) error) (err error) {
	switch {
	case m.graph == nil:
		err = errors.New("the machine did not come from NewMachine")
	case !m.running.CompareAndSwap(false, true):
		err = errors.New("the machine is running: cancel its Run, and wait for that")
	default:
		defer m.running.Store(false)
		c := &checkpoint{graph: m.run.graph}
		if err = c.list(s, model); err == nil {
			err = use(c)
		}
	}
	if err != nil {
		return fmt.Errorf("graph: %s %q: %w", verb, path, err)
	}
	return nil
}

func (c *checkpoint) list(s G.Solver, model G.Nodes) error {
	variables := slices.Clone(model)
	if s != nil {
		solver, ok := stock.SolverOf(s)
		if !ok {
			return fmt.Errorf("the state of a %T is unknown: give one of Gorgonia's solvers, or nil for the weights alone", s)
		}
		if stepped := solver.Stepped(); stepped > len(model) {
			return fmt.Errorf("the solver has been stepping a model of %d weights, and this one has %d: list them all, as for graph.Step", stepped, len(model))
		}
		c.solver, c.adds = &solver, c.graph.Accumulated()
		for _, n := range c.graph.Targets() {
			if !slices.Contains(variables, n) {
				variables = append(variables, n)
			}
		}
	}
	for i, n := range variables {
		switch {
		case n == nil || !n.IsVar():
			return fmt.Errorf("entry %d of the model, or a target of gorgonia.Set, is no variable", i)
		case stock.Name(n) == "":
			return fmt.Errorf("a variable of shape %v has no name: give it gorgonia.WithName", n.Shape())
		}
		c.items = append(c.items, item{name: stock.Name(n), node: n, now: n.Value(), isTarget: i >= len(model)})
	}
	for _, n := range c.graph.Norms() {
		c.items = append(c.items, item{name: n.Name + ".running_mean", now: n.Mean}, item{name: n.Name + ".running_var", now: n.Variance})
	}
	for i := 0; c.solver != nil && i < len(model); i++ {
		n := model[i]
		c.items = append(c.items, item{name: stock.Name(n) + ".grad", role: asGradient, node: n, now: c.waitingGradient(n)})
		state := c.solver.Existing(model, i)
		for slot, v := range state[:c.solver.States()] {
			c.items = append(c.items, item{fmt.Sprint(stock.Name(n), ".solver.", slot), asState, n, v, false, i, slot})
		}
	}
	seen := make(map[string]bool, len(c.items))
	for _, it := range c.items {
		if seen[it.name] {
			return fmt.Errorf("the name %q is repeated: give each variable its own, and list it once", it.name)
		}
		seen[it.name] = true
	}
	return nil
}

// gradientNode returns the node that n reads its gradient from, if that is not n itself and a run binds it.
func (c *checkpoint) gradientNode(n *G.Node) *G.Node {
	if d := n.Deriv(); d != nil && !c.adds[n] && stock.OwnGradient(n) == nil && !d.IsVar() && !stock.IsConstant(d) {
		return d
	}
	return nil
}

// waitingGradient returns what the next Step would use, or nil. A scope may have disposed that of a gradient's node.
func (c *checkpoint) waitingGradient(n *G.Node) G.Value {
	if d := c.gradientNode(n); d != nil && bridge.Defect(d.Value()) == nil {
		return d.Value()
	}
	return stock.OwnGradient(n)
}

// isStorable returns an error unless v is usable, and of a kind that a file holds.
func isStorable(v G.Value) error {
	if err := bridge.Check(v); err != nil {
		return err
	}
	_, isDense := v.(*tensor.Dense)
	isEmpty := isDense && isEmptyShape(v.Shape())
	if dtypeNames[v.Dtype()] == "" || bridge.IsBoxed(v) && offload.Where(v) == nil && !isEmpty {
		return fmt.Errorf("a file holds only dense tensors of real numbers or bools, with no mask, and this is a %T of %v", v, v.Dtype())
	}
	return nil
}
