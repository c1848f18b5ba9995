package lower

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/grad"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/layer"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/nnop"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file has the rules for the nodes of package nn, whose instructions package layer writes.

// loweredLayer is what a node's rule leaves for the rules of its gradients.
type loweredLayer struct {
	layer.Result
	dy        *vertex   // the gradient of the node, that gradients are for
	gradients []ir.View // by slot
	has       []bool
}

// nextStatistic is the value that a running statistic will have after the run.
type nextStatistic struct {
	value
	setBy *vertex
}

// layerOperation returns the row that stands for n in the table of operations, if it is a node of package nn.
func layerOperation(n *G.Node) (operation, bool) {
	switch op := n.Op().(type) {
	case *nnop.Op:
		return operation{name: op.String(), decode: always(lowerLayer), takesBoxed: true}, true
	case *nnop.Gradient:
		return operation{name: op.String(), decode: always(lowerLayerGradient), takesBoxed: true}, true
	}
	return operation{}, false
}

// beFast makes the instructions from here on Fast, until the function that it returns is called.
func (b *builder) beFast() (end func()) {
	was := b.Fast
	b.Fast = true
	return func() { b.Fast = was }
}

func lowerLayer(b *builder, args []*value) (value, error) {
	defer b.beFast()()
	v, op := b.at, b.at.node.Op().(*nnop.Op)
	operands, originals := make([]*ir.View, op.Slots), make([]ir.View, op.Slots)
	for i, child := range op.Children {
		x, err := b.layerOperand(v.operands[i], args[i], child)
		if err != nil {
			return value{}, err
		}
		operands[child.Slot], originals[child.Slot] = &x, x
	}
	r, err := op.Layer.Build(layer.Context{Builder: b.Builder, Training: !b.graph.Eval, RandomKey: b.randomKey, Stream: uint64(v.node.ID())}, operands)
	if err != nil {
		return value{}, err
	}
	for i, child := range op.Children {
		if next, ok := r.Updates[child.Slot]; ok {
			b.statistics[v.operands[i]] = nextStatistic{tensorOf(next, child.Dtype), v}
		}
	}
	b.layers[v] = &loweredLayer{Result: r}
	if !r.IsPlain {
		if r.Repeats() { // the gradient of a broadcast is a sum, which Backward does not take
			r.View = b.Copy(r.View)
		}
		b.customGradients[r.Value] = func(p *grad.Pass) { b.backThroughLayer(p, v, r, originals) }
	}
	return tensorOf(r.View, op.Dtype).asScalar(), nil
}

// layerOperand returns x, the value of the vertex of, as the view that a layer was built for.
func (b *builder) layerOperand(of *vertex, x *value, child nnop.Child) (ir.View, error) {
	if next, ok := b.statistics[of]; ok && child.Use == nnop.Statistic {
		return next.View, nil
	}
	view, err := b.viewAs(x, child.Dtype, child.Shape)
	if err == nil && child.Use == nnop.Cache {
		err = b.claimCache(of, view)
	}
	return view, err
}

// viewAs returns x in the given shape, from which its own may differ in axes of length 1.
func (b *builder) viewAs(operand *value, dt tensor.Dtype, shape []int) (ir.View, error) {
	x := *operand
	x.retype(dt)
	switch {
	case x.kind == bridge.Boxed:
		return ir.View{}, errors.New("it takes only dense tensors, with no mask")
	case x.dtype != dt || !ir.Congruent(x.Shape, shape):
		return ir.View{}, fmt.Errorf("it was built for a %v of shape %v, and got a %v of shape %v", dt, tensor.Shape(shape), x.dtype, tensor.Shape(x.Shape))
	}
	view, _ := b.stored(&x).Reshape(shape)
	return view, nil
}

// claimCache marks the input of the variable of as one that the run writes to.
func (b *builder) claimCache(of *vertex, view ir.View) error {
	i := slices.IndexFunc(b.program.Inputs, func(in Input) bool { return in.ID == view.Value })
	switch {
	case i < 0 || view.Repeats():
		return fmt.Errorf("its cache %q has no memory of its own for each element", title(of.node))
	case of.users > 1: // nothing would say whether the other user, or its gradient, comes before the write or after it
		return fmt.Errorf("its cache %q is used by another node too: give each Attention its own variables, with names that differ, and read them only between runs", title(of.node))
	}
	b.program.Inputs[i].IsWritten = true
	return nil
}

// backThroughLayer is the custom gradient of the vertex v, whose layer gave r from the operands.
func (b *builder) backThroughLayer(p *grad.Pass, v *vertex, r layer.Result, operands []ir.View) {
	op, dy := v.node.Op().(*nnop.Op), p.Of(r.View)
	if _, ok := op.Layer.(layer.Embedding); ok && b.deferRows(v.operands[0], dy, operands[1]) {
		return
	}
	wanted := make([]bool, op.Slots)
	for _, child := range op.Children {
		wanted[child.Slot] = child.Use == nnop.Differentiable && p.IsActive(operands[child.Slot])
	}
	if !slices.Contains(wanted, true) {
		return
	}
	for slot, gradient := range r.Backward(dy, wanted) {
		if wanted[slot] {
			p.Add(operands[slot], gradient)
		}
	}
}

// lowerLayerGradient takes the gradient of a node, and the node. The first of a node's
// gradients computes all that G.Grad has a use for, since they may share their work.
func lowerLayerGradient(b *builder, args []*value) (value, error) {
	defer b.beFast()()
	op, forward := b.at.node.Op().(*nnop.Gradient), b.at.operands[1]
	l, slot := b.layers[forward], op.Of.Children[op.Child].Slot
	if l == nil {
		return value{}, errors.New("the node that it is the gradient of was not computed")
	}
	if l.dy != b.at.operands[0] || !l.has[slot] {
		dy, err := b.viewAs(args[0], op.Of.Dtype, op.Of.Shape)
		if err != nil {
			return value{}, err
		}
		wanted := make([]bool, op.Of.Slots)
		for i, child := range op.Of.Children {
			wanted[child.Slot] = i == op.Child || child.Use == nnop.Differentiable && stock.Children(forward.node)[i].Deriv() != nil
		}
		l.dy, l.has, l.gradients = b.at.operands[0], wanted, l.Backward(dy, wanted)
	}
	return tensorOf(l.gradients[slot], op.Dtype).asScalar(), nil
}

// deliverLayerStatistics has a successful run set the running statistics that the layers have moved.
func (b *builder) deliverLayerStatistics() error {
	for _, of := range slices.SortedFunc(maps.Keys(b.statistics), func(x, y *vertex) int { return int(x.index - y.index) }) {
		next := b.statistics[of]
		b.enter(next.setBy)
		if b.graph.Slots != nil && !b.graph.Slots[of.node].MaySet {
			return fmt.Errorf("it moves the statistic %q, which is no State: get it from Graph.State", title(of.node))
		}
		if slices.ContainsFunc(b.program.Deliveries, func(d Delivery) bool { return d.Action == SetVariable && d.Node == of.node }) {
			return fmt.Errorf("it moves the statistic %q, which gorgonia.Set writes too", title(of.node))
		}
		if err := b.deliverAssignment(of.node, &next.value); err != nil {
			return err
		}
	}
	return nil
}

// mostWholeTerms is how many terms of a sum of Narrows' gradients may come from other users. All the terms are held at once.
const mostWholeTerms = 4

// sumOfNarrowGradients returns a rule for n, and the operands that it takes, if n is G.Grad's sum of the gradients of several Narrows
// of one node, and of a few other users. That would otherwise pad each with zeros to the whole, which takes quadratic time for a long Split.
func sumOfNarrowGradients(n *G.Node) (rule, G.Nodes) {
	if len(n.DerivOf()) == 0 || !is(n, "+") {
		return nil, nil
	}
	var narrows []*nnop.Op // for each term, or nil if it is of the whole
	var gradients G.Nodes
	shape, wholeTerms := stock.Shape(n), 0
	for sum := n; sum != nil; {
		rest, term := operandsOf(sum, "+")
		if rest == nil || sum != n && len(sum.DerivOf()) > 0 { // the latter is another node's finished gradient
			rest, term = nil, sum
		}
		if op, ok := term.Op().(*nnop.Gradient); ok && isNarrow(op.Of) && slices.Equal(op.Shape, shape) {
			narrows, gradients = append(narrows, op.Of), append(gradients, stock.Children(term)[0])
		} else {
			narrows, gradients = append(narrows, nil), append(gradients, term)
			wholeTerms++
		}
		if wholeTerms > mostWholeTerms || !ir.Congruent(stock.Shape(term), shape) {
			return nil, nil
		}
		sum = rest
	}
	if len(narrows) <= 2*wholeTerms {
		return nil, nil
	}
	slices.Reverse(narrows) // they were listed from the last term to the first
	slices.Reverse(gradients)
	dt := n.Dtype()
	return func(b *builder, args []*value) (_ value, err error) {
		whole := b.Zeros(bridge.TypeOf(dt), shape)
		parts, terms := slices.Repeat([]ir.View{whole}, len(narrows)), make([]ir.View, len(narrows))
		for i, op := range narrows {
			if op != nil {
				parts[i] = op.Layer.(layer.Narrow).Of(whole)
			}
			if terms[i], err = b.viewAs(args[i], dt, parts[i].Shape); err != nil {
				return value{}, err
			}
		}
		b.Emit(ir.AddParts{}, parts, terms...)
		return tensorOf(whole, dt), nil
	}, gradients
}

func isNarrow(op G.Op) bool {
	if op, ok := op.(*nnop.Op); ok {
		_, is := op.Layer.(layer.Narrow)
		return is
	}
	return false
}
