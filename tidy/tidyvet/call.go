package tidyvet

import (
	"cmp"
	"slices"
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

func prepare(at *site, st *state) call {
	values := read(at.frame, at.op.reads(), st)
	release(at, st)
	return assemble(at, func(i int) value { return values[i] })
}

func (r *run) callOp(at *site, st *state) (next []*state) {
	outcomes := r.dispatch(prepare(at, st), st)
	for _, o := range outcomes {
		if body := o.state.stopped; body != nil && body.writtenIn(at.frame.fn) && body != at.frame.fn {
			o.state.stopped = nil // the range statement is over
		}
	}
	for _, o := range merged(outcomes) {
		assign(at, o.result, o.state)
		next = append(next, o.state)
	}
	return next
}

// dispatch runs a call. It takes over st.
func (r *run) dispatch(c call, st *state) []outcome {
	if c.callee.Name == "" {
		return r.callValue(c, st)
	}
	if c.callee.Model != modelNone && !r.overridden(c) {
		return r.callModel(c, st)
	}
	if c.callee.Method != "" {
		return r.callMethod(c, st)
	}
	if fn := r.lib.functions[c.callee.Name]; fn != nil {
		return r.likely(r.callFunction(c, fn, st))
	}
	return r.callUnknown(c, st)
}

// overridden reports whether c calls a method of one of Gorgonia's interfaces on
// a type whose code can be followed, such as a struct that embeds a tensor.
func (r *run) overridden(c call) bool {
	return c.callee.Method != "" && c.callee.Model != modelBareStep &&
		c.arg(0).ofClass(classType).has(func(t ref) bool { return r.lib.functions[t.obj.name+"."+c.callee.Method] != nil })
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
		r.spent += len(st.cells)
		outcomes = append(outcomes, r.dispatch(known, st.clone())...)
	}
	return merged(outcomes)
}

func (r *run) callMethod(c call, st *state) (outcomes []outcome) {
	known := false
	for _, t := range c.arg(0).ofClass(classType) {
		known = true
		name := t.obj.name + "." + c.callee.Method
		fn := r.lib.functions[name]
		if fn == nil {
			outcomes = append(outcomes, r.callAs(cmp.Or(models[name], c.callee.Model), c, st.clone())...)
			continue
		}
		receiver := c.arg(0).where(func(t ref) bool { return t.at != "" || t.obj.class != classType })
		if fn.ByValue && t.offset == byPointer {
			receiver = r.load(c.at, receiver, "", st)
		}
		method := c
		method.args = slices.Concat([]argument{{receiver, kindOther}}, c.args[1:])
		outcomes = append(outcomes, r.likely(r.callFunction(method, fn, st.clone()))...)
	}
	switch {
	case known:
		return merged(outcomes)
	case len(c.arg(0).ofClass(classBuffer)) > 0 && len(c.results) > 0:
		return r.callAs(tensorMethod(c.callee.Method, c.results[0]), c, st)
	}
	return r.callUnknown(c, st)
}

// callAs runs a call of an interface's method by the model of the method that it turned out to be.
func (r *run) callAs(m model, c call, st *state) []outcome {
	if m == modelNone {
		return r.callUnknown(c, st)
	}
	c.callee.Model = m
	return r.callModel(c, st)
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
	case c.at.frame.depth >= r.depth || r.aside(c, st):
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

// deepestAside is how deep calls are followed while no scope is open.
const deepestAside = 3

// aside reports whether a call is too far from any scope to be worth following. A
// callee that has a scope of its own is checked in a run of its own.
func (r *run) aside(c call, st *state) bool {
	if c.at.frame.depth < deepestAside || r.worker != nil || r.openedHere(st) != nil {
		return false
	}
	return !c.from(0).has(func(t ref) bool { return t.obj.class == classFunc || t.obj.class == classScope || t.fate != live })
}
