package tidyvet

import (
	"maps"
	"slices"
)

// An entry is what is known at the start of a block, with one set of open scopes.
type entry struct {
	state   *state
	pending bool
	exits   []outcome // of the latest pass, if the block returns
}

// enter runs f's function until no block has anything new to start from. It takes over st.
func (r *run) enter(f *frame, args []value, st *state) []outcome {
	fn := f.fn
	for i, arg := range args[:min(len(args), fn.Inputs)] {
		st.set(f.cell(reg(i+1)), arg)
	}
	if fn.Yield != 0 {
		st.add(f.cell(fn.Yield), refTo(r.object(object{class: classYield, frame: f})))
	}
	entries := make([][]*entry, len(fn.Blocks))
	entries[0] = []*entry{{state: st, pending: true}}
	for b := 0; b < len(entries) && r.spent <= budget; {
		i := slices.IndexFunc(entries[b], func(e *entry) bool { return e.pending })
		if i < 0 {
			b++
			continue
		}
		e, from := entries[b][i], b
		var ends []*state
		e.pending = false
		ends, e.exits = r.block(f, &fn.Blocks[b], e.state.clone())
		for _, end := range ends {
			for _, edge := range fn.Blocks[from].Edges {
				if next := r.cross(f, from, edge, end); next != nil && arrive(&entries[edge.To], next) {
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
func arrive(entries *[]*entry, st *state) bool {
	for _, e := range *entries {
		if e.state.mergesWith(st) {
			e.pending = e.state.absorb(st) || e.pending
			return e.pending
		}
	}
	*entries = append(*entries, &entry{state: st, pending: true})
	return true
}

func (r *run) block(f *frame, b *block, st *state) (ends []*state, exits []outcome) {
	ends = []*state{st}
	for i := range b.Ops {
		at := r.site(f, &b.Ops[i])
		var next []*state
		for _, st := range ends {
			r.spent += 1 + len(st.cells)/8
			if at.op.Code == opReturn {
				exits = append(exits, r.exit(at, st))
			} else {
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
	r.spent += 1 + len(end.cells)
	st, to := end.clone(), &f.fn.Blocks[e.To]
	maps.DeleteFunc(st.cells, func(c cell, _ value) bool { return c.obj == f.registers && c.n >= int32(to.Fresh) })
	for i := range to.Phis {
		phi := &to.Phis[i]
		v := end.cells[f.cell(phi.Args[slices.Index(to.From, from)])]
		if phi.Tensor {
			v = v.chosenAt(r.site(f, phi))
		}
		st.set(f.cell(phi.Dst), v)
	}
	if call := r.sites[siteKey{f, e.Failed}]; call != nil {
		// A call that failed returned no tensor.
		st.edit(func(t ref) (ref, bool) {
			return t, t.obj.class != classBuffer || t.age > 0 || !t.obj.site.under(call)
		})
	}
	return st
}

func (r *run) exit(at *site, st *state) outcome {
	result := r.results(at.frame, at.op.Args, st)
	if at.op.Stops {
		st.stopped = at.frame.fn
	}
	if !at.op.Failing {
		r.checkReturn(at, result, st)
	}
	r.checkClosed(at.frame, result, st)
	return outcome{st, r.results(at.frame, at.op.Args, st), at.op.Failing}
}

// results is the value of a call that returns regs.
func (r *run) results(f *frame, regs []reg, st *state) value {
	if len(regs) == 1 {
		return st.cells[f.cell(regs[0])]
	}
	return tupleOf(read(f, regs, st)...)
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
	st := exit.state
	r.spent += len(st.cells)
	reached := map[cell]bool{}
	for _, t := range st.reach(r.outliving(f, exit.result, st)) {
		reached[cellOf(t)] = true
	}
	maps.DeleteFunc(st.cells, func(c cell, _ value) bool { return local(c.obj, f) && !reached[c] })
}

// local reports whether obj is memory that f or its callees made.
func local(obj *object, f *frame) bool {
	return obj == f.registers || obj.class != classScope && obj.site.in(f) != nil
}

// outliving returns f's result, and the refs in all memory that f did not make.
func (r *run) outliving(f *frame, result value, st *state) value {
	all := slices.Clone(result)
	for c, v := range st.cells {
		if !local(c.obj, f) {
			all = append(all, v...)
		}
	}
	return all
}
