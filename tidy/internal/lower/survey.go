package lower

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/siblings"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Graph is what a machine knows of its graph, whatever the shapes.
type Graph struct {
	Settings
	*siblings.Member
	Warnings []Warning

	all    []*vertex // leaves, and then each node after its operands
	byNode map[*G.Node]*vertex
	modes  []userMode
	wrt    G.Nodes // Wrt without repeats, or its default; a variable among them need not be in the subgraph

	doubtful       map[*G.Node]bool // the nodes whose gradient a later G.Grad may have been meant to replace
	hasNestedCosts bool             // a later cost depends on an earlier one

	nearest        []nearestVariable // by vertex, once a label has needed it
	findingNearest sync.Once

	forms sync.Mutex // guards what the vertices have learned of their calls' results, which the runs of a function share
}

// Survey reads g, which may be a subgraph, and claims the mode of its dropouts and norms.
func Survey(g *G.ExprGraph, s Settings) (*Graph, error) {
	if g == nil || len(g.AllNodes()) == 0 {
		return nil, errors.New("graph: NewMachine of a nil or empty graph")
	}
	if s.InPlace && !s.BindDuals && !s.Backprop {
		return nil, errors.New("graph: InPlace needs gradients to add to: give BindDualValues or Backprop too")
	}
	nodes := g.AllNodes()
	c := &Graph{Settings: s}
	c.collect(nodes)
	spoiled := c.findSpoiled()
	if costs := c.missing(spoiled); costs != nil {
		c.collect(slices.Concat(nodes, costs))
	}
	c.findOrigins()
	whole := c.wholeGraph()
	c.checkSecondGrad(whole == g)
	if err := c.chooseResults(g, whole); err != nil {
		return nil, err
	}
	if err := c.chooseRules(); err != nil {
		return nil, err
	}
	c.replaceSpoiled(spoiled)
	c.joinSiblings(whole)
	c.chooseGradients()
	c.markNeeded()
	c.findWarnings(whole)
	return c, nil
}

// Nodes returns how many nodes the graph has.
func (c *Graph) Nodes() int { return len(c.all) }

// isPure reports whether n's operation implements graph.Pure.
func isPure(n *G.Node) bool {
	_, ok := n.Op().(interface{ Pure() })
	return ok
}

// collect makes a vertex for each node, and sorts them into the order in which the nodes
// were made. That is a topological order, and has each gradient soon after the one that it needs.
func (c *Graph) collect(nodes G.Nodes) {
	c.byNode, c.all = make(map[*G.Node]*vertex, len(nodes)), make([]*vertex, 0, len(nodes))
	slab, trains, shared := make([]vertex, 0, len(nodes)), training{}, gradientIndex{}
	add := func(n *G.Node) *vertex {
		v := c.byNode[n]
		if v == nil {
			if len(slab) == cap(slab) {
				slab = make([]vertex, 0, 16)
			}
			slab = append(slab, vertex{node: n, role: roleOf(n)})
			v = &slab[len(slab)-1]
			v.foreign = v.role == computed && operationOf(n).decode == nil && !isPure(n)
			c.byNode[n], c.all = v, append(c.all, v)
		}
		return v
	}
	for _, n := range nodes {
		add(n)
	}
	for i := 0; i < len(c.all); i++ { // a subgraph can lack operands of its statements
		v := c.all[i]
		children := stock.Children(v.node)
		v.isSkipped = c.Eval && v.role == assign && trains.includes(v.node)
		if v.isSkipped {
			if value := c.byNode[children[1]]; value != nil {
				value.users, value.lastUser, value.usedByAuthor = value.users+1, v, true // so that it is no root
			}
			continue
		}
		v.operands = make([]*vertex, len(children))
		for j, child := range children {
			operand := add(child)
			v.operands[j] = operand
			operand.users, operand.lastUser = operand.users+1, v
			operand.usedByStatement = operand.usedByStatement || v.isStatement()
			operand.hasDifferentiatedUser = operand.hasDifferentiatedUser || v.node.Deriv() != nil
			if v.foreign && child.Op() == (G.Iop{}) && isGradient(child) {
				operand.filledBy = append(operand.filledBy, v)
			}
		}
		if v.role == assign {
			v.operands = v.operands[1:] // its target need not have a value yet
		}
		if r, operands := shared.correction(v.node); r != nil {
			v.rule, v.operands = r, nil
			for _, n := range operands {
				v.operands = append(v.operands, add(n))
			}
		}
	}
	slices.SortStableFunc(c.all, func(a, b *vertex) int { return cmp.Compare(rank(a.node), rank(b.node)) })
	c.setOrder(c.all)
}

func (c *Graph) setOrder(all []*vertex) {
	c.all = all
	for i, v := range all {
		v.index = int32(i)
	}
}

// rank orders nodes by age. Leaves come first, since a constant that graphs share has the id that the last of them gave it.
func rank(n *G.Node) int64 {
	if len(stock.Children(n)) == 0 {
		return -1
	}
	return n.ID()
}

// wholeGraph returns the graph that the nodes were made in.
func (c *Graph) wholeGraph() *G.ExprGraph {
	for _, v := range slices.Backward(c.all) {
		if v.role != constant {
			return v.node.Graph()
		}
	}
	return c.all[0].node.Graph()
}

// chooseRules gives a rule to each vertex that no correction has given one. It also claims the mode of each dropout and norm.
func (c *Graph) chooseRules() error {
	f := new(stock.Fields)
	for _, v := range c.all {
		op := v.node.Op()
		if decode := operationOf(v.node).decode; decode != nil && v.rule == nil {
			f.Reset(op)
			v.rule = decode(decoder{f, op, c})
			if f.Missing {
				v.rule, v.foreign = nil, true
			}
			if v.rule != nil && isSteepNorm(v.node) {
				v.rule = maskedRoot(v.rule)
			}
		}
		if op, ok := op.(G.TrainModeOp); ok && v.rule == nil {
			if err := c.claimUserMode(v, op); err != nil {
				return c.Failure(v.source(), err)
			}
		}
	}
	return nil
}

// joinSiblings registers the machine's outputs with the other machines of its graph.
func (c *Graph) joinSiblings(whole *G.ExprGraph) {
	var outputs []int64
	var newest int64
	for _, v := range c.all {
		if v.role != constant {
			newest = max(newest, v.node.ID())
		}
		if v.role == computed && v.keep != notKept && v.keep != onlyAdded {
			outputs = append(outputs, v.node.ID())
		}
	}
	c.Member = siblings.Join(whole, outputs, newest)
}
