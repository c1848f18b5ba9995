package checkpoint

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// State says where the state of a training run is, for Save to read and Load to write.
type State struct {
	Graph      *lower.Graph
	Solver     G.Solver // nil for the weights and statistics alone
	Model      G.Nodes  // the weights, in the order in which the solver is given them
	Seed, Runs *uint64  // the position of the random stream
}

// role is what a tensor of a checkpoint is for.
type role uint8

const (
	weight      role = iota // a variable of the model
	target                  // a variable that gorgonia.Set or nn.BatchNorm writes, and that is not in the model
	statistic               // a batch norm's running mean or variance
	gradient                // a weight's, which no step has used yet
	solverState             // one of the solver's tensors for a weight
)

// purposes gives the name under which the tracker counts a new tensor of each role.
var purposes = [...]string{weight: "weights", target: "weights", gradient: "gradients", solverState: "solver state"}

// item is one tensor of a checkpoint.
type item struct {
	name    string
	role    role
	node    *G.Node // the variable that it belongs to; nil for a statistic
	current G.Value // nil if there is none yet

	index, slot int // for solverState: the weight's place in the model, and which of its states this is
}

// form returns the type and shape that the item must have in a file.
func (it item) form() (f bridge.Form) {
	switch {
	case it.node == nil:
		f = bridge.LayoutOf(it.current).Form
	case it.node.Value() != nil:
		f = bridge.LayoutOf(it.node.Value()).Form
	default:
		f = bridge.DeclaredForm(it.node)
	}
	if isEmptyShape(f.Shape) { // no program can use it, but a file can hold it
		f.Kind = bridge.Dense
	}
	return f
}

// fits reports whether the item's current value has the type and, but for axes of length 1, the shape.
func (it item) fits(dt tensor.Dtype, shape []int) bool {
	return it.current != nil && it.current.Dtype() == dt && ir.Congruent(it.current.Shape(), shape)
}

// contents is the list of a State's tensors.
type contents struct {
	items       []item
	solver      *stock.Solver    // nil for the weights and statistics alone
	accumulated map[*G.Node]bool // the nodes whose gradients the machine adds up
}

// list names the state's tensors, and checks that the names are distinct.
func (s *State) list() (*contents, error) {
	c, variables, others := new(contents), slices.Clone(s.Model), s.Graph.Statistics()
	if s.Solver != nil {
		solver, ok := stock.SolverOf(s.Solver)
		if !ok {
			return nil, fmt.Errorf("the state of a %T is unknown: give one of Gorgonia's solvers, or nil for the weights alone", s.Solver)
		}
		if stepped := solver.Stepped(); stepped > len(s.Model) {
			return nil, fmt.Errorf("the solver has been stepping a model of %d weights, and this one has %d: list them all, as for graph.Step", stepped, len(s.Model))
		}
		c.solver, c.accumulated = &solver, s.Graph.Accumulated()
		others = append(s.Graph.Targets(), others...)
	}
	for _, n := range others {
		if !slices.Contains(variables, n) {
			variables = append(variables, n)
		}
	}
	for i, n := range variables {
		switch {
		case n == nil || !n.IsVar():
			return nil, fmt.Errorf("entry %d of the model, or a target of gorgonia.Set, is no variable", i)
		case stock.Name(n) == "":
			return nil, fmt.Errorf("a variable of shape %v has no name: give it gorgonia.WithName", n.Shape())
		case i < len(s.Model):
			c.add(stock.Name(n), weight, n, n.Value())
		default:
			c.add(stock.Name(n), target, n, n.Value())
		}
	}
	for _, n := range s.Graph.Norms() {
		c.add(n.Name+".running_mean", statistic, nil, n.Mean)
		c.add(n.Name+".running_var", statistic, nil, n.Variance)
	}
	for i := 0; c.solver != nil && i < len(s.Model); i++ {
		n := s.Model[i]
		c.add(stock.Name(n)+".grad", gradient, n, c.waitingGradient(n))
		state := c.solver.Existing(s.Model, i)
		for slot, v := range state[:c.solver.States()] {
			c.items = append(c.items, item{fmt.Sprint(stock.Name(n), ".solver.", slot), solverState, n, v, i, slot})
		}
	}
	seen := make(map[string]bool, len(c.items))
	for _, it := range c.items {
		if seen[it.name] {
			return nil, fmt.Errorf("the name %q is repeated: give each variable its own, and list it once", it.name)
		}
		seen[it.name] = true
	}
	return c, nil
}

func (c *contents) add(name string, r role, n *G.Node, current G.Value) {
	c.items = append(c.items, item{name: name, role: r, node: n, current: current})
}

// gradientNode returns the node that n reads its gradient from, if that is not n itself and a run binds it.
func (c *contents) gradientNode(n *G.Node) *G.Node {
	if d := n.Deriv(); d != nil && !c.accumulated[n] && stock.OwnGradient(n) == nil && !d.IsVar() && !stock.IsConstant(d) {
		return d
	}
	return nil
}

// waitingGradient returns the gradient that the next Step would use for n, or nil.
// It passes over the value of a gradient's node that a scope has disposed.
func (c *contents) waitingGradient(n *G.Node) G.Value {
	if d := c.gradientNode(n); d != nil && bridge.Err(d.Value()) == nil {
		return d.Value()
	}
	return stock.OwnGradient(n)
}
