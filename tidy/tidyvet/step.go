package tidyvet

import (
	"slices"
	"strings"
)

// step runs one operation. It takes over st, and returns the states that can follow.
func (r *run) step(at *site, st *state) []*state {
	o, f := at.op, at.frame
	if o.Code == opCall {
		return r.callOp(at, st)
	}
	if o.Code == opAlloc || o.Code == opAppend {
		st.age(at)
	}
	args := read(f, o.Args, st)
	switch o.Code {
	case opLoad, opStore:
		r.useElements(at, args[0], st)
	case opAppend:
		r.useElements(at, args[0].union(args[1]), st)
	}
	var result value
	switch o.Code {
	case opAlloc:
		if result = refTo(r.object(object{class: classMemory, site: at})); o.Tensor {
			result = r.unowned(at, true)
		}
	case opGlobal:
		result = refTo(r.object(object{class: classUnknown, name: o.Text}))
	case opFunc:
		result = r.closure(o.Call.Callee, args)
	case opBox:
		result = args[0].union(value{{obj: r.object(object{class: classType, name: o.Text}), offset: o.Path}})
	case opAddress:
		result = address(args[0], o.Path)
	case opField:
		result = r.field(args[0], o.Path)
	case opTuple:
		result = tupleOf(args...)
	case opLoad:
		result = r.load(at, args[0], o.Path, st).union(r.traitMark(r.lib.fields[o.Text]))
	case opStore:
		r.store(at, args[0], o.Path, args[1], o.Clears, st)
	case opAppend:
		result = r.appended(at, args[0], args[1], st)
	case opUse:
		r.use(at, slices.Concat(args...), st)
	case opSend:
		r.send(at, args[0], args[1], st)
	case opReceive:
		result = r.receive(at, args[0], st)
	case opWait:
		r.waitOn(args, st)
	case opClose:
		r.signal(args[0])
	case opGo:
		c := prepare(at, st)
		return []*state{r.spawn(at, st, func(st *state) []outcome { return r.dispatch(c, st) })}
	case opDefer:
		r.postpone(at, st)
	}
	release(at, st)
	assign(at, result, st)
	return []*state{st}
}

// release empties the registers that are read for the last time at a site.
func release(at *site, st *state) {
	for _, n := range at.op.Last {
		delete(st.cells, at.frame.cell(n))
	}
}

func assign(at *site, result value, st *state) {
	if !at.op.Unread {
		st.set(at.frame.cell(at.op.Dst), result)
	}
}

func (r *run) closure(c callee, bound []value) value {
	fn := r.object(object{class: classFunc, callee: c, depth: len(bound)})
	return refTo(fn).union(tupleOf(bound...).below(bindings(c)))
}

// bindings is the path to what a function value has bound.
func bindings(c callee) string {
	return strings.NewReplacer("/", ".", skipped, "_").Replace(c.Name) + "/"
}

func address(pointer value, path string) value {
	return pointer.edit(func(p ref) (ref, bool) {
		if p.memory() {
			p.offset += path
		}
		return p, p.at == "" && p.obj.class <= classUnknown && strings.Count(p.offset, "/") <= deepestPath
	})
}

// deepestUnknown ends a loop that follows pointers through unknown memory.
const deepestUnknown = 6

// widestUnknown is how many unknown objects one load follows, since a loop that
// walks a tree would otherwise meet every path down to deepestUnknown.
const widestUnknown = 8

// unknownPart returns what the unknown object of t had at path before the run wrote there.
func (r *run) unknownPart(t ref, path string) value {
	if t.obj.depth == deepestUnknown {
		return nil
	}
	part := r.object(object{class: classUnknown, site: t.obj.site, parent: t.obj, name: path, depth: t.obj.depth + 1})
	return value{{obj: part, age: t.age, chosen: t.chosen}}
}

// field returns the part of a struct or array that is at path.
func (r *run) field(v value, path string) value {
	part := v.part(path)
	if len(part.direct()) > 0 {
		return part
	}
	for _, t := range v {
		if rest, ok := strings.CutPrefix(path, t.at); ok && t.obj.class == classUnknown && !t.view {
			part = part.union(r.unknownPart(t, rest))
		}
	}
	return part
}

func (r *run) load(at *site, pointer value, path string, st *state) (v value) {
	unknowns := 0
	for _, p := range pointer.direct().where(ref.memory) {
		c, full := cellOf(p), p.offset+path
		part := r.field(st.cells[c], full)
		if p.obj.class == classUnknown && len(part.direct()) == 0 && unknowns < widestUnknown {
			unknowns++
			initial := r.unknownPart(p, "*"+full)
			part = part.union(initial)
			if at.op.Tensor {
				st.add(c, initial.chosenAt(nil).below(full)) // so that a Dispose of it is seen at the next load
			}
		}
		if p.chosen != nil || collective(full) {
			part = part.chosenAt(at)
		}
		v = v.union(part.storedAt(nil))
	}
	return v
}

// collective reports whether path stands for many elements.
func collective(path string) bool { return strings.Contains(path, "[") }

// store replaces what is at path where that is one known place, and otherwise adds
// to it. A store of nil is taken to clear the place that was meant, and any store
// to replace what is already disposed.
func (r *run) store(at *site, pointer value, path string, v value, clears bool, st *state) {
	targets := pointer.direct().where(ref.memory)
	if targets.has(func(p ref) bool { return p.obj.class == classUnknown }) {
		r.use(at, v.direct().where(ref.dead), st)
	}
	for _, p := range targets {
		c, full := cellOf(p), p.offset+path
		exact := len(targets) == 1 && p.chosen == nil && p.age < oldest && !collective(full)
		if clears && !exact {
			r.excuse(st.reach(st.cells[c].part(full)))
		}
		if collective(full) {
			for _, t := range st.cells[c].part(full).where(ref.dead) {
				r.excused[replaced(t)] = true
			}
		}
		others := st.cells[c].where(func(t ref) bool {
			return !strings.HasPrefix(t.at, full) || !exact && !clears && t.fate == live
		})
		st.set(c, others.union(v.storedAt(at).below(full)))
	}
}

// appended always makes a new array, so a store of the result is what lets it out.
func (r *run) appended(at *site, slice, more value, st *state) value {
	var before value
	for _, p := range slice.direct().where(ref.memory) {
		before = before.union(st.cells[cellOf(p)].part(p.offset + elements))
		if p.obj.class == classUnknown {
			before = before.union(r.unknownPart(p, "*"+p.offset+elements))
		}
	}
	return r.collection(at, before.union(r.load(at, more, elements, st).storedAt(at)), st)
}

// collection makes an array with the given elements. The caller has aged at.
func (r *run) collection(at *site, contents value, st *state) value {
	array := r.object(object{class: classMemory, site: at})
	st.set(cell{obj: array}, contents.below(elements))
	return refTo(array)
}
