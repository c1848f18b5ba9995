package tidyvet

import "slices"

// use notes that the data of the tensors among refs is read or written at a site.
func (r *run) use(at *site, refs value, st *state) {
	r.borrow(refs.where(ref.tensor))
	r.eachDead(refs, st, func(t ref) {
		home := commonFrame(at, t.ended)
		unless := []excuse{{obj: t.obj}}
		if t.chosen != nil || t.stored != nil {
			unless = append(unless, replaced(t))
		}
		r.report(at, home, "use", useMessage(t, r.lineIn(t.ended, home)), unless...)
	})
}

// useElements notes an access to a []T or a *T, which is a use if T turns out to be a number.
func (r *run) useElements(at *site, pointer value, st *state) {
	r.use(at, pointer.direct().where(ref.isView), st)
}

// useArguments notes what a callee that is not followed reads. In a struct, that is only
// what an encoder would read in silence: the views and slices in its exported fields.
func (r *run) useArguments(c call, st *state) {
	read := st.contents(c.from(0))
	for _, a := range slices.Concat(c.args, c.rest) {
		if a.kind == kindAny {
			read = append(read, st.exported(a.value).where(ref.isView)...)
		}
	}
	r.use(c.at, read, st)
}

func (r *run) checkStockResult(at *site, inputs value, st *state) {
	r.eachDead(inputs, st, func(t ref) {
		home := commonFrame(at, t.ended)
		r.report(at, home, "machine", stockMessage(r.lineIn(t.ended, home)), excuse{obj: t.obj})
	})
}

// checkReturn reports a result that the returning function has itself disposed. A
// struct may well hold a tensor that was disposed on purpose.
func (r *run) checkReturn(at *site, result value, st *state) {
	f, returned := at.frame, st.walk(result)
	if returned.has(func(t ref) bool { return t.obj.class == classScope }) {
		return // it is closed only where the function fails
	}
	parts := result
	if len(at.op.Args) > 1 {
		parts = nil
		for i := range at.op.Args {
			parts = parts.union(result.part(position(i)))
		}
	}
	lost := st.contents(parts).union(returned.where(func(t ref) bool { return t.fate == closed }))
	r.eachDead(lost.where(func(t ref) bool { return t.ended.in(f) != nil }), st, func(t ref) {
		// A clean-up that a flag turns off looks like a Dispose on only some of the paths.
		if t.fate == disposed && returned.has(func(other ref) bool { return other.identity() == t.identity() && other.fate == live }) {
			return
		}
		r.report(at, f, "return", returnMessage(t, r.lineIn(t.ended, f)), excuse{obj: t.obj})
	})
}

// eachDead visits the refs that are not live, and then drops them and their like
// from st, so that only the first use is reported.
func (r *run) eachDead(refs value, st *state, visit func(ref)) {
	for _, dead := range refs {
		if dead.fate != live {
			visit(dead)
			st.edit(func(t ref) (ref, bool) { return t, t.obj != dead.obj || t.ended != dead.ended })
		}
	}
}
