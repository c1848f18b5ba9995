// Package grad is the pass that differentiates a program in reverse mode. It goes from the last
// instruction to the first, and appends the instructions that compute the gradients.
//
// The gradient of a value is a temporary of the same length, so any view of the value is also a view of its gradient.
// Reshapes, slices and transpositions therefore need no rule, and a broadcast needs only a sum.
package grad

import (
	"errors"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// ErrNoDerivative is the error of an instruction that no gradient can pass back through.
var ErrNoDerivative = errors.New("it is itself a gradient, of a kind that has no derivative here")

// CustomRule lets the program's maker differentiate an instruction itself, with [Pass.Of] and [Pass.Add]. It
// reports false to leave the instruction to this package. A Call has no other derivative.
type CustomRule func(p *Pass, in *ir.Instr) (handled bool, err error)

// Pass is one differentiation. Afterwards it has the gradient of every value that the cost depends on.
type Pass struct {
	*build.Builder
	active    []bool     // by value of the forward program: it depends on one whose gradient is wanted
	gradients []gradient // likewise

	chain chain // reused for each expression
}

// Differentiate appends to b's program the gradients of cost for the views wrt. seed is the gradient of cost itself, with as many
// elements. custom may be nil. Each new instruction has the backward source of the one that it differentiates, as b then has if that fails.
func Differentiate(b *build.Builder, cost, seed ir.View, wrt []ir.View, custom CustomRule) (*Pass, error) {
	p := &Pass{Builder: b, active: make([]bool, len(b.Values)), gradients: make([]gradient, len(b.Values))}
	for _, v := range wrt {
		p.active[v.Value] = true
		p.skipGaps(v)
	}
	forward := slices.Clip(b.Instrs)
	for i := range forward {
		p.markActive(&forward[i])
	}
	p.Add(cost, seed)
	defer func(fast bool) { b.Fast = fast }(b.Fast)
	for i := len(forward) - 1; i >= 0; i-- {
		in := &forward[i]
		if !slices.ContainsFunc(in.Out, p.Has) {
			continue
		}
		b.Source, b.Fast = in.Source.Backward(), in.Fast
		b.RecycleFormulas()
		if err := p.differentiate(in, custom); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Pass) differentiate(in *ir.Instr, custom CustomRule) error {
	if custom != nil {
		if handled, err := custom(p, in); handled || err != nil {
			return err
		}
	}
	if adjoint := in.Info().Adjoint; adjoint != nil {
		p.addThrough(in.In[0], adjoint(in.Op), append([]ir.View{p.Of(in.Out[0])}, in.In[1:]...)...)
		return nil
	}
	if rule := rules[in.Op.Kind()]; rule != nil {
		return rule(p, in)
	}
	return ErrNoDerivative
}

// markActive marks the outputs of an instruction that have a derivative for an active input.
func (p *Pass) markActive(in *ir.Instr) {
	if !slices.ContainsFunc(in.In, p.IsActive) {
		return
	}
	op, isMap := in.Op.(ir.Map)
	depends := p.chain.dependents(op.Expr, func(input ir.Ref) bool { return p.IsActive(in.In[input]) })
	for i, out := range in.Out {
		if t := p.TypeOf(out); (t.IsFloat() || t.Class == ir.Boxed) && (!isMap || depends[op.Results[i]]) {
			p.active[out.Value] = true
		}
	}
}

// IsActive reports whether v depends on a view whose gradient is wanted. No gradient is kept for any other.
func (p *Pass) IsActive(v ir.View) bool { return int(v.Value) < len(p.active) && p.active[v.Value] }
