package tidyvet

import "slices"

func (r *run) open(c call, st *state) *object {
	s := r.object(object{class: classScope, site: c.at})
	if !slices.Contains(st.scopes, s) { // as it is after a defer in a loop
		st.scopes = append(slices.Clip(st.scopes), s)
	}
	return s
}

// inScope runs Tidy or Do.
func (r *run) inScope(c call, st *state) (outcomes []outcome) {
	parent, hasParent := r.option(c, parentOption, st)
	heir := st.innermost()
	if hasParent {
		heir = nil
		for _, p := range parent.ofClass(classScope) {
			heir = p.obj
		}
	}
	results := []kind{kindNone}
	if c.callee.Model == modelTidy && len(c.results) > 0 {
		results = []kind{c.results[0], kindNone}
	}
	s := r.object(object{class: classScope, site: c.at})
	for _, body := range boundCalls(call{at: c.at, fn: c.arg(0), args: []argument{{refTo(s), kindOther}}, results: results}) {
		fn := r.lib.functions[body.callee.Name]
		if fn == nil {
			continue
		}
		inside := st.clone()
		r.open(c, inside)
		var ends []outcome
		for _, exit := range r.callFunction(body, fn, inside) {
			end := ending{scope: s, at: c.at, home: r.frame(c.at, fn), failing: exit.failing, heir: heir, sparesAll: results[0] == kindSealed}
			ends = append(ends, r.close(end, exit.result, exit.state)...)
		}
		outcomes = append(outcomes, r.likely(ends)...)
	}
	if len(outcomes) == 0 {
		return []outcome{{state: st, result: r.unknownResults(c, false, st)}}
	}
	return merged(outcomes)
}

func (r *run) closeCall(c call, st *state) []outcome {
	scopes := c.arg(0).ofClass(classScope)
	i := slices.IndexFunc(st.scopes, func(s *object) bool { return scopes.has(func(t ref) bool { return t.obj == s }) })
	if i < 0 {
		r.handOver(scopes) // it is closed already, or is another goroutine's
		return c.returning(nil, st)
	}
	s := st.scopes[i]
	if s.site.op.Call.Optional {
		// Whatever decided to open it may decide to close it.
		r.excused[excuse{obj: s}] = true
	}
	home := commonFrame(s.site, c.at)
	return r.likely(r.close(ending{scope: s, at: c.at, home: home, failing: r.unwinding || c.at.failing(home)}, nil, st))
}

// An ending is one way in which a scope closes.
type ending struct {
	scope     *object
	at        *site
	home      *frame // the scope's own function
	failing   bool
	heir      *object // the scope that gets the survivors
	sparesAll bool
}

func (r *run) close(e ending, result value, st *state) []outcome {
	outcomes := []outcome{{state: st}}
	if deferred := st.cells[cell{obj: e.scope}]; len(deferred) > 0 {
		delete(st.cells, cell{obj: e.scope})
		for _, c := range boundCalls(call{at: e.at, fn: deferred}) {
			var next []outcome
			for _, o := range outcomes {
				next = append(next, r.dispatch(c, o.state)...)
			}
			outcomes = next
		}
	}
	for i, o := range outcomes {
		outcomes[i] = outcome{o.state, r.settle(e, result, o.state), e.failing}
	}
	return outcomes
}

// settle decides the fate of the buffers of a scope and of those below it, and returns result as it is then.
func (r *run) settle(e ending, result value, st *state) value {
	i := slices.Index(st.scopes, e.scope)
	if i < 0 {
		return result
	}
	ending := st.scopes[i:]
	st.scopes = st.scopes[:i]
	survivors := r.spared(result, st)
	decide := func(t ref) (ref, bool) {
		switch {
		case t.fate != live || !slices.Contains(ending, t.owner):
		case e.sparesAll:
			t.owner = nil
		case survivors[t.identity()]:
			t.owner = e.heir
		default:
			t.fate, t.ended = closed, e.at
		}
		return t, true
	}
	st.edit(decide)
	r.checkEscapes(e, func(t ref) bool { return t.fate != live && t.fate != disposed && slices.Contains(ending, t.owner) }, st)
	return result.edit(decide)
}

// receiver returns the scope that a method is called on. One of unknown origin is the caller's.
func (r *run) receiver(c call) *object {
	if scopes := c.arg(0).ofClass(classScope); len(scopes) > 0 {
		return scopes[0].obj
	}
	return r.ambient
}

func (r *run) sweep(c call, st *state) {
	s, kept := r.receiver(c), r.spared(c.arg(-1), st)
	st.edit(func(t ref) (ref, bool) {
		if t.owner == s && t.fate == live && !kept[t.identity()] {
			t.fate, t.ended = swept, c.at
		}
		return t, true
	})
	r.checkShared(c.at, st)
}

func (r *run) own(c call, st *state) {
	s, isNamed := r.receiver(c), named(c.variadic(), st)
	st.edit(func(t ref) (ref, bool) {
		if (t.owner == nil || t.owner == r.ambient) && t.fate == live && isNamed(t) {
			t.owner = s
		}
		return t, true
	})
}

// handOver notes that code which is not followed may close the scopes among refs.
func (r *run) handOver(refs value) {
	for _, s := range refs {
		if s.obj.class == classScope {
			r.handed[s.obj] = true
		}
	}
}

// checkClosed reports each scope that f opened after the operation with some Order, and
// that nothing can close when held is all that f has: its result, or its registers as a loop turns.
func (r *run) checkClosed(f *frame, after int, held value, st *state) {
	for _, s := range st.scopes {
		if opened := s.site.in(f); opened == nil || opened.op.Order <= after || r.handed[s] || outlives(s, f, held, st) {
			continue
		}
		r.report(s.site, f, "open", func(string) string { return openMessage }, excuse{obj: s})
		st.scopes = slices.DeleteFunc(slices.Clone(st.scopes), func(open *object) bool { return open == s })
	}
}

// openedHere returns the innermost scope, if the run saw it opened.
func (r *run) openedHere(st *state) *object {
	if s := st.innermost(); s != r.ambient {
		return s
	}
	return nil
}

// homeOf returns the function of the scope s, as seen from a site in that scope.
func homeOf(s *object, at *site) *frame {
	for inner := at; inner != nil; inner = inner.frame.call {
		if inner.frame.call == s.site {
			return inner.frame
		}
	}
	return commonFrame(s.site, at)
}

func (r *run) checkStep(at *site, st *state) {
	if s := r.openedHere(st); s != nil {
		r.report(at, homeOf(s, at), "step", stepMessage)
	}
}

// checkYield reports whether c calls an iterator's yield in a scope that the iterator opened.
func (r *run) checkYield(c call, st *state) bool {
	s := r.openedHere(st)
	if s == nil {
		return false
	}
	marks := c.fn.ofClass(classYield).where(func(y ref) bool { return s.site.in(y.obj.frame) != nil })
	if len(marks) == 0 {
		return false
	}
	home := homeOf(s, c.at)
	if !r.here(s.site) && !marks.has(func(y ref) bool { return y.obj.frame.fn.Yield != 0 }) {
		home = marks[0].obj.frame.call.frame // its own package could not tell that it is an iterator
	}
	r.report(c.at, home, "yield", yieldMessage)
	return true
}
