package lower

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/layer"
	"github.com/tensortidy/tensortidy/tidy/internal/nnop"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file finds the state that a graph has besides its weights.

// Norm is a batch norm's running statistics.
type Norm struct {
	Name           string // that of the variable that scales its result, with a number if an earlier norm has that scale too
	Mean, Variance *tensor.Dense
}

// Norms lists each of the graph's once.
func (c *Graph) Norms() (norms []Norm) {
	scales := map[*tensor.Dense]*G.Node{}
	statistics := func(n *G.Node) (mean, variance *tensor.Dense) {
		if n == nil || stock.OpType(n) != "BatchNormOp" {
			return nil, nil
		}
		f := stock.FieldsOf(n.Op())
		return stock.Pointer[tensor.Dense](f, "runningMean"), stock.Pointer[tensor.Dense](f, "runningVariance")
	}
	for _, v := range c.all {
		first, last := operandsOf(v.node, "⊙")
		for _, pair := range [][2]*G.Node{{first, last}, {last, first}} {
			mean, _ := statistics(beforeBroadcast(pair[0]))
			if scale := beforeBroadcast(pair[1]); mean != nil && scales[mean] == nil && scale.IsVar() && isNamed(scale) {
				scales[mean] = scale
			}
		}
	}
	uses := map[*G.Node]int{}
	for _, v := range c.all {
		mean, variance := statistics(v.node)
		if mean == nil || slices.ContainsFunc(norms, func(n Norm) bool { return n.Mean == mean }) {
			continue
		}
		name := "unscaled"
		if scales[mean] != nil {
			name = stock.Name(scales[mean])
		}
		if earlier := uses[scales[mean]]; earlier > 0 {
			name = fmt.Sprint(name, ".", earlier)
		}
		uses[scales[mean]]++
		norms = append(norms, Norm{name, mean, variance})
	}
	return norms
}

// Targets lists the nodes that G.Set writes to.
func (c *Graph) Targets() (targets G.Nodes) {
	for _, v := range c.all {
		if v.role == assign {
			targets = append(targets, stock.Children(v.node)[0])
		}
	}
	return targets
}

// Statistics lists the variables that hold the running statistics of package nn's batch norms, with a repeat for each use.
func (c *Graph) Statistics() (variables G.Nodes) {
	for _, v := range c.all {
		variables = append(variables, nnop.ChildrenFor(v.node, nnop.Statistic)...)
	}
	return variables
}

// Assigned says which variables a run in training mode may set: the targets, and the statistics of the batch norms that are not frozen.
func (c *Graph) Assigned() map[*G.Node]bool {
	assigned := map[*G.Node]bool{}
	for _, n := range c.Targets() {
		assigned[n] = true
	}
	for _, v := range c.all {
		for _, n := range nnop.ChildrenFor(v.node, nnop.Statistic) {
			norm, _ := v.node.Op().(*nnop.Op).Layer.(layer.BatchNorm)
			assigned[n] = assigned[n] || !norm.Frozen
		}
	}
	return assigned
}

// Accumulated says which nodes a run adds gradients to.
func (c *Graph) Accumulated() map[*G.Node]bool {
	adds := map[*G.Node]bool{}
	for _, v := range c.all {
		for _, n := range v.addsTo {
			adds[n] = true
		}
		if v.ownGradientOf != nil && v.needed {
			adds[v.ownGradientOf.node] = true
		}
	}
	for _, n := range c.wrt {
		adds[n] = true
	}
	return adds
}

// Computes reports whether a run computes n, which may be nil.
func (c *Graph) Computes(n *G.Node) bool {
	v := c.byNode[n]
	return v != nil && v.needed
}
