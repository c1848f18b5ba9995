package lower

import (
	"cmp"
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/grad"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file is the option Backprop: it chooses the nodes, has package grad differentiate the program, and delivers the gradients.

// chooseBackprop marks the nodes that Backprop was given.
func (c *Graph) chooseBackprop(whole *G.ExprGraph) error {
	cost := c.byNode[c.Cost]
	if cost == nil {
		return notInGraph("Backprop", c.Cost)
	}
	if !isFloat(c.Cost) {
		return fmt.Errorf("graph: Backprop needs a cost that is one float, and %q is not of floats", title(c.Cost))
	}
	if c.Cost.Shape().TotalSize() > 1 {
		return fmt.Errorf("graph: Backprop needs a cost that is one float, and %q has the shape %v: take its Sum or Mean", title(c.Cost), c.Cost.Shape())
	}
	cost.fate = fresh
	for _, v := range c.all {
		if v.isLearned = len(c.Wrt) == 0 && v.role == variable && isFloat(v.node); v.isLearned {
			c.learned = append(c.learned, v.node)
		}
	}
	seen := make(map[*G.Node]bool, len(c.Wrt))
	for _, n := range c.Wrt {
		v := c.byNode[n]
		switch {
		case n == nil || n.Graph() != whole && !stock.IsConstant(n) || v == nil && !n.IsVar():
			return notInGraph("Backprop", n)
		case !isFloat(n) || stock.IsConstant(n):
			return fmt.Errorf("graph: Backprop was given %q, which has no gradient: it is a constant, or not of floats", title(n))
		case seen[n]:
			continue
		case v != nil:
			v.isLearned, v.fate = true, fresh
		}
		c.learned, seen[n] = append(c.learned, n), true
	}
	return nil
}

func isFloat(n *G.Node) bool {
	if r := roleOf(n); r == read || r == assign {
		return false
	}
	return n.Dtype() == tensor.Float32 || n.Dtype() == tensor.Float64
}

// differentiate takes the gradient of a cost back through the instructions so far, to the values wrt. seed is the gradient of the cost itself.
func (b *builder) differentiate(cost, seed value, wrt []value) (*grad.Pass, error) {
	var views []ir.View
	for _, x := range wrt {
		if x.lowered {
			views = append(views, x.View)
		}
	}
	b.Source = b.Source.Backward()
	if seed.isConstant {
		seed.dtype = cost.dtype
	}
	return grad.Differentiate(b.Builder, b.stored(&cost).View, b.stored(&seed).View, views, b.customGradient)
}

// customGradient is the grad.CustomRule. It serves the calls, and the results that a rule has given a gradient of its own.
func (b *builder) customGradient(p *grad.Pass, in *ir.Instr) (bool, error) {
	b.at = b.graph.vertexOf(in.Source)
	if custom := b.customGradients[in.Out[0].Value]; custom != nil {
		custom(p)
		return true, nil
	}
	if call, ok := in.Op.(ir.Call); ok {
		return true, b.callGradient(p, b.program.Calls[call.Index], in)
	}
	return false, nil
}

// backprop adds the instructions for the gradients, and their deliveries.
func (b *builder) backprop() error {
	c := b.graph
	cost, err := b.valueOf(c.byNode[c.Cost])
	if err != nil {
		return err
	}
	b.enter(c.byNode[c.Cost])
	if cost.kind == bridge.Boxed || cost.Size() != 1 {
		return errors.New("as Backprop's cost, it must be one float")
	}
	wrt := make([]value, len(c.learned))
	for i, n := range c.learned {
		wrt[i] = b.differentiable[c.byNode[n]]
		if wrt[i].kind == bridge.Boxed {
			b.enter(c.byNode[n])
			return errors.New("it has no gradient, since it is no dense tensor")
		}
	}
	p, err := b.differentiate(*cost, number(1, cost.dtype), wrt)
	if err != nil {
		return fmt.Errorf("Backprop cannot differentiate it: %w", err) //nolint:staticcheck // it is a name
	}
	for i, n := range c.learned {
		b.deliverGradient(p, n, wrt[i])
	}
	return nil
}

// deliverGradient has a run add to n's gradient. If the cost does not depend on n it adds zeros, so that a solver can step it with the rest.
func (b *builder) deliverGradient(p *grad.Pass, n *G.Node, x value) {
	c, term := b.graph, number(0, n.Dtype())
	b.enterBackward(cmp.Or(c.byNode[n], c.byNode[c.Cost]))
	switch {
	case x.lowered && p.Has(x.View):
		term = tensorOf(p.Of(x.View), x.dtype).inFormOf(&x)
		b.watch(&term)
	case !n.IsVar() && x.lowered:
		term = b.reshaped(&term, x.Shape)
	case !n.IsScalar() && (!n.IsVar() || bridge.Defect(n.Value()) != nil): // no value gives the zeros a shape
		term = b.reshaped(&term, n.Shape())
	}
	b.send(Delivery{Purpose: Accumulate, Node: n, Target: b.layoutOnGPU(n)}, &term)
}
