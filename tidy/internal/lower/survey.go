package lower

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Settings are a machine's options.
type Settings struct {
	BindDuals          bool
	Backprop           bool
	Cost               *G.Node
	Wrt                G.Nodes
	Duals, Outputs     G.Nodes
	Eval, Trace, Fast  bool
	WatchNaN, WatchInf bool
	Seed               *uint64
	Budget             int64       // zero for none
	GPU                offload.GPU // nil for the host
}

// Graph is what a machine knows of its graph, whatever the shapes.
type Graph struct {
	Settings
	Warnings []Warning

	all     []*vertex // leaves, and then each node after its operands
	byNode  map[*G.Node]*vertex
	notes   *claim
	modes   []userMode
	learned G.Nodes // by Backprop; a variable among them need not be in the subgraph

	doubtful       map[*G.Node]bool // the nodes whose gradient a later G.Grad may have been meant to replace
	hasNestedCosts bool             // a later cost depends on an earlier one

	described bool // the vertices know their nearest variables
}

// role is what sort of node a vertex is.
type role uint8

const (
	computed role = iota
	variable
	constant
	random
	read
	assign
)

// fate says what becomes of a node's value after the run.
type fate uint8

const (
	dropped fate = iota
	fresh        // it is bound to the node as a survivor
	held         // it is copied to a buffer that belongs to no scope
)

type vertex struct {
	node     *G.Node
	index    int32
	role     role
	rule     rule      // nil if it goes through Do
	foreign  bool      // its operation is not known to keep and overwrite nothing
	operands []*vertex // of its rule

	users        int
	onlyUser     *vertex
	hasStatement bool      // a G.Read or a G.Set uses it
	feedsOn      bool      // a user of it was differentiated
	writers      []*vertex // of a G.Iop among the gradients: the operations that may fill it in

	fromGradient bool  // it depends on one
	byAuthor     bool  // it is older than the nodes of G.Grad that follow it
	usedByAuthor bool  // such a node uses it
	isSkipped    bool  // it is a G.Set that trains, and the machine is in eval mode
	turn         int32 // its place among the nodes whose gradient is the same node

	// These are for the gradients that G.Grad spoiled.
	isRederived bool    // its gradient is needed, and comes from a differentiation
	rederives   *vertex // it is that gradient of this node
	isAmbiguous bool    // Gorgonia has it for the gradients of variables that may differ, so it gets no value
	isPrivate   bool    // it is another vertex for its node, which it gives no value
	standIn     *vertex // its gradient, if that has no node of its own
	standsFor   *vertex // it is that of this node

	isRefused bool // its rule is an error
	needed    bool
	fate      fate
	addsTo    G.Nodes      // the nodes whose own gradient this is added to
	seen      *bridge.Form // what Do last returned, if that was not as declared

	isLearned     bool           // by Backprop
	gradientGraph *gradientGraph // for the gradient of its call

	near     *vertex // the nearest named variable
	distance int32
}

func (v *vertex) isGiven() bool     { return v.role == variable || v.role == constant }
func (v *vertex) isStatement() bool { return v.role == read || v.role == assign }
func (v *vertex) isInput() bool     { return v.role == variable || v.role == random }

// Survey reads g, which may be a subgraph, and claims the mode of its dropouts and norms.
func Survey(g *G.ExprGraph, s Settings) (*Graph, error) {
	if g == nil || len(g.AllNodes()) == 0 {
		return nil, errors.New("graph: NewMachine of a nil or empty graph")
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
	c.takeNotes(whole)
	c.chooseGradients()
	c.markNeeded()
	c.findWarnings(whole)
	return c, nil
}

func roleOf(n *G.Node) role {
	switch stock.OpType(n) {
	case "constantScalar", "constantTensor":
		return constant
	case "randomOp":
		return random
	case "readOp":
		return read
	case "letOp":
		return assign
	}
	if n.Op() == nil {
		return variable
	}
	return computed
}

func isPure(n *G.Node) bool {
	_, ok := n.Op().(interface{ Pure() })
	return ok
}

// collect makes a vertex for each node, and puts them in the order in which they
// were made. That has each gradient soon after the one that it needs.
func (c *Graph) collect(nodes G.Nodes) {
	c.byNode, c.all = make(map[*G.Node]*vertex, len(nodes)), make([]*vertex, 0, len(nodes))
	room, trains, shared := make([]vertex, 0, len(nodes)), training{}, gradientIndex{}
	add := func(n *G.Node) *vertex {
		v := c.byNode[n]
		if v == nil {
			if len(room) == cap(room) {
				room = make([]vertex, 0, 16)
			}
			room = append(room, vertex{node: n, role: roleOf(n)})
			v = &room[len(room)-1]
			v.foreign = v.role == computed && operations[stock.OpType(n)].decode == nil && !isPure(n)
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
		if v.isSkipped = c.Eval && v.role == assign && trains.includes(v.node); v.isSkipped {
			if value := c.byNode[children[1]]; value != nil {
				value.users, value.onlyUser, value.usedByAuthor = value.users+1, v, true // so that it is no root
			}
			continue
		}
		v.operands = make([]*vertex, len(children))
		for j, child := range children {
			operand := add(child)
			v.operands[j] = operand
			operand.users, operand.onlyUser = operand.users+1, v
			operand.hasStatement = operand.hasStatement || v.isStatement()
			operand.feedsOn = operand.feedsOn || v.node.Deriv() != nil
			if v.foreign && child.Op() == (G.Iop{}) && isGradient(child) {
				operand.writers = append(operand.writers, v)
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

// rank puts leaves first, since a constant that graphs share has the id that the last one gave it.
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

// chooseResults marks the nodes of g whose values its user reads.
func (c *Graph) chooseResults(g, whole *G.ExprGraph) error {
	var roots G.Nodes
	if whole != g {
		roots = stock.Roots(g)
	}
	for _, n := range slices.Concat(c.Outputs, roots) {
		switch v := c.byNode[n]; {
		case v != nil:
			v.fate = fresh
		case n == nil || !stock.IsConstant(n): // a graph holds a copy of a constant, and both have their value
			return notInGraph("Outputs", n)
		}
	}
	for _, n := range c.Duals {
		if n == nil || n.Graph() != whole {
			return notInGraph("BindDualValues", n)
		}
		if v := c.byNode[n]; v != nil {
			v.fate = fresh
		}
	}
	for _, v := range c.all {
		if v.isRoot(whole == g) {
			v.fate = fresh
		}
	}
	if c.Backprop {
		return c.chooseBackprop(whole)
	}
	return nil
}

// gradientOf returns the vertex that computes v's gradient, or nil.
func (c *Graph) gradientOf(v *vertex) *vertex {
	if v == nil || v.isPrivate {
		return nil
	}
	return cmp.Or(v.standIn, c.byNode[v.node.Deriv()])
}

// chooseGradients says which gradients are added up, and which are shown.
func (c *Graph) chooseGradients() {
	listed := make(map[*G.Node]bool, len(c.Duals))
	for _, n := range c.Duals {
		listed[n] = true
	}
	for _, v := range c.all {
		if c.Trace && !v.isSkipped && (!v.isPrivate || v.standsFor != nil) {
			v.fate = fresh
		}
	}
	var accumulated, shown []*vertex
	isAddedTo := map[*G.Node]bool{}
	for _, v := range c.all {
		gradient := c.gradientOf(v)
		switch {
		case gradient == nil, v.isLearned:
		case c.BindDuals && (listed[v.node] || len(listed) == 0 && (v.isInput() || v.fate != dropped)):
			if gradient.addsTo == nil {
				accumulated = append(accumulated, gradient)
			}
			gradient.addsTo, isAddedTo[v.node] = append(gradient.addsTo, v.node), true
		case v.isInput():
			shown = append(shown, gradient)
		}
	}
	for _, n := range c.Outputs {
		if gradient := c.gradientOf(c.byNode[n]); gradient != nil {
			shown = append(shown, gradient)
		}
	}
	for _, v := range shown {
		v.fate = fresh
	}
	for _, v := range accumulated {
		// A variable with no gradient of its own reads this node, and a solver overwrites it.
		v.fate = held
		if !v.isPrivate && slices.ContainsFunc(v.node.DerivOf(), func(n *G.Node) bool { return n.IsVar() && !isAddedTo[n] }) {
			v.fate = fresh
		}
	}
	for _, v := range c.all {
		if v.isAmbiguous && !slices.Contains(c.Outputs, v.node) {
			v.fate = dropped
		}
	}
}

func notInGraph(option string, n *G.Node) error {
	if n == nil {
		return fmt.Errorf("graph: %s was given a nil node", option)
	}
	return fmt.Errorf("graph: %s was given node %q, which is not in this graph", option, title(n))
}

func (c *Graph) markNeeded() {
	var todo []*vertex
	for _, v := range c.all {
		if v.fate != dropped {
			todo = append(todo, v)
		}
	}
	for len(todo) > 0 {
		v := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if !v.needed {
			if v.needed = true; v.rederives != nil {
				v.rederives.isRederived = true
			}
			todo = append(append(todo, v.operands...), v.writers...)
		}
	}
}

func (c *Graph) chooseRules() error {
	for _, v := range c.all {
		op := v.node.Op()
		if decode := operations[stock.OpType(v.node)].decode; decode != nil && v.rule == nil {
			f := stock.FieldsOf(op)
			if v.rule = decode(decoder{f, op, c}); f.Missing {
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
