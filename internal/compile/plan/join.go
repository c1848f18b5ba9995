package plan

import (
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// turn takes the views of an instruction that writes a value to those of one that reads it.
type turn struct{ before, shape, after []int }

// turning returns the turn for a whole value that is written and seen through two
// views. It reports false unless seen shows each element once.
func turning(written, seen ir.View) (turn, bool) {
	order := seen.StorageOrder()
	stored := seen.Permute(order)
	return turn{written.StorageOrder(), stored.Shape, ir.Inverse(order)}, stored.Dense() && seen.Size() == written.Size()
}

// instr reports false if no strides express one of the views.
func (t turn) instr(in ir.Instr) (ir.Instr, bool) {
	views := slices.Concat(in.In, in.Out)
	for i, v := range views {
		reshaped, ok := v.Permute(t.before).Reshape(t.shape)
		if !ok {
			return in, false
		}
		views[i] = reshaped.Permute(t.after)
	}
	in.In, in.Out = views[:len(in.In):len(in.In)], views[len(in.In):]
	return in, true
}

func exprOf(in *ir.Instr) ir.Expr {
	if reduce, ok := in.Op.(ir.Reduce); ok {
		return reduce.Expr
	}
	return in.Op.(ir.Map).Expr
}

// join returns one instruction for the members of a group. It writes the values that
// others read too, for which it counts down their readers.
func join(p *ir.Program, members, readers []int32) ir.Instr {
	last := &p.Instrs[members[len(members)-1]]
	joined := ir.Instr{Source: last.Source, Compute: last.Compute}
	type result struct {
		view ir.View
		term ir.Ref
	}
	var (
		room    [mostMembers]result
		results = room[:0]
		terms   = make([]ir.Ref, 0, 32) // for those of a member

		// These stay on the stack, so that the instruction takes no more than it needs.
		all, inputs = make([]ir.Term, 0, 64), make([]ir.View, 0, 16)
	)
	resultOf := func(id ir.ID) int {
		return slices.IndexFunc(results, func(r result) bool { return r.view.Value == id })
	}
	for _, member := range members {
		in := &p.Instrs[member]
		part := exprOf(in)
		terms = terms[:0]
		for _, t := range part.Terms {
			for i, operand := range t.Operands() {
				t.Args[i] = terms[operand]
			}
			if t.Func == ir.Input {
				v := in.In[t.Args[0]]
				if i := resultOf(v.Value); i >= 0 {
					terms = append(terms, results[i].term)
					continue
				}
				inputs, t.Args[0] = including(inputs, v, v.Equal)
			}
			var term ir.Ref
			all, term = including(all, t, func(o ir.Term) bool {
				return o.Func == t.Func && o.Args == t.Args && math.Float64bits(o.Number) == math.Float64bits(t.Number)
			})
			terms = append(terms, term)
		}
		eachTemp(p, in.In, func(id ir.ID) {
			if resultOf(id) >= 0 {
				readers[id]--
			}
		})
		for i, out := range in.Out {
			results = append(results, result{out, terms[part.Results[i]]})
		}
	}
	e := ir.Expr{Terms: append([]ir.Term(nil), all...)}
	joined.In = append(joined.In, inputs...)
	for _, r := range results {
		if readers[r.view.Value] > 0 {
			joined.Out, e.Results = append(joined.Out, r.view), append(e.Results, r.term)
		}
	}
	joined.Op = ir.Map{Expr: e}
	if reduce, ok := last.Op.(ir.Reduce); ok {
		reduce.Expr = e
		joined.Op = reduce
	}
	return joined
}

// including returns a list with an element that matches, which is x if none did, and that one's place.
func including[T any](list []T, x T, matches func(T) bool) ([]T, ir.Ref) {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list, ir.Ref(i)
	}
	return append(list, x), ir.Ref(len(list))
}
