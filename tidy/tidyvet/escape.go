package tidyvet

import "slices"

// An escape is a way from memory that outlives a scope to one of its buffers.
type escape struct {
	from   cell
	first  ref   // in that memory
	buffer ref   // at the end of the way
	by     *site // the store that completed the way
}

// escapes returns the ways to a lost ref from each cell that is not home's own.
func (r *run) escapes(home *frame, lost func(ref) bool, st *state) (all []escape) {
	for c, v := range st.cells {
		if c != r.lent() && (c.obj.class != classMemory && c.obj.class != classUnknown || local(c.obj, home)) {
			continue
		}
		for _, first := range v {
			seen := map[cell]bool{}
			var visit func(t ref, by *site, depth int)
			visit = func(t ref, by *site, depth int) {
				switch {
				case t.stored.in(home) == nil || c == r.lent() && depth > 0:
				case depth == 1 && t.stored.op.Code == opAppend && t.stored.op.Text != "":
					// In list = append(list, t), a later append to the list is not to blame.
					by = t.stored
				default:
					by = later(by, t.stored)
				}
				if lost(t) && by != nil {
					all = append(all, escape{c, first, t, by})
				}
				if next := cellOf(t); t.memory() && local(t.obj, home) && !seen[next] {
					seen[next] = true
					for _, inner := range st.cells[next] {
						visit(inner, by, depth+1)
					}
				}
			}
			visit(first, nil, 0)
		}
	}
	return all
}

func (r *run) checkEscapes(e ending, lost func(ref) bool, st *state) {
	// What holds the scope itself knows when its tensors end, so only a later use of them is a fault.
	all := slices.DeleteFunc(r.escapes(e.home, lost, st), func(way escape) bool {
		return way.from != r.lent() && st.cells[way.from].has(func(t ref) bool { return t.obj == e.scope })
	})
	for _, way := range all {
		if !e.failing || way.by.failing(e.home) {
			r.reportEscape(way, e.home, e.home.call == e.scope.site)
		}
	}
	forget(all, st)
}

// checkShared reports what a Sweep takes from other goroutines. A stale variable
// is no fault yet, since the loop may write it again.
func (r *run) checkShared(sweep *site, st *state) {
	var shared []escape
	for f := sweep.frame; ; f = f.call.frame {
		for _, way := range r.escapes(f, func(t ref) bool { return t.ended == sweep }, st) {
			if way.by.op.Code == opSend || way.by.starts() {
				r.reportEscape(way, commonFrame(way.by, sweep), false)
				shared = append(shared, way)
			}
		}
		if f.call == nil {
			break
		}
	}
	forget(shared, st)
}

// checkLent reports what a Dispose takes from a goroutine that has not been waited for.
// It leaves out those that the disposing goroutine did not start, whose waits it cannot follow.
func (r *run) checkLent(dispose *site, st *state) {
	for _, t := range st.cells[r.lent()] {
		if t.ended == dispose && (r.worker == nil || t.stored != r.worker && t.stored.under(r.worker)) {
			home := commonFrame(t.stored, dispose)
			r.report(t.stored, home, "go", lentMessage(t, r.lineIn(dispose, home)), excuse{obj: t.obj}, excuse{obj: t.obj, stored: t.stored})
		}
	}
}

// starts reports whether s starts a goroutine.
func (s *site) starts() bool {
	return s.op.Code == opGo || s.op.Call != nil && s.op.Call.Callee.Model == modelSpawn
}

func (r *run) reportEscape(way escape, home *frame, canReturn bool) {
	category, message := "store", storeMessage(way, canReturn)
	if way.by.op.Code == opSend {
		category, message = "send", sendMessage(way.buffer)
	} else if way.by.starts() {
		category, message = "go", goMessage(way.buffer)
	}
	r.report(way.by, home, category, message, excuse{obj: way.buffer.obj}, excuse{obj: way.first.obj, stored: way.first.stored})
}

// forget drops what has escaped from all but the scope's own variables, so that no later use is reported as well.
func forget(ways []escape, st *state) {
	if len(ways) == 0 {
		return
	}
	st.edit(func(t ref) (ref, bool) {
		return t, t.fate == live || t.stored == nil || !slices.ContainsFunc(ways, func(w escape) bool { return w.buffer.obj == t.obj })
	})
}
