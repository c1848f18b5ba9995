package tidyvet

import "slices"

// postpone notes a defer statement's operands until the function returns.
func (r *run) postpone(at *site, st *state) {
	held := tupleOf(read(at.frame, at.op.reads(), st)...)
	if at.frame.fn.LoopBody {
		// It runs when the function around the loop returns, which is not followed.
		r.handOver(st.reach(held))
		return
	}
	st.add(r.notes("defer", at), held.union(r.mark()))
}

// runDeferred takes a defer statement that may have been reached for one that was.
func (r *run) runDeferred(f *frame, failing bool, st *state) []*state {
	outcomes := []outcome{{state: st}}
	before := r.unwinding
	r.unwinding = before || failing
	for _, deferring := range slices.Backward(slices.Collect(f.fn.ops())) {
		if deferring.Code != opDefer {
			continue
		}
		statement := r.site(f, deferring)
		held := r.notes("defer", statement)
		var next []outcome
		for _, o := range outcomes {
			v := o.state.cells[held]
			if len(v) == 0 {
				next = append(next, o)
				continue
			}
			delete(o.state.cells, held)
			next = append(next, r.dispatch(assemble(statement, func(i int) value { return v.part(position(i)) }), o.state)...)
		}
		outcomes = merged(next)
	}
	r.unwinding = before
	states := make([]*state, len(outcomes))
	for i, o := range outcomes {
		states[i] = o.state
	}
	return states
}
