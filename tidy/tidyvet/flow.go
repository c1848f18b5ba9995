package tidyvet

import (
	"maps"
	"slices"
)

// An entry is what is known at the start of a block, with one set of open scopes.
type entry struct {
	state   *state
	failing bool // it came by an edge that gives up
	pending bool
	exits   []outcome // of the latest pass, if the block returns
}

// enter runs f's function until no block has anything new to start from. It takes over st.
func (r *run) enter(f *frame, args []value, st *state) []outcome {
	fn := f.fn
	for i, arg := range args[:min(len(args), fn.Inputs)] {
		st.set(f.cell(reg(i+1)), arg)
	}
	yield := fn.Yield
	if yield == 0 && len(args) == fn.Inputs && len(args) > 0 && r.loopBody(args[len(args)-1]) != nil {
		yield = reg(fn.Inputs)
	}
	if yield != 0 {
		st.add(f.cell(yield), refTo(r.object(object{class: classYield, frame: f})))
	}
	entries := make([][]*entry, len(fn.Blocks))
	entries[0] = []*entry{{state: st, pending: true}}
	for b := 0; b < len(entries) && r.spent <= budget; {
		i := slices.IndexFunc(entries[b], func(e *entry) bool { return e.pending })
		if i < 0 {
			b++
			continue
		}
		r.spent += len(entries[b]) / 2
		e, from := entries[b][i], b
		var ends []*state
		e.pending = false
		ends, e.exits = r.block(f, &fn.Blocks[b], e.failing, e.state.clone())
		for _, end := range ends {
			for _, edge := range fn.Blocks[from].Edges {
				if next := r.cross(f, from, edge, end); next != nil && arrive(&entries[edge.To], edge.GivesUp, next) {
					b = min(b, edge.To)
				}
			}
		}
	}
	var exits []outcome
	for _, e := range slices.Concat(entries...) {
		exits = append(exits, e.exits...)
	}
	exits = merged(exits)
	for _, exit := range exits {
		r.leave(f, exit)
	}
	return exits
}

// arrive merges st into a block's entries, and reports whether the block must run again.
func arrive(entries *[]*entry, failing bool, st *state) bool {
	for _, e := range *entries {
		if e.failing == failing && e.state.mergesWith(st) {
			e.pending = e.state.absorb(st) || e.pending
			return e.pending
		}
	}
	*entries = append(*entries, &entry{state: st, failing: failing, pending: true})
	return true
}

func (r *run) block(f *frame, b *block, failing bool, st *state) (ends []*state, exits []outcome) {
	ends = []*state{st}
	for i := range b.Ops {
		at := r.site(f, &b.Ops[i])
		var next []*state
		for _, st := range ends {
			r.spent += 1 + len(st.cells)/8
			switch at.op.Code {
			case opReturn:
				exits = append(exits, r.exit(at, failing || at.op.Failing, st))
			case opDeferred:
				next = append(next, r.runDeferred(f, failing || at.op.Failing, st)...)
			default:
				next = append(next, r.step(at, st)...)
			}
		}
		ends = next
	}
	return ends, exits
}

// cross returns the state after an edge from the block at index from, or nil if it cannot be taken.
func (r *run) cross(f *frame, from int, e edge, end *state) *state {
	if len(end.cells[f.cell(e.NilScope)].ofClass(classScope)) > 0 {
		return nil
	}
	r.spent += 1 + end.weight()
	st, to := end.clone(), &f.fn.Blocks[e.To]
	for i := range to.Phis {
		phi := &to.Phis[i]
		v := end.cells[f.cell(phi.Args[slices.Index(to.From, from)])]
		if phi.Tensor {
			v = v.chosenAt(r.site(f, phi))
		}
		st.set(f.cell(phi.Dst), v)
	}
	maps.DeleteFunc(st.cells, func(c cell, _ value) bool { return c.obj == f.registers && !to.reads(reg(c.n)) })
	if e.To <= from {
		r.checkClosed(f, to.After, st.held(f), st)
	}
	if len(to.From) > 1 && st.holdsDead() {
		// Memory that this path has dropped must not merge with what another path still uses.
		garbage := unreached(f, st.held(f), st)
		maps.DeleteFunc(st.cells, func(c cell, _ value) bool { return garbage[c] && c.obj.class == classMemory })
	}
	if call := r.sites[siteKey{f, e.Failed}]; call != nil {
		// A call that failed returned no tensor.
		st.edit(func(t ref) (ref, bool) {
			return t, t.obj.class != classBuffer || t.age > 0 || !t.obj.site.under(call)
		})
	}
	return st
}

func (r *run) exit(at *site, failing bool, st *state) outcome {
	result := results(at, st)
	if at.op.Stops {
		st.stopped = at.frame.fn
	}
	if !failing || at.op.Checked {
		r.checkReturn(at, result, st)
	}
	r.checkClosed(at.frame, 0, result, st)
	return outcome{st, results(at, st), failing}
}

// results is the value of a call that ends with the return at a site.
func results(at *site, st *state) value {
	values := read(at.frame, at.op.Args, st)
	if len(values) == 1 {
		return values[0]
	}
	return tupleOf(values...)
}

func read(f *frame, regs []reg, st *state) []value {
	values := make([]value, len(regs))
	for i, n := range regs {
		values[i] = st.cells[f.cell(n)]
	}
	return values
}

// leave drops f's registers, and the memory that only they reached.
func (r *run) leave(f *frame, exit outcome) {
	r.spent += len(exit.state.cells)
	garbage := unreached(f, exit.result, exit.state)
	maps.DeleteFunc(exit.state.cells, func(c cell, _ value) bool { return garbage[c] })
}

// local reports whether obj is memory that f or its callees made.
func local(obj *object, f *frame) bool {
	return obj == f.registers || obj.class != classScope && obj.site.in(f) != nil
}

// unreached returns the cells of f's that nothing leads to once it has returned result.
func unreached(f *frame, result value, st *state) map[cell]bool {
	garbage := map[cell]bool{}
	memory := 0
	for c := range st.cells {
		if local(c.obj, f) {
			garbage[c] = true
			if c.obj != f.registers {
				memory++
			}
		}
	}
	var mark func(v value)
	mark = func(v value) {
		for i := 0; i < len(v) && memory > 0; i++ {
			if c := cellOf(v[i]); garbage[c] {
				delete(garbage, c)
				memory--
				mark(st.cells[c])
			}
		}
	}
	mark(result)
	for c, v := range st.cells {
		if memory > 0 && !garbage[c] {
			mark(v)
		}
	}
	return garbage
}

// outlives reports whether anything refers to obj once f has returned result.
func outlives(obj *object, f *frame, result value, st *state) bool {
	refers := func(t ref) bool { return t.obj == obj }
	garbage := unreached(f, result, st)
	for c, v := range st.cells {
		if !garbage[c] && v.has(refers) {
			return true
		}
	}
	return result.has(refers)
}
