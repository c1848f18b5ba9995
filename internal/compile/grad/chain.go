package grad

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file applies the chain rule to an expression, with the derivatives in ir's table of functions.

// none stands for a term that has not been written.
const none ir.Ref = -1

// chain writes the formula for the gradient of one input of an elementwise instruction.
type chain struct {
	*build.Formula
	in      *ir.Instr
	forward ir.Expr

	// These are by term of the forward expression.
	depends   []bool   // it has a derivative for the input
	values    []ir.Ref // its value in the formula, or none
	gradients []ir.Ref // its gradient so far, or none
}

// dependents marks the terms of e that have a derivative for some of the inputs. The marks last until the next call.
func (c *chain) dependents(e ir.Expr, isChosen func(input ir.Ref) bool) []bool {
	c.depends = c.depends[:0]
	for _, t := range e.Terms {
		depends := t.Func == ir.Input && isChosen(t.Args[0])
		for i, operand := range t.Operands() {
			depends = depends || c.depends[operand] && t.Func.Info().Gradients[i] != nil
		}
		c.depends = append(c.depends, depends)
	}
	return c.depends
}

// startChain begins a formula in the shape of in's inputs, in which the terms of in's expression can be used.
func (p *Pass) startChain(in *ir.Instr) *chain {
	c := &p.chain
	c.Formula, c.in, c.forward = p.Formula(in.Compute, in.In[0].Shape), in, in.Expr()
	c.values, c.gradients = c.values[:0], c.gradients[:0]
	for range c.forward.Terms {
		c.values, c.gradients = append(c.values, none), append(c.gradients, none)
	}
	return c
}

// backThroughExpr adds to the gradient of each input of an elementwise instruction.
// seed writes the term for the gradient of one of the expression's results, or returns none.
func (p *Pass) backThroughExpr(in *ir.Instr, seed func(c *chain, result int) ir.Ref) {
	for i, v := range in.In {
		if !p.IsActive(v) || slices.ContainsFunc(in.In[:i], v.Equal) {
			continue
		}
		c := p.startChain(in)
		c.dependents(c.forward, func(input ir.Ref) bool { return in.In[input].Equal(v) })
		for result, r := range c.forward.Results {
			if c.depends[r] {
				c.gradients[r] = c.plus(c.gradients[r], seed(c, result))
			}
		}
		if total := c.sweepBack(); total != none {
			p.addTerm(v, c.Formula, total)
		}
	}
}

// sweepBack takes the gradients from the last term to the first, and returns that of the input.
func (c *chain) sweepBack() ir.Ref {
	total := none
	for r, t := range slices.Backward(c.forward.Terms) {
		if c.gradients[r] == none {
			continue
		}
		if t.Func == ir.Input {
			total = c.plus(total, c.gradients[r])
		}
		for i, formula := range t.Func.Info().Gradients {
			if operand := t.Args[i]; formula != nil && c.depends[operand] {
				c.gradients[operand] = c.plus(c.gradients[operand], c.instantiate(formula, ir.Ref(r)))
			}
		}
	}
	return total
}

// plus adds two terms, of which either may be none.
func (c *chain) plus(x, y ir.Ref) ir.Ref {
	if x == none || y == none {
		return max(x, y)
	}
	return c.Add(x, y)
}

// instantiate writes a formula of the table of functions for the forward term r.
func (c *chain) instantiate(g *ir.Gradient, r ir.Ref) ir.Ref {
	switch {
	case g.Func == ir.Constant:
		return c.Constant(g.Number)
	case g.Func != ir.Input:
		var args [3]ir.Ref
		for i, arg := range g.Args {
			args[i] = c.instantiate(arg, r)
		}
		return c.Apply(g.Func, args[:len(g.Args)]...)
	case g.Input == ir.GradientOfResult:
		return c.gradients[r]
	case g.Input == ir.Result:
		return c.value(r)
	}
	return c.value(c.forward.Terms[r].Args[g.Input])
}

// value returns the value of a forward term, which is read if the instruction stored it, and is otherwise computed again.
func (c *chain) value(r ir.Ref) ir.Ref {
	if c.values[r] != none {
		return c.values[r]
	}
	switch t, result := c.forward.Terms[r], slices.Index(c.forward.Results, r); {
	case t.Func == ir.Input:
		c.values[r] = c.Read(c.in.In[t.Args[0]])
	case t.Func == ir.Constant:
		c.values[r] = c.Constant(t.Number)
	case result >= 0 && c.in.Op.Kind() == ir.KindMap:
		c.values[r] = c.Read(c.in.Out[result])
	default:
		for i, operand := range t.Operands() {
			t.Args[i] = c.value(operand)
		}
		c.values[r] = c.Apply(t.Func, t.Operands()...)
	}
	return c.values[r]
}
