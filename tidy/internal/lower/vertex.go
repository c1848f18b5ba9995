package lower

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// role is what sort of node a vertex is.
type role uint8

const (
	computed role = iota // an operation
	variable
	constant
	random
	read   // a G.Read
	assign // a G.Set
)

func roleOf(n *G.Node) role {
	switch kind := stock.OpType(n); {
	case n.Op() == nil:
		return variable
	case stock.IsConstant(n):
		return constant
	case kind == "randomOp":
		return random
	case kind == "readOp":
		return read
	case kind == "letOp":
		return assign
	}
	return computed
}

// retention says whether a node has its value after a run, and who owns that.
type retention uint8

const (
	notKept      retention = iota
	keptInScope            // the run's buffer is bound to the node, and passes to the caller's scope
	keptUnscoped           // it is copied to a buffer that belongs to no scope, and that later runs reuse
	onlyAdded              // it is computed only to be added to gradients, and the node gets no value
)

// vertex is a node of the graph, with what the survey has found out about it.
type vertex struct {
	node     *G.Node
	rule     rule      // nil if it goes through Do
	operands []*vertex // of its rule, which need not be the node's children
	index    int32     // in Graph.all
	role     role

	// These say what a run does with it.
	needed    bool
	keep      retention
	isWrt     bool    // Backprop takes the gradient with respect to it
	isSkipped bool    // it is a G.Set that trains, and the machine is in eval mode
	isRefused bool    // its rule is an error
	addsTo    G.Nodes // the nodes whose own gradient its value is added to

	// These say how it is used, and who made it.
	lastUser              *vertex
	users                 int32
	gradientOrder         int32 // its place among the nodes that have the same node for their gradient
	usedByStatement       bool
	usedByAuthor          bool
	hasDifferentiatedUser bool
	byAuthor              bool // the graph's author made it, and not G.Grad
	fromGradient          bool // it is a gradient, or depends on one

	// These are for an operation that goes through Do.
	foreign       bool           // it is not known to be pure: see Call.Foreign
	actualForm    *bridge.Form   // what Do last returned, if that was not as declared
	gradientGraph *gradientGraph // for Backprop
	filledBy      []*vertex      // of a G.Iop among the gradients: the operations that may write to it

	// These are for the gradients that G.Grad spoiled: see survey_spoiled.go.
	isRederived   bool    // its gradient is needed, and comes from differentiating the program
	isAmbiguous   bool    // Gorgonia has this one node for the gradients of variables that may differ, so it gets no value
	isDuplicate   bool    // it is an extra vertex for its node, and never gives that a value
	rederives     *vertex // it computes the gradient of that vertex by differentiating the program
	ownGradient   *vertex // the duplicate that computes its gradient, which has no node to itself
	ownGradientOf *vertex // the reverse of ownGradient
}

func (v *vertex) isLeaf() bool      { return v.role == variable || v.role == constant }
func (v *vertex) isStatement() bool { return v.role == read || v.role == assign }
func (v *vertex) isInput() bool     { return v.role == variable || v.role == random }

// refuse makes v's rule an error.
func (v *vertex) refuse(why string) {
	v.rule, v.operands, v.rederives, v.isRefused = refusal(why), nil, nil, true
}
