package plan

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// join returns the one instruction that does the work of fusion group g. It reads each distinct
// input once, computes each distinct term once, and stores only the results that are used outside the group.
func (f *fuser) join(p *planner, g int32) ir.Instr {
	// With constant capacities these lists stay on the stack.
	var (
		e               = ir.Expr{Terms: make([]ir.Term, 0, 64), Results: make([]ir.Ref, 0, 16)}
		inputs, outputs = make([]ir.View, 0, 32), make([]ir.View, 0, 16)
		computed        = make([]ir.ID, 0, maxGroupSize)  // the values that the members so far write
		computedTerms   = make([]ir.Ref, 0, maxGroupSize) // the term of e for each of those
		joinedTerms     = make([]ir.Ref, 0, 32)           // the term of e for each of the current member's
	)
	for _, in := range f.members(g) {
		own := in.Expr()
		joinedTerms = joinedTerms[:0]
		for _, t := range own.Terms {
			for i, operand := range t.Operands() {
				t.Args[i] = joinedTerms[operand]
			}
			if t.Func == ir.Input {
				v := in.In[t.Args[0]]
				if i := slices.Index(computed, v.Value); i >= 0 {
					joinedTerms = append(joinedTerms, computedTerms[i])
					continue
				}
				inputs, t.Args[0] = findOrAppend(inputs, v, v.Equal)
			}
			var term ir.Ref
			e.Terms, term = findOrAppend(e.Terms, t, func(o ir.Term) bool {
				return o.Func == t.Func && o.Args == t.Args && math.Float64bits(o.Number) == math.Float64bits(t.Number)
			})
			joinedTerms = append(joinedTerms, term)
		}
		for i, out := range in.Out {
			term := joinedTerms[own.Results[i]]
			computed, computedTerms = append(computed, out.Value), append(computedTerms, term)
			if f.isReadAfter(out.Value, g) || f.Values[out.Value].External {
				outputs, e.Results = append(outputs, out), append(e.Results, term)
			}
		}
	}
	joined := f.Instrs[g]
	joined.Fast, _ = f.speedOf(g)
	joined.Op = p.withExpr(joined.Op, e)
	joined.In, joined.Out = appendTo(&p.fusedViews, inputs...), appendTo(&p.fusedViews, outputs...)
	return joined
}

// findOrAppend returns the index of the first element of list that matches, after appending x if none does.
func findOrAppend[T any](list []T, x T, matches func(T) bool) ([]T, ir.Ref) {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list, ir.Ref(i)
	}
	return append(list, x), ir.Ref(len(list))
}
