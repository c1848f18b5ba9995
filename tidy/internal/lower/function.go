package lower

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/nnop"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file lowers a graph as a function, which it is if Settings.Slots is set. A function's run neither
// reads nor writes the nodes that have slots, and gives no node a value, so many goroutines can run one at once.
//
// Its deliveries are a BindBuffer for each of the Outputs, in their order, an AddToGradient
// in place for each of Wrt, and a SetVariable for each state that it sets.

// Slot stands for the memory of a variable, which the function's caller gives for each run. That is dense, and of the node's type and size.
type Slot struct {
	Index  int
	GPU    offload.GPU // nil for the host
	Narrow ir.Type     // if it is set, the memory is of this narrow type, and is only read

	MaySet   bool // it is state, which a successful run may set
	MayCache bool // it is an input, which an attention may write to
}

// checkFunction refuses what would give a function state of its own, apart from its caller's slots.
func (c *Graph) checkFunction() error {
	for _, v := range c.all {
		var err error
		switch {
		case v.role == read:
			err = errors.New("gorgonia.Read has no place in a model: return the node among the outputs")
		case v.role == assign && !c.Slots[stock.Children(v.node)[0]].MaySet:
			err = errors.New("gorgonia.Set may set only a State, and only in a Trainer: return the value among the outputs, and give it to Weights.Set")
		case stock.OpType(v.node) == "BatchNormOp":
			err = errors.New("gorgonia.BatchNorm would keep other statistics for each shape: use nn.BatchNorm, with a State for each statistic")
		}
		for _, cache := range nnop.ChildrenFor(v.node, nnop.Cache) {
			if !c.Slots[cache].MayCache {
				err = fmt.Errorf("its cache %q is no input: make the cache's tensors inputs of the call", title(cache))
			}
		}
		if err != nil {
			return c.Failure(v.source(), err)
		}
	}
	return nil
}

// chooseFunctionResults keeps the outputs and the assignments.
func (c *Graph) chooseFunctionResults(whole *G.ExprGraph) error {
	for _, n := range c.Outputs {
		c.byNode[n].keep = keptInScope
	}
	for _, v := range c.all {
		if v.role == assign {
			v.keep = keptInScope
		}
	}
	if c.Backprop {
		return c.chooseBackprop(whole)
	}
	return nil
}

// slotLayout returns the layout of a variable that has a slot.
func slotLayout(n *G.Node, s Slot) bridge.Layout {
	l := bridge.DeclaredLayout(n)
	l.GPU = s.GPU
	return l
}

// deliverFunction adds the deliveries of a function's outputs and assignments.
func (b *builder) deliverFunction() error {
	for _, n := range b.graph.Outputs {
		v := b.graph.byNode[n]
		b.enter(v)
		x, err := b.valueOf(v)
		if err != nil {
			return err
		}
		if x.kind == bridge.Boxed {
			return errors.New("it is an output, but no dense tensor")
		}
		output := *x
		if declared := stock.Shape(n); ir.Congruent(x.Shape, declared) {
			output.stockShape = n.Shape()
		}
		b.send(Delivery{Action: BindBuffer, Node: n}, &output)
	}
	for _, v := range b.graph.all {
		if v.role == assign {
			if err := b.deliver(v); err != nil {
				return err
			}
		}
	}
	return nil
}

// widenNarrowSlots gives each input with a narrow slot a value of that type, from which a Convert fills the
// value that the program reads. This comes last, so that the rest of the program is the same whatever the storage.
func (b *builder) widenNarrowSlots() {
	p := b.program
	var converts []ir.Instr
	for i := range p.Inputs {
		in := &p.Inputs[i]
		if in.Slot == nil || !in.Slot.Narrow.IsNarrow() {
			continue
		}
		wide, shape := in.ID, []int{p.Values[in.ID].Len}
		p.Values[wide].External = false
		in.ID = p.Add(ir.Value{Type: in.Slot.Narrow, Len: shape[0], External: true})
		converts = append(converts, ir.Instr{Op: ir.Convert{}, In: []ir.View{ir.Whole(in.ID, shape)}, Out: []ir.View{ir.Whole(wide, shape)}, Source: in.Source})
	}
	p.Instrs = slices.Insert(p.Instrs, 0, converts...)
}
