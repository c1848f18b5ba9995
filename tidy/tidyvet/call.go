package tidyvet

import (
	"slices"
	"strings"
)

// A call is a callee or a function value, with its arguments.
type call struct {
	at      *site
	callee  callee
	fn      value
	args    []argument
	rest    []argument // the variadic ones, if they were written out; they are in args too
	results []kind
}

type argument struct {
	value
	kind kind
}

// arg returns the argument at i, which counts from the end if it is negative.
func (c call) arg(i int) value {
	if i < 0 {
		i += len(c.args)
	}
	if i < 0 || i >= len(c.args) {
		return nil
	}
	return c.args[i].value
}

// from returns all the arguments from i on as one value.
func (c call) from(i int) (all value) {
	for ; i < len(c.args); i++ {
		all = all.union(c.arg(i))
	}
	return all
}

// variadic returns the variadic arguments, or else the slice that was passed for them.
func (c call) variadic() []argument {
	if len(c.rest) > 0 {
		return c.rest
	}
	return []argument{{c.arg(-1), kindOther}}
}

// returning is the outcome of a call whose first result is v.
func (c call) returning(v value, st *state) []outcome {
	if len(c.results) > 1 {
		v = tupleOf(v)
	}
	return []outcome{{state: st, result: v}}
}

// operands returns, as one value, what the operation at a site calls and passes.
func operands(at *site, st *state) value {
	f, spec := at.frame, at.op.Call
	return tupleOf(read(f, slices.Concat([]reg{spec.Func}, at.op.Args, spec.Rest), st)...)
}

// assemble makes the call at a site from its function value, arguments and variadic arguments.
func assemble(at *site, operand func(i int) value) call {
	spec := at.op.Call
	c := call{at: at, callee: spec.Callee, fn: operand(0), results: spec.Results}
	for i, k := range spec.Kinds {
		c.args = append(c.args, argument{operand(1 + i), k})
	}
	for i, k := range spec.RestOf {
		c.rest = append(c.rest, argument{operand(1 + len(c.args) + i), k})
	}
	return c
}

func (r *run) prepare(at *site, st *state) call {
	spec := at.op.Call
	values := read(at.frame, slices.Concat([]reg{spec.Func}, at.op.Args, spec.Rest), st)
	return assemble(at, func(i int) value { return values[i] })
}

func (r *run) callOp(at *site, st *state) (next []*state) {
	outcomes := r.dispatch(r.prepare(at, st), st)
	for _, o := range outcomes {
		if body := o.state.stopped; body != nil && body.writtenIn(at.frame.fn) && body != at.frame.fn {
			o.state.stopped = nil // the range statement is over
		}
	}
	for _, o := range merged(outcomes) {
		o.state.set(at.frame.cell(at.op.Dst), o.result)
		next = append(next, o.state)
	}
	return next
}

// dispatch runs a call. It takes over st.
func (r *run) dispatch(c call, st *state) []outcome {
	if c.callee.Name == "" {
		return r.callValue(c, st)
	}
	if c.callee.Model != modelNone {
		return r.callModel(c, st)
	}
	if c.callee.Method != "" {
		return r.callMethod(c, st)
	}
	if fn := r.lib.functions[c.callee.Name]; fn != nil {
		return successes(r.callFunction(c, fn, st))
	}
	return r.callUnknown(c, st)
}

// boundCalls returns c as a call of each function that c.fn is known to be.
func boundCalls(c call) (calls []call) {
	for _, f := range c.fn.ofClass(classFunc) {
		if slices.ContainsFunc(calls, func(c call) bool { return c.callee == f.obj.callee }) {
			continue
		}
		known, bound := c, c.fn.part(bindings(f.obj.callee))
		known.callee, known.args = f.obj.callee, nil
		for i := range f.obj.depth {
			known.args = append(known.args, argument{bound.part(position(i)), kindOther})
		}
		known.args = append(known.args, c.args...)
		calls = append(calls, known)
	}
	return calls
}

func (r *run) callValue(c call, st *state) (outcomes []outcome) {
	if r.checkYield(c, st) {
		return c.returning(nil, st)
	}
	calls := boundCalls(c)
	if len(calls) == 0 {
		return r.callUnknown(c, st)
	}
	for _, known := range calls {
		outcomes = append(outcomes, r.dispatch(known, st.clone())...)
	}
	return merged(outcomes)
}

func (r *run) callMethod(c call, st *state) (outcomes []outcome) {
	known := false
	for _, t := range c.arg(0).ofClass(classType) {
		known = true
		fn := r.lib.functions[t.obj.name+"."+c.callee.Method]
		if fn == nil {
			outcomes = append(outcomes, r.callUnknown(c, st.clone())...)
			continue
		}
		receiver := c.arg(0).where(func(t ref) bool { return t.at != "" || t.obj.class != classType })
		if fn.ByValue && t.offset == byPointer {
			receiver = r.load(c.at, receiver, "", st)
		}
		method := c
		method.args = slices.Concat([]argument{{receiver, kindOther}}, c.args[1:])
		outcomes = append(outcomes, successes(r.callFunction(method, fn, st.clone()))...)
	}
	if !known {
		return r.callUnknown(c, st)
	}
	return merged(outcomes)
}

// callFunction follows a call into fn, and returns its failures too.
func (r *run) callFunction(c call, fn *function, st *state) []outcome {
	all := c.from(0)
	switch {
	case st.stopped == fn:
		return nil
	case len(all) == 0 && !r.active[fn] && !slices.ContainsFunc(c.results, func(k kind) bool { return k != kindNone }):
		return c.returning(nil, st)
	case c.at.frame.running(fn):
		return r.callUnknown(c, st)
	case c.at.frame.depth >= r.depth:
		reached := st.reach(all)
		r.excuse(reached)
		r.handOver(reached)
		r.wait(st)
		return []outcome{{state: st, result: r.unknownResults(c, false, st)}}
	}
	args := make([]value, len(c.args))
	for i := range args {
		args[i] = c.arg(i)
	}
	return r.enter(r.frame(c.at, fn), args, st)
}

// callUnknown assumes that the callee reads its arguments and keeps none, and that
// a tensor that it returns for a tensor is computed from that.
func (r *run) callUnknown(c call, st *state) []outcome {
	all := c.from(0)
	r.use(c.at, st.contents(all), st)
	reached := st.reach(all)
	r.handOver(reached)
	for _, p := range reached.where(ref.memory) {
		st.set(cellOf(p), st.cells[cellOf(p)].where(func(t ref) bool { return t.fate == live })) // it may replace these
	}
	if strings.HasSuffix(c.callee.Name, ".Wait") {
		r.wait(st)
	}
	for _, f := range all.ofClass(classFunc) {
		if body := r.lib.functions[f.obj.callee.Name]; body != nil && body.LoopBody {
			return r.iterate(c, body, st)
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
		r.spent += 1 + len(entries[i].state.cells)
		for _, o := range turn(entries[i].state.clone()) {
			arrive(&entries, o.state)
		}
	}
	for _, e := range entries {
		outcomes = append(outcomes, outcome{state: e.state})
	}
	return outcomes
}

// postpone notes a defer statement's operands until the function returns.
func (r *run) postpone(at *site, st *state) {
	held := operands(at, st)
	if at.frame.fn.LoopBody {
		// It runs when the function around the loop returns, which is not followed.
		r.handOver(st.reach(held))
		return
	}
	st.add(r.notes("defer", at), held.union(r.mark()))
}

// runDeferred takes a defer statement that may have been reached for one that was.
func (r *run) runDeferred(at *site, st *state) []*state {
	outcomes := []outcome{{state: st}}
	before := r.unwinding
	r.unwinding = before || at.op.Failing
	for _, o := range slices.Backward(slices.Collect(at.frame.fn.ops())) {
		if o.Code != opDefer {
			continue
		}
		statement := r.site(at.frame, o)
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
