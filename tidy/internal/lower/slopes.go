package lower

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file differentiates expressions.

// isFlat reports whether a function's slope for one of its operands is zero wherever it has one.
func isFlat(f ir.Func, operand int) bool {
	return f >= ir.Lt && f <= ir.Ne || f == ir.Sign || f == ir.Ceil || f == ir.Floor || f == ir.Where && operand == 0
}

// dependents marks the terms that have a slope for some of the inputs.
func dependents(e ir.Expr, isSource func(input ir.Ref) bool) []bool {
	marks := make([]bool, len(e.Terms))
	for r, t := range e.Terms {
		marks[r] = t.Func == ir.Input && isSource(t.Args[0])
		for i, operand := range t.Operands() {
			marks[r] = marks[r] || marks[operand] && !isFlat(t.Func, i)
		}
	}
	return marks
}

func (d *backward) activeTerms(e ir.Expr, in []ir.View) []bool {
	return dependents(e, func(input ir.Ref) bool { return d.isActive(in[input]) })
}

// slope is the formula of an expression's gradient for one input.
type slope struct {
	*formula
	of     ir.Expr
	in     []ir.View
	stored []ir.View // the results of the expression, if they are in memory
	copies []ir.Ref  // by term: its place in the formula, plus 1
}

// expression adds to the gradient of each input. seed writes the term for the gradient of a result, if that has one.
func (d *backward) expression(e ir.Expr, in, stored []ir.View, seed func(s *slope, result int) (ir.Ref, bool)) {
	for i, v := range in {
		if !d.isActive(v) || slices.ContainsFunc(in[:i], v.Equal) {
			continue
		}
		leads := dependents(e, func(input ir.Ref) bool { return in[input].Equal(v) })
		d.refs = append(d.refs[:0], make([]ir.Ref, 2*len(e.Terms))...)
		d.slope = slope{d.over(v), e, in, stored, d.refs[:len(e.Terms)]}
		s, sums := &d.slope, d.refs[len(e.Terms):] // the latter plus 1 too
		plus := func(sum *ir.Ref, term ir.Ref) {
			if *sum > 0 {
				term = s.add(*sum-1, term)
			}
			*sum = term + 1
		}
		for result, r := range e.Results {
			if !leads[r] {
				continue
			}
			if g, ok := seed(s, result); ok {
				plus(&sums[r], g)
			}
		}
		var total ir.Ref
		for r, t := range slices.Backward(e.Terms) {
			if sums[r] > 0 && t.Func == ir.Input {
				plus(&total, sums[r]-1)
			}
			for j, operand := range t.Operands() {
				if sums[r] > 0 && leads[operand] && !isFlat(t.Func, j) {
					plus(&sums[operand], s.times(sums[r]-1, ir.Ref(r), j))
				}
			}
		}
		if total > 0 {
			d.add(v, s.formula, total-1)
		}
	}
}

func (s *slope) view(v ir.View) ir.Ref { return s.formula.of(value{View: v}) }

// term returns the value of one of the expression's terms: read if it is stored, and otherwise computed again.
func (s *slope) term(r ir.Ref) ir.Ref {
	if s.copies[r] == 0 {
		t, result := s.of.Terms[r], slices.Index(s.of.Results, r)
		switch {
		case t.Func == ir.Input:
			s.copies[r] = s.view(s.in[t.Args[0]]) + 1
		case t.Func == ir.Constant:
			s.copies[r] = s.Constant(t.Number) + 1
		case result >= 0 && s.stored != nil:
			s.copies[r] = s.view(s.stored[result]) + 1
		default:
			for i, operand := range t.Operands() {
				t.Args[i] = s.term(operand)
			}
			s.copies[r] = s.Apply(t.Func, t.Operands()...) + 1
		}
	}
	return s.copies[r] - 1
}

// times returns g times the slope of a term for one of its operands.
func (s *slope) times(g, r ir.Ref, operand int) ir.Ref {
	t := s.of.Terms[r]
	x, y, z := func() ir.Ref { return s.term(t.Args[0]) }, func() ir.Ref { return s.term(t.Args[1]) }, func() ir.Ref { return s.term(r) }
	one, first := func() ir.Ref { return s.Constant(1) }, operand == 0
	switch f := t.Func; {
	case f == ir.Add, f == ir.Sub && first, f == ir.MulAdd && operand == 2:
		return g
	case f == ir.Sub, f == ir.Neg:
		return s.Apply(ir.Neg, g)
	case f == ir.Mul, f == ir.MulAdd:
		return s.mul(g, s.term(t.Args[1-operand]))
	case f == ir.Div && first:
		return s.div(g, y())
	case f == ir.Div:
		return s.Apply(ir.Neg, s.mul(g, s.div(z(), y())))
	case f == ir.Pow && first: // the Wheres keep 0 times an infinity out
		return s.mul(g, s.Apply(ir.Where, y(), s.mul(y(), s.Apply(ir.Pow, x(), s.sub(y(), one())))))
	case f == ir.Pow:
		return s.mul(g, s.Apply(ir.Where, x(), s.mul(z(), s.Apply(ir.Log, x()))))
	case f == ir.Min, f == ir.Max:
		isSecond := s.Apply(ir.Lt, y(), x())
		if f == ir.Max {
			s.Terms[isSecond].Func = ir.Gt
		}
		if first {
			return s.Apply(ir.Where, s.sub(one(), isSecond), g)
		}
		return s.Apply(ir.Where, isSecond, g)
	}
	switch t.Func {
	case ir.Where:
		return s.Apply(ir.Where, x(), g)
	case ir.Abs:
		return s.mul(g, s.Apply(ir.Sign, x()))
	case ir.Sqrt:
		return s.div(g, s.add(z(), z()))
	case ir.Exp:
		return s.mul(g, z())
	case ir.Expm1:
		return s.mul(g, s.Apply(ir.Exp, x()))
	case ir.Log:
		return s.div(g, x())
	case ir.Log2:
		return s.div(g, s.mul(x(), s.Constant(math.Ln2)))
	case ir.Log10:
		return s.div(g, s.mul(x(), s.Constant(math.Ln10)))
	case ir.Log1p:
		return s.div(g, s.add(x(), one()))
	case ir.Sin:
		return s.mul(g, s.Apply(ir.Cos, x()))
	case ir.Cos:
		return s.Apply(ir.Neg, s.mul(g, s.Apply(ir.Sin, x())))
	case ir.Tanh:
		return s.mul(g, s.sub(one(), s.mul(z(), z())))
	case ir.Sigmoid:
		return s.mul(g, s.mul(z(), s.sub(one(), z())))
	case ir.Softplus:
		return s.mul(g, s.Apply(ir.Sigmoid, x()))
	}
	panic("a function has no slope")
}
