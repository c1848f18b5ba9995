// Package nnop has the gorgonia.Op of the nodes that package nn builds, and of their gradients. It is how package lower
// learns what such a node means, without package nn exporting that.
package nnop

import (
	"encoding/binary"
	"fmt"
	"hash"
	"sync/atomic"

	"github.com/chewxy/hm"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/layer"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Use says what an operation does with an operand.
type Use uint8

// The uses. Only a Differentiable operand has a gradient.
const (
	Differentiable Use = iota
	ReadOnly
	Statistic // a variable that a successful run may set
	Cache     // a variable that a run writes in place
)

// Operand is one of a layer's operands. Its Node is nil if it was left out.
type Operand struct {
	Node *G.Node
	Use  Use
}

// Op is the operation of one node. No two nodes have the same one.
type Op struct {
	common
	Layer layer.Layer
	// Slots is how many operands the layer has. Children describes those that the node has, in their order.
	Slots    int
	Children []Child
}

// Child describes an operand of a node, as it was when that was built.
type Child struct {
	Slot  int // among the layer's operands
	Use   Use
	Dtype tensor.Dtype
	Shape []int
}

// Apply adds a node for a layer to the graph g, which all the operands that are no constants belong to. name is that of the function.
func Apply(g *G.ExprGraph, name string, l layer.Layer, dt tensor.Dtype, shape []int, operands ...Operand) *G.Node {
	op := &Op{Layer: l, Slots: len(operands)}
	var children G.Nodes
	for slot, o := range operands {
		if o.Node != nil {
			op.Children, children = append(op.Children, Child{slot, o.Use, o.Node.Dtype(), o.Node.Shape()}), append(children, o.Node)
		}
	}
	op.common = newCommon(name, dt, shape, children)
	return op.node(g, op, children)
}

// DiffWRT implements gorgonia.SDOp.
func (op *Op) DiffWRT(int) []bool {
	has := make([]bool, len(op.Children))
	for i, child := range op.Children {
		has[i] = child.Use == Differentiable
	}
	return has
}

// SymDiff implements gorgonia.SDOp.
func (op *Op) SymDiff(_ G.Nodes, result, gradient *G.Node) (G.Nodes, error) {
	gradients := make(G.Nodes, len(op.Children))
	for i, child := range op.Children {
		if child.Use == Differentiable {
			children := G.Nodes{gradient, result}
			of := &Gradient{newCommon(op.Name, child.Dtype, child.Shape, children), op, i}
			gradients[i] = of.node(result.Graph(), of, children)
		}
	}
	return gradients, nil
}

// Gradient is the operation of a node that gorgonia.Grad builds for one child of an Op's node.
// Its own children are the gradient of that node, and the node.
type Gradient struct {
	common
	Of    *Op
	Child int
}

// DiffWRT implements gorgonia.SDOp. If a Gradient were not one, every later gorgonia.Grad in its graph would fail.
func (*Gradient) DiffWRT(int) []bool { return []bool{true, true} }

// SymDiff implements gorgonia.SDOp.
func (op *Gradient) SymDiff(G.Nodes, *G.Node, *G.Node) (G.Nodes, error) {
	return nil, fmt.Errorf("nn: gorgonia.Grad cannot differentiate the gradient of %s again: "+
		"use graph.Backprop for a second derivative, unless it passes through Attention, LinearCrossEntropy or Conv2d", op.Name)
}

// common implements the part of gorgonia.Op that the two operations share.
type common struct {
	Name  string
	Dtype tensor.Dtype
	Shape []int

	serial uint64    // in both of Gorgonia's hashes, so that it merges no two nodes
	types  []hm.Type // of the children, and then of the result
}

var serials atomic.Uint64

func newCommon(name string, dt tensor.Dtype, shape []int, children G.Nodes) common {
	c := common{Name: name, Dtype: dt, Shape: shape, serial: serials.Add(1)}
	for _, child := range children {
		c.types = append(c.types, child.Type())
	}
	if len(shape) == 0 {
		c.types = append(c.types, dt)
	} else {
		c.types = append(c.types, G.TensorType{Dims: len(shape), Of: dt})
	}
	return c
}

// node adds the node of op, which embeds c. gorgonia.ApplyOp would only infer the type and the shape that are known already.
func (c *common) node(g *G.ExprGraph, op G.Op, children G.Nodes) *G.Node {
	return G.NewUniqueNode(G.WithType(c.types[len(children)]), G.WithOp(op), G.WithChildren(children), G.In(g), G.WithShape(c.Shape...))
}

// Arity implements gorgonia.Op, as do the methods below.
func (c *common) Arity() int           { return len(c.types) - 1 }
func (c *common) Type() hm.Type        { return hm.NewFnType(c.types...) }
func (c *common) ReturnsPtr() bool     { return false }
func (c *common) CallsExtern() bool    { return false }
func (c *common) OverwritesInput() int { return -1 }
func (c *common) Hashcode() uint32     { return uint32(c.serial) }
func (c *common) String() string       { return "nn." + c.Name }

func (c *common) InferShape(...G.DimSizer) (tensor.Shape, error) {
	return tensor.Shape(c.Shape).Clone(), nil
}

func (c *common) WriteHash(h hash.Hash) {
	h.Write(binary.LittleEndian.AppendUint64([]byte("nn"), c.serial))
}

func (c *common) Do(...G.Value) (G.Value, error) { return nil, c.needsOurMachine() }

// DoDiff implements gorgonia.ADOp, so that the LispMachine gives the same error.
func (c *common) DoDiff(G.ExecutionContext, G.Nodes, *G.Node) error { return c.needsOurMachine() }

func (c *common) needsOurMachine() error {
	return fmt.Errorf("nn: %s runs only on tensortidy's machine: make that with graph.NewMachine", c.Name)
}

// Is reports whether n is a node of package nn, or the gradient of one.
func Is(n *G.Node) bool {
	switch n.Op().(type) {
	case *Op, *Gradient:
		return true
	}
	return false
}

// ChildrenFor returns the children of n that it has the given use for, if it is a node of package nn.
func ChildrenFor(n *G.Node, use Use) (nodes G.Nodes) {
	op, _ := n.Op().(*Op)
	for i := 0; op != nil && i < len(op.Children); i++ {
		if op.Children[i].Use == use {
			nodes = append(nodes, stock.Children(n)[i])
		}
	}
	return nodes
}
