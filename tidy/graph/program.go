package graph

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
)

// instruction computes one node. Its result lives in the register of the same index.
type instruction struct {
	node        *G.Node
	kind        kind
	operands    []int
	shapes      int  // how many of the first operands it reads only the shape of
	leavesShape bool // its shape is read after its data may be gone
	uses        int  // of its data by later instructions, and once more if it is needed after the run
	result      result
	addsTo      G.Nodes // the nodes whose dual gradient this is added to
}

// result says what becomes of a node's value after the run.
type result uint8

const (
	dropped result = iota
	fresh          // bound to the node as a survivor
	lasting        // bound to the node as a copy that belongs to no scope
)

// vertex is what compile knows of a node.
type vertex struct {
	node     *G.Node
	kind     kind
	users    int
	onlyUser *vertex
	feedsOn  bool // a user of it was differentiated
	needed   bool
	result   result
	addsTo   G.Nodes
	register int // one more than its instruction's index
}

type compiler struct {
	settings
	vertices map[*G.Node]*vertex
	all      []*vertex
	program  []instruction
}

// compile orders the nodes that a run needs. Nodes mostly run in the order in which
// they were made, which puts each gradient soon after the one that it needs, and
// batch norm's forward pass before the backward one that reads its state.
func compile(g *G.ExprGraph, s settings) ([]instruction, error) {
	if g == nil || len(g.AllNodes()) == 0 {
		return nil, errors.New("graph: NewMachine of a nil or empty graph")
	}
	c := &compiler{settings: s, vertices: make(map[*G.Node]*vertex, len(g.AllNodes()))}
	c.survey(g.AllNodes())
	if whole := g.AllNodes()[0].Graph(); whole != g {
		c.outputs = slices.Concat(c.outputs, *rootsOf(g))
	}
	if err := c.chooseResults(); err != nil {
		return nil, err
	}
	c.markNeeded()
	for _, v := range c.all {
		if v.needed {
			c.schedule(v)
		}
	}
	return c.program, nil
}

func (c *compiler) survey(nodes G.Nodes) {
	add := func(n *G.Node) *vertex {
		v := c.vertices[n]
		if v == nil {
			v = &vertex{node: n, kind: kindOf(n)}
			c.vertices[n], c.all = v, append(c.all, v)
		}
		return v
	}
	for _, n := range nodes {
		add(n)
	}
	for i := 0; i < len(c.all); i++ { // a subgraph can lack operands of its statements
		v := c.all[i]
		for _, child := range *childrenOf(v.node) {
			operand := add(child)
			operand.users, operand.onlyUser = operand.users+1, v
			operand.feedsOn = operand.feedsOn || v.node.Deriv() != nil
		}
	}
	slices.SortFunc(c.all, func(a, b *vertex) int { return int(a.node.ID() - b.node.ID()) })
}

// isRoot reports whether v is a result of the graph as its author wrote it.
func (v *vertex) isRoot() bool {
	if v.users == 0 {
		// G.Grad leaves behind the gradients of operands that nobody asked about.
		group := *groupOf(v.node)
		return len(v.node.DerivOf()) > 0 || group != "gradients" && group != "undifferentiated nodes"
	}
	isCost := v.node.Deriv() != nil && !v.feedsOn
	return isCost || v.users == 1 && v.onlyUser.kind == read
}

func (c *compiler) chooseResults() error {
	for _, n := range c.outputs {
		if c.vertices[n] == nil {
			return notInGraph("Outputs", n)
		}
		c.vertices[n].result = fresh
	}
	listed := make(map[*G.Node]bool, len(c.duals))
	for _, n := range c.duals {
		if n == nil || n.Graph() != c.all[0].node.Graph() {
			return notInGraph("BindDualValues", n)
		}
		if listed[n] = true; c.vertices[n] != nil {
			c.vertices[n].result = fresh
		}
	}
	for _, v := range c.all {
		if v.isRoot() {
			v.result = fresh
		}
	}
	var lastingGradients []*vertex
	for _, v := range c.all {
		gradient := c.vertices[v.node.Deriv()]
		isInput := v.kind == variable || v.kind == random
		switch {
		case gradient == nil:
		case c.bindDuals && (listed[v.node] || len(listed) == 0 && (isInput || v.result != dropped)):
			gradient.addsTo = append(gradient.addsTo, v.node)
			lastingGradients = append(lastingGradients, gradient)
		case isInput:
			gradient.result = fresh
		}
	}
	for _, v := range lastingGradients {
		// A variable with no dual value reads this node, and a solver overwrites it.
		if v.result = lasting; len(v.addsTo) < len(v.node.DerivOf()) && slices.ContainsFunc(v.node.DerivOf(), func(n *G.Node) bool {
			return n.IsVar() && !slices.Contains(v.addsTo, n)
		}) {
			v.result = fresh
		}
	}
	return nil
}

func notInGraph(option string, n *G.Node) error {
	if n == nil {
		return fmt.Errorf("graph: %s was given a nil node", option)
	}
	return fmt.Errorf("graph: %s was given node %q, which is not in this graph", option, n.Name())
}

func (c *compiler) markNeeded() {
	var todo []*vertex
	for _, v := range c.all {
		if v.result != dropped {
			todo = append(todo, v)
		}
	}
	for len(todo) > 0 {
		v := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if v.needed {
			continue
		}
		v.needed = true
		for _, child := range v.operands() {
			todo = append(todo, c.vertices[child])
		}
	}
}

// operands leaves out what G.Set assigns to, which need not have a value yet.
func (v *vertex) operands() G.Nodes {
	if v.kind == assign {
		return (*childrenOf(v.node))[1:]
	}
	return *childrenOf(v.node)
}

func (c *compiler) schedule(v *vertex) {
	for _, child := range v.operands() {
		if operand := c.vertices[child]; operand.register == 0 { // which is rare
			c.schedule(operand)
		}
	}
	if v.register != 0 {
		return
	}
	in := instruction{node: v.node, kind: v.kind, shapes: shapeOperands[opName(v.node)], result: v.result, addsTo: v.addsTo}
	for i, child := range v.operands() {
		operand := c.vertices[child]
		in.operands = append(in.operands, operand.register-1)
		if from := &c.program[operand.register-1]; i < in.shapes {
			from.leavesShape = true
		} else {
			from.uses++
		}
	}
	switch {
	case v.kind.isGiven() || v.kind.isStatement():
		in.result = dropped
	case v.kind == random || v.node.IsScalar():
		in.result = lasting
	}
	if in.result != dropped || len(in.addsTo) > 0 {
		in.uses++
	}
	c.program = append(c.program, in)
	v.register = len(c.program)

	// An elementwise operation can overwrite v, so running it early never costs
	// memory. It saves much where G.Grad adds up a shared weight's gradients last.
	if next := v.onlyUser; v.users == 1 && next.needed && next.kind == binary && !v.kind.isGiven() &&
		!slices.ContainsFunc(next.operands(), func(n *G.Node) bool { return c.vertices[n].register == 0 }) {
		c.schedule(next)
	}
}
