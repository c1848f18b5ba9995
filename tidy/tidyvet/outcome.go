package tidyvet

import "slices"

// An outcome is one way in which a call can return.
type outcome struct {
	state   *state
	result  value
	failing bool
}

func merged(outcomes []outcome) (all []outcome) {
	for _, o := range outcomes {
		i := slices.IndexFunc(all, func(m outcome) bool { return m.failing == o.failing && m.state.mergesWith(o.state) })
		if i < 0 {
			all = append(all, o)
			continue
		}
		all[i].state.absorb(o.state)
		all[i].result = all[i].result.union(o.result)
	}
	return all
}

// likely drops the outcomes that fail, unless all do. A caller gives up on an
// error too, so what a failure leaves behind is not what its later code meets.
// While a failing function runs its deferred calls, it is the other way round.
func (r *run) likely(outcomes []outcome) []outcome {
	if slices.ContainsFunc(outcomes, func(o outcome) bool { return o.failing == r.unwinding }) {
		outcomes = slices.DeleteFunc(outcomes, func(o outcome) bool { return o.failing != r.unwinding })
	}
	for i := range outcomes {
		outcomes[i].failing = false
	}
	return merged(outcomes)
}
