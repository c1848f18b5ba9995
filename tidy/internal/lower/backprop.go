package lower

import (
	"cmp"
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/grad"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// This file has package grad differentiate the program, for the option Backprop and for the gradients that G.Grad spoiled.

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
	wrt := make([]value, len(c.wrt))
	for i, n := range c.wrt {
		wrt[i] = b.differentiable[c.byNode[n]]
		if wrt[i].kind == bridge.Boxed {
			b.enter(c.byNode[n])
			return errors.New("it has no gradient, since it is no dense tensor")
		}
	}
	b.isInBackprop = true
	p, err := b.differentiate(*cost, number(1, cost.dtype), wrt)
	b.isInBackprop = false
	if err != nil {
		return fmt.Errorf("Backprop cannot differentiate it: %w", err) //nolint:staticcheck // it is a name
	}
	for i, n := range c.wrt {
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
	case !n.IsScalar() && (!n.IsVar() || bridge.Err(n.Value()) != nil): // no value gives the zeros a shape
		term = b.reshaped(&term, n.Shape())
	}
	b.addToGradient(n, &term)
}

// rederived returns the gradient of a cost for v. The first call for a cost differentiates it for every node that needs it.
func (b *builder) rederived(v, of *vertex, cost, seed *value) (value, error) {
	defer b.enter(b.at)
	p := b.passes[of]
	if p == nil {
		var sources []value
		for _, o := range b.graph.all {
			if x := b.differentiable[o]; o.isRederived && x.kind != bridge.Boxed {
				sources = append(sources, x)
			}
		}
		if cost.kind == bridge.Boxed || seed.kind == bridge.Boxed || seed.Size() != cost.Size() {
			return value{}, errors.New("Gorgonia's gradient is wrong here, and the cost is not one that can be differentiated again") //nolint:staticcheck // it is a name
		}
		var err error
		if p, err = b.differentiate(*cost, *seed, sources); err != nil {
			return value{}, fmt.Errorf("Gorgonia's gradient is wrong here, and it cannot be differentiated again: %w", err) //nolint:staticcheck // it is a name
		}
		b.passes[of] = p
	}
	x := b.differentiable[v]
	if x.kind == bridge.Boxed {
		return value{}, errors.New("Gorgonia's gradient is wrong here, and its node is no dense tensor") //nolint:staticcheck // it is a name
	}
	b.enterBackward(v)
	if x.lowered && p.Has(x.View) {
		return tensorOf(p.Of(x.View), x.dtype).inFormOf(&x), nil
	}
	zero := number(0, x.dtype)
	return b.reshaped(&zero, x.Shape).inFormOf(&x), nil
}
