package tidyvet

import (
	"slices"
	"strings"
)

type class uint8

const (
	classBuffer  class = iota // a tensor's memory
	classMemory               // a variable, array, map or channel that the run saw made
	classUnknown              // memory that was filled elsewhere; it may be a tensor
	classScope
	classFunc
	classType  // the dynamic type of an interface
	classYield // marks an iterator's yield
	classTrait // marks a node or a machine
	classMark  // marks an option
	classFrame // holds a frame's registers
	classNotes // holds what the run keeps on the side
)

// An object stands for everything of its sort that one site makes. Objects are
// interned, so they compare by address.
type object struct {
	class  class
	site   *site // nil if it was there before the run
	name   string
	parent *object // the unknown memory that it was loaded from
	depth  int     // the number of such parents
	frame  *frame  // of a classFrame or classYield
	callee callee  // of a classFunc
	trait  trait   // of a classTrait
	scalar bool    // a buffer with no dimensions
}

// oldest is the age of every object that its site has made more than once since.
// The younger ages are one object each, which tells a loop's state from the next.
const oldest = 2

type fate uint8

const (
	live fate = iota
	swept
	disposed
	closed
)

// A ref is a reference to an object. What is known of a buffer is in each ref to it
// and not in the object, so that where two paths meet, each brings its own.
type ref struct {
	at     string // the path to this ref, in the value that holds it
	obj    *object
	age    uint8
	offset string // the path to what it points at, in obj

	view  bool    // a view or a slice, which Dispose and Own ignore
	plain bool    // what is computed from it is not tracked
	owner *object // a scope
	fate  fate
	ended *site // what gave it that fate

	stored *site // what wrote it to the memory that it is in
	chosen *site // what picked it from several, so that other refs to obj may mean another
}

// An identity is an object of one age.
type identity struct {
	obj *object
	age uint8
}

func (r ref) identity() identity { return identity{r.obj, r.age} }

func (r ref) dead() bool { return r.fate != live }

func (r ref) isView() bool { return r.view }

// tensor reports whether r can be a tensor, or a view or slice of one.
func (r ref) tensor() bool { return r.obj.class == classBuffer || r.obj.class == classUnknown }

// memory reports whether r can point to more references.
func (r ref) memory() bool {
	return r.obj.class == classMemory || r.obj.class == classUnknown && !r.view
}

// A value is the set of refs that a register or an object may hold. It is never
// written once made.
type value []ref

// deepestPath ends the growth of a value that a loop wraps in itself.
const deepestPath = 8

func refTo(obj *object) value { return value{{obj: obj}} }

func (v value) union(w value) value {
	if len(v) == 0 {
		return w
	}
	if len(v) == len(w) && (&v[0] == &w[0] || slices.Equal(v, w)) {
		return v
	}
	v = slices.Clip(v)
	for _, r := range w {
		if !slices.Contains(v, r) {
			v = append(v, r)
		}
	}
	return v
}

// edit returns v with each ref changed by change, or dropped if that returns false.
func (v value) edit(change func(ref) (ref, bool)) value {
	var edited value
	differs := false
	for i, before := range v {
		r, keep := change(before)
		if !differs && keep && r == before {
			continue
		}
		if !differs {
			edited, differs = slices.Clone(v[:i]), true
		}
		if keep && !slices.Contains(edited, r) {
			edited = append(edited, r)
		}
	}
	if !differs {
		return v
	}
	return edited
}

func (v value) where(keep func(ref) bool) value {
	return v.edit(func(r ref) (ref, bool) { return r, keep(r) })
}

func (v value) has(wanted func(ref) bool) bool { return slices.ContainsFunc(v, wanted) }

// direct returns what v itself refers to, and not its fields.
func (v value) direct() value { return v.where(func(r ref) bool { return r.at == "" }) }

func (v value) ofClass(c class) value {
	return v.where(func(r ref) bool { return r.at == "" && r.obj.class == c })
}

// below returns a value that has v at path.
func (v value) below(path string) value {
	return v.edit(func(r ref) (ref, bool) {
		r.at = path + r.at
		return r, strings.Count(r.at, "/") <= deepestPath
	})
}

// part returns what v has at path.
func (v value) part(path string) value {
	return v.edit(func(r ref) (ref, bool) {
		var found bool
		r.at, found = strings.CutPrefix(r.at, path)
		return r, found
	})
}

// views returns views of the tensors that v is.
func (v value) views() value {
	return v.edit(func(r ref) (ref, bool) {
		r.view = true
		return r, r.at == "" && r.tensor()
	})
}

func (v value) chosenAt(s *site) value {
	return v.edit(func(r ref) (ref, bool) {
		r.chosen = s
		return r, true
	})
}

func (v value) storedAt(s *site) value {
	return v.edit(func(r ref) (ref, bool) {
		r.stored = s
		if r.chosen != nil && s != nil {
			r.chosen = s
		}
		return r, true
	})
}

func tupleOf(parts ...value) (tuple value) {
	for i, part := range parts {
		tuple = tuple.union(part.below(position(i)))
	}
	return tuple
}
