package tidyvet

import (
	"go/token"
	"maps"
	"slices"
	"strings"
)

// A cell is an object of some age, or one register of a frame's object.
type cell struct {
	obj *object
	n   int32
}

func cellOf(r ref) cell { return cell{r.obj, int32(r.age)} }

// A state is what may hold at one point of a run. States that differ in their open
// scopes are never merged, so a Close on one path is not taken for one on all.
type state struct {
	cells   map[cell]value
	scopes  []*object // this goroutine's, outermost first; never written once made
	stopped *function // a loop body that has told its iterator to stop
}

func (s *state) clone() *state {
	return &state{maps.Clone(s.cells), s.scopes, s.stopped}
}

func (s *state) set(c cell, v value) {
	if len(v) == 0 {
		delete(s.cells, c)
	} else {
		s.cells[c] = v
	}
}

func (s *state) add(c cell, v value) { s.set(c, s.cells[c].union(v)) }

// weight is the cost of merging s, which grows with the square of each value's length.
func (s *state) weight() (w int) {
	for _, v := range s.cells {
		w += 1 + len(v)*len(v)/512
	}
	return w
}

func (s *state) mergesWith(other *state) bool {
	return s.stopped == other.stopped && slices.Equal(s.scopes, other.scopes)
}

// absorb adds what other may hold, and reports whether that was anything new.
func (s *state) absorb(other *state) (grew bool) {
	for c, v := range other.cells {
		before := s.cells[c]
		if after := before.union(v); len(after) != len(before) {
			s.cells[c], grew = after, true
		}
	}
	return grew
}

// edit changes or drops every ref that there is.
func (s *state) edit(change func(ref) (ref, bool)) {
	for c, v := range s.cells {
		s.set(c, v.edit(change))
	}
}

// holdsDead reports whether any memory that the run saw made holds a ref that is not live.
func (s *state) holdsDead() bool {
	for c, v := range s.cells {
		if c.obj.class == classMemory && v.has(ref.dead) {
			return true
		}
	}
	return false
}

// held returns the refs in f's registers, and in the operands of its defer statements.
func (s *state) held(f *frame) (all value) {
	for c, v := range s.cells {
		if c.obj == f.registers || c.obj.class == classNotes && local(c.obj, f) {
			all = append(all, v...)
		}
	}
	return all
}

func (s *state) innermost() *object {
	if len(s.scopes) == 0 {
		return nil
	}
	return s.scopes[len(s.scopes)-1]
}

// age makes room for what at is about to make.
func (s *state) age(at *site) {
	if !at.made {
		at.made = true
		return
	}
	ages := func(obj *object) bool { return obj.site == at && obj.class <= classUnknown }
	older := func(r ref) (ref, bool) {
		if ages(r.obj) {
			r.age = min(r.age+1, oldest)
		}
		return r, true
	}
	var holders []*object
	for c, v := range s.cells {
		for i := range v {
			if v[i].obj.site == at {
				s.cells[c] = v.edit(older)
				break
			}
		}
		if ages(c.obj) && !slices.Contains(holders, c.obj) {
			holders = append(holders, c.obj)
		}
	}
	for _, obj := range holders {
		for n := int32(oldest); n > 0; n-- {
			s.add(cell{obj, n}, s.cells[cell{obj, n - 1}])
			delete(s.cells, cell{obj, n - 1})
		}
	}
}

// follow returns the refs of v, and of the memory that they lead to through refs that pass.
func (s *state) follow(v value, pass func(ref) bool) (all []ref) {
	seen := map[cell]bool{}
	var visit func(v value)
	visit = func(v value) {
		for _, r := range v {
			if !pass(r) {
				continue
			}
			all = append(all, r)
			if c := cellOf(r); r.memory() && !seen[c] {
				seen[c] = true
				visit(s.cells[c])
			}
		}
	}
	visit(v)
	return all
}

// reach returns every ref that v leads to.
func (s *state) reach(v value) value { return s.follow(v, func(ref) bool { return true }) }

// walk is reach as a scope does it to find survivors.
func (s *state) walk(v value) value {
	return s.follow(v, func(r ref) bool { return !strings.Contains(r.at, skipped) })
}

// contents returns what v is, and the elements of it if it is a collection. It enters no struct.
func (s *state) contents(v value) value {
	return s.follow(v, func(r ref) bool {
		return strings.ReplaceAll(strings.ReplaceAll(r.at, elements, ""), keys, "") == ""
	})
}

// exported is reach through elements and exported fields.
func (s *state) exported(v value) value {
	return s.follow(v, func(r ref) bool {
		for step := range strings.SplitSeq(r.at, "/") {
			if step != "" && !collective(step) && (!token.IsIdentifier(step) || !token.IsExported(step)) {
				return false
			}
		}
		return true
	})
}
