package tidyvet

import "slices"

// An option is held as a value with its argument at one of these paths.
const (
	backingOption = "backing option/"
	reuseOption   = "reuse option/"
	unsafeOption  = "unsafe option/"
	parentOption  = "parent option/"
)

// option returns what the call's last argument has for one option.
func (r *run) option(c call, path string, st *state) (v value, given bool) {
	v = r.load(c.at, c.arg(-1), elements, st).part(path)
	return v.where(func(t ref) bool { return t.obj.class != classMark }), len(v) > 0
}

// tracked reports whether what is computed from v may be tracked. A tensor of unknown origin is taken to be.
func tracked(v value) bool {
	tensors := v.direct().where(ref.tensor)
	return len(tensors) == 0 || tensors.has(func(t ref) bool { return !t.plain })
}

// buffer makes a buffer that belongs to the innermost scope. The caller has aged its site.
func (r *run) buffer(o object, st *state) value {
	o.class = classBuffer
	return value{{obj: r.object(o), owner: st.innermost()}}
}

// unowned makes a tensor whose memory no scope will dispose. The caller has aged at.
func (r *run) unowned(at *site, plain bool) value {
	return value{{obj: r.object(object{class: classBuffer, site: at, name: "unowned"}), view: true, plain: plain}}
}

func (r *run) callTensor(c call, st *state) []outcome {
	m := c.callee.Model
	if m == modelInspect {
		return c.returning(nil, st)
	}
	r.useArguments(c, st)
	var result value
	switch m {
	case modelView:
		result = c.from(0).views()
	case modelData:
		result = c.arg(0).views().where(func(t ref) bool { return !t.obj.scalar })
	case modelConvert:
		shared, _ := r.inPlace(c, st)
		result = shared.views()
	case modelNew, modelPlain:
		result = r.construct(c, st)
	case modelAllocate:
		st.age(c.at)
		result = r.buffer(object{site: c.at}, st)
	case modelOperation, modelReduce:
		return []outcome{{state: st, result: r.operate(c, st)}}
	case modelMaterialize:
		result = c.arg(0).where(func(t ref) bool { return !t.view || t.plain })
		if len(result) < len(c.arg(0)) {
			st.age(c.at)
			result = result.union(r.buffer(object{site: c.at}, st))
		}
	case modelIntoFirst, modelIntoSecond, modelIntoThird:
		result = c.arg(int(m - modelIntoFirst))
	case modelBacking:
		result = c.arg(0).union(r.mark()).below(backingOption)
	case modelReuse:
		result = c.arg(0).union(r.mark()).below(reuseOption)
	case modelUnsafe:
		result = r.mark().below(unsafeOption)
	}
	return c.returning(result, st)
}

func (r *run) construct(c call, st *state) value {
	st.age(c.at)
	plain := c.callee.Model == modelPlain
	backing, backed := r.option(c, backingOption, st)
	if shared := backing.views(); len(shared) > 0 {
		return shared.edit(func(t ref) (ref, bool) {
			t.plain = plain
			return t, true
		})
	}
	if backed || plain {
		return r.unowned(c.at, plain)
	}
	return r.buffer(object{site: c.at}, st)
}

func (c call) firstTensor() value {
	if i := slices.IndexFunc(c.args, func(a argument) bool { return a.direct().has(ref.tensor) }); i >= 0 {
		return c.arg(i)
	}
	return nil
}

// inPlace returns the operand that an operation's options make its result.
func (r *run) inPlace(c call, st *state) (result value, ok bool) {
	if result, ok = r.option(c, reuseOption, st); ok {
		return result, true
	}
	if _, unsafe := r.option(c, unsafeOption, st); unsafe {
		return c.firstTensor(), true
	}
	return nil, false
}

// operate returns all the results of an operation.
func (r *run) operate(c call, st *state) value {
	result, inPlace := r.inPlace(c, st)
	if !inPlace {
		st.age(c.at)
		if result = r.unowned(c.at, true); tracked(c.firstTensor()) {
			scalar := c.callee.Model == modelReduce && c.args[len(c.args)-1].kind == kindNone
			result = r.buffer(object{site: c.at, scalar: scalar}, st)
		}
	}
	if len(c.results) <= 1 {
		return result
	}
	return tupleOf(slices.Repeat([]value{result}, len(c.results)-1)...) // the last is an error
}

// spared returns the objects that a scope's walk of v finds. A node leads to what
// its graph holds, and so may anything unknown.
func (r *run) spared(v value, st *state) map[identity]bool {
	reached := st.walk(v)
	if reached.has(func(t ref) bool { return t.obj.class == classTrait || t.obj.class == classUnknown && !t.view }) {
		reached = append(reached, st.cells[r.graph()]...)
	}
	found := map[identity]bool{}
	for _, t := range reached {
		found[t.identity()] = true
	}
	return found
}

func (r *run) keep(v value, st *state) value {
	r.excuse(st.walk(v.where(func(t ref) bool { return t.chosen != nil && t.chosen.op.Code != opPhi && t.fate == live })))
	kept := r.spared(v, st)
	release := func(t ref) (ref, bool) {
		if kept[t.identity()] && t.fate == live {
			t.owner = nil
		}
		return t, true
	}
	st.edit(release)
	return v.edit(release)
}

func (r *run) track(v value, st *state) value {
	reached := r.spared(v, st)
	start := func(t ref) (ref, bool) {
		t.plain = t.plain && !reached[t.identity()]
		return t, true
	}
	st.edit(start)
	return v.edit(start)
}

// named returns a test for the refs to the tensors that Dispose or Own takes from args.
func named(args []argument, st *state) func(ref) bool {
	var tensors value
	for _, a := range args {
		tensors = tensors.union(st.contents(a.value).where(func(t ref) bool {
			return !t.view && (t.obj.class == classBuffer || t.obj.class == classUnknown && a.kind == kindTensor)
		}))
	}
	return func(t ref) bool {
		return tensors.has(func(n ref) bool {
			if n.chosen != nil {
				return n.identity() == t.identity() && n.chosen == t.chosen
			}
			return n.identity() == t.identity() && (n.age < oldest || n.stored == t.stored)
		})
	}
}

func (r *run) dispose(at *site, args []argument, st *state) {
	isNamed := named(args, st)
	st.edit(func(t ref) (ref, bool) {
		if t.fate == live && isNamed(t) {
			t.fate, t.ended = disposed, at
		}
		return t, true
	})
	r.checkLent(at, st)
}

func (r *run) freeVars(c call, st *state) {
	for _, variable := range c.rest {
		r.dispose(c.at, []argument{{r.load(c.at, variable.value, "", st), kindOther}}, st)
		r.store(c.at, variable.value, "", nil, true, st)
	}
}
