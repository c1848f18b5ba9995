package tidyvet

import (
	"slices"
	"strings"
)

// callUnknown assumes that the callee reads its arguments and keeps none, and that
// a tensor that it returns for a tensor is computed from that.
func (r *run) callUnknown(c call, st *state) []outcome {
	all := c.from(0)
	r.useArguments(c, st)
	reached := st.reach(all)
	r.handOver(reached)
	for _, p := range reached.where(ref.memory) {
		st.set(cellOf(p), st.cells[cellOf(p)].where(func(t ref) bool { return t.fate == live })) // it may replace these
	}
	if strings.HasSuffix(c.callee.Name, ".Wait") {
		r.wait(st)
	}
	if body := r.loopBody(all); body != nil {
		return r.iterate(c, body, st)
	}
	if len(c.results) > 0 && c.results[0] == kindTensor {
		if result, ok := r.inPlace(c, st); ok {
			return c.returning(result, st)
		}
	}
	computed := slices.ContainsFunc(slices.Concat(c.args, c.rest), func(a argument) bool { return a.kind == kindTensor && tracked(a.value) })
	return []outcome{{state: st, result: r.unknownResults(c, computed, st)}}
}

func (r *run) unknownResults(c call, computed bool, st *state) value {
	parts := make([]value, len(c.results))
	if slices.ContainsFunc(c.results, func(k kind) bool { return k != kindNone }) {
		st.age(c.at)
	}
	for i, k := range c.results {
		switch {
		case k == kindTensor && computed:
			parts[i] = r.buffer(object{site: c.at, name: position(i)}, st)
		case k != kindNone:
			parts[i] = refTo(r.object(object{class: classUnknown, site: c.at, name: position(i)}))
		}
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return tupleOf(parts...)
}

// loopBody returns the body of a range over a function, if v is one.
func (r *run) loopBody(v value) *function {
	for _, f := range v.ofClass(classFunc) {
		if body := r.lib.functions[f.obj.callee.Name]; body != nil && body.LoopBody {
			return body
		}
	}
	return nil
}

// iterate runs the body of a range over an iterator that cannot be followed. One
// that the standard library made is held as a collection of what it yields.
func (r *run) iterate(c call, body *function, st *state) []outcome {
	held := r.notes("iterator", c.at)
	st.set(held, tupleOf(c.fn, c.arg(-1)))
	outcomes := r.repeat(st, func(st *state) []outcome {
		item := argument{r.load(c.at, st.cells[held].part(position(0)), elements, st), kindOther}
		turn := call{at: c.at, fn: st.cells[held].part(position(1)), args: slices.Repeat([]argument{item}, min(body.Inputs, 2))}
		return r.callValue(turn, st)
	})
	for _, o := range outcomes {
		delete(o.state.cells, held)
	}
	return outcomes
}

// repeat returns the outcomes of running turn any number of times.
func (r *run) repeat(st *state, turn func(*state) []outcome) (outcomes []outcome) {
	entries := []*entry{{state: st, pending: true}}
	for r.spent <= budget {
		i := slices.IndexFunc(entries, func(e *entry) bool { return e.pending })
		if i < 0 {
			break
		}
		entries[i].pending = false
		r.spent += 1 + entries[i].state.weight()
		for _, o := range turn(entries[i].state.clone()) {
			arrive(&entries, false, o.state)
		}
	}
	for _, e := range entries {
		outcomes = append(outcomes, outcome{state: e.state})
	}
	return outcomes
}
