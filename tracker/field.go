package tracker

import (
	"reflect"
	"strings"
	"sync"
)

// field is a field of a struct type.
type field struct {
	of   reflect.Type
	name string
}

func (f *field) String() string {
	if f.of.Name() == "" {
		return "field " + f.name
	}
	return "field " + f.name + " of " + f.of.String()
}

func isTagged(f reflect.StructField) bool { return f.Tag.Get("tidy") == "-" }

// isGorgonias reports whether a function or channel of type t, found in a field, is one
// that Gorgonia put there. Those are its arithmetic and its signals, and hold no tensor.
func isGorgonias(t reflect.Type, in *field) bool {
	const prefix = "gorgonia.org/"
	return in != nil && strings.HasPrefix(in.of.PkgPath(), prefix) && (t.PkgPath() == "" || strings.HasPrefix(t.PkgPath(), prefix))
}

// lockOf returns a field of the struct type t that is a lock, or nil. No rule says
// which fields a lock guards, so the walk takes it to guard them all.
func lockOf(t reflect.Type) *field { return lockSearch{}.in(t) }

// lockSearch holds the types that a search has entered.
type lockSearch map[reflect.Type]bool

func (seen lockSearch) in(t reflect.Type) *field {
	for i := range t.NumField() {
		if f := t.Field(i); !isTagged(f) && seen.isLock(f.Type, f.Anonymous) {
			return &field{t, f.Name}
		}
	}
	return nil
}

// isLock reports whether t is a lock, holds locks and nothing else, or is embedded
// and so lends its lock to the struct around it.
func (seen lockSearch) isLock(t reflect.Type, embedded bool) bool {
	switch t {
	case reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.Cond]():
		return true
	}
	if t.Kind() == reflect.Interface {
		return isLocker(t)
	}
	if seen[t] || t.Size() == 0 || isSkipped(t) || t == syncMapType {
		return false
	}
	if isLocker(t) && !embedsLocker(t) {
		return true
	}
	seen[t] = true
	defer delete(seen, t)
	switch t.Kind() {
	case reflect.Pointer, reflect.Array, reflect.Slice, reflect.Map:
		return seen.isLock(t.Elem(), embedded)
	case reflect.Struct:
		return (embedded || t.NumField() == 1) && seen.in(t) != nil
	}
	return false
}

// isLocker reports whether a variable of type t, which is no pointer, has Lock and Unlock.
func isLocker(t reflect.Type) bool {
	if t.Kind() != reflect.Interface {
		t = reflect.PointerTo(t)
	}
	return t.Implements(reflect.TypeFor[sync.Locker]())
}

// embedsLocker reports whether t may have those methods only from the lock of its own fields.
func embedsLocker(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for f := range t.Fields() {
		if f.Anonymous && (isLocker(f.Type) || f.Type.Kind() == reflect.Pointer && isLocker(f.Type.Elem())) {
			return true
		}
	}
	return false
}
