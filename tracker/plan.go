package tracker

import (
	"cmp"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
)

// plan lists the places in a value of one type through which a buffer can be
// reached. It is empty for a type that cannot reach one.
type plan struct {
	typ    reflect.Type
	slots  []slot
	direct bool // an interface holds such a value itself, not a pointer to it
}

type slotKind uint8

const (
	dataPointer slotKind = iota // a pointer or slice that may point into a buffer
	pointer
	atomicPointer
	slice
	array
	mapping
	emptyInterface
	methodInterface
	atomicValue
	syncMap
	opaque // a function or channel
)

type slot struct {
	offset uintptr
	kind   slotKind
	typ    reflect.Type
	elem   *lazyPlan
	field  *field // the innermost that it lies in; nil if none
	lock   *field // one that may guard it; nil if none
}

// lazyPlan lets a type's plan refer to itself.
type lazyPlan struct {
	typ  reflect.Type
	plan atomic.Pointer[plan]
}

func (l *lazyPlan) get() *plan {
	p := l.plan.Load()
	if p == nil {
		p = planOf(l.typ)
		l.plan.Store(p)
	}
	return p
}

var plans sync.Map // reflect.Type to *plan

func planOf(t reflect.Type) *plan {
	if p, ok := plans.Load(t); ok {
		return p.(*plan)
	}
	p := &plan{typ: t, direct: isDirect(t)}
	for _, s := range appendSlots(nil, t, 0) {
		if leadsAnywhere(s, map[reflect.Type]bool{}) {
			p.slots = append(p.slots, s)
		}
	}
	stored, _ := plans.LoadOrStore(t, p)
	return stored.(*plan)
}

// skipped holds the packages whose values the walk does not enter: they hold no
// tensors of the caller's, and other goroutines write to them.
var skipped = map[string]bool{
	"context": true, "log": true, "log/slog": true, "math/rand": true, "math/rand/v2": true,
	"net": true, "net/http": true, "os": true, "testing": true, "time": true,
	"internal/abi": true, "reflect": true, "runtime": true, "sync": true, "weak": true,
	"github.com/tensortidy/tensortidy/tidy/inspect": true,
}

var (
	syncMapType     = reflect.TypeFor[sync.Map]()
	atomicValueType = reflect.TypeFor[atomic.Value]()
	anchorType      = reflect.TypeFor[Anchor]()
)

func isSkipped(t reflect.Type) bool {
	return t != syncMapType && t != anchorType && (skipped[t.PkgPath()] || t.PkgPath() == anchorType.PkgPath())
}

// appendSlots flattens the structs of a value of type t that lies at offset.
func appendSlots(slots []slot, t reflect.Type, offset uintptr) []slot {
	add := func(kind slotKind, elem reflect.Type) []slot {
		s := slot{offset: offset, kind: kind, typ: t}
		if elem != nil {
			s.elem = &lazyPlan{typ: elem}
		}
		return append(slots, s)
	}
	switch {
	case isSkipped(t) || t.Size() == 0:
		return slots
	case t == syncMapType:
		return add(syncMap, nil)
	case t == atomicValueType:
		return add(atomicValue, nil)
	case t.PkgPath() == "sync/atomic" && strings.HasPrefix(t.Name(), "Pointer["):
		load, _ := t.FieldByName("v")
		offset += load.Offset
		return add(atomicPointer, t.Field(0).Type.Elem().Elem()) // the first field is a [0]*T
	}
	switch t.Kind() {
	case reflect.Struct:
		lock := lockOf(t)
		for i := range t.NumField() {
			if f := t.Field(i); !isTagged(f) {
				first := len(slots)
				slots = appendSlots(slots, f.Type, offset+f.Offset)
				for j := first; j < len(slots); j++ {
					s := &slots[j]
					s.field, s.lock = cmp.Or(s.field, &field{t, f.Name}), cmp.Or(s.lock, lock)
				}
			}
		}
	case reflect.Pointer, reflect.Slice:
		switch {
		case !HasPointers(t.Elem()):
			return add(dataPointer, nil)
		case t.Kind() == reflect.Slice:
			return add(slice, t.Elem())
		}
		return add(pointer, t.Elem())
	case reflect.UnsafePointer:
		return add(dataPointer, nil)
	case reflect.Array:
		return add(array, t.Elem())
	case reflect.Map:
		return add(mapping, t.Elem())
	case reflect.Interface:
		if t.NumMethod() == 0 {
			return add(emptyInterface, nil)
		}
		return add(methodInterface, nil)
	case reflect.Func:
		return add(opaque, nil)
	case reflect.Chan:
		return add(opaque, t.Elem())
	}
	return slots
}

// leadsAnywhere reports whether following s could end at anything but a dead end.
func leadsAnywhere(s slot, seen map[reflect.Type]bool) bool {
	if s.elem == nil || s.kind == atomicPointer && !HasPointers(s.elem.typ) {
		return true
	}
	next := []reflect.Type{s.elem.typ}
	if s.kind == mapping {
		next = append(next, s.typ.Key())
	}
	for _, t := range next {
		if seen[t] {
			continue
		}
		seen[t] = true
		for _, inner := range appendSlots(nil, t, 0) {
			if leadsAnywhere(inner, seen) {
				return true
			}
		}
	}
	return false
}

// HasPointers reports whether values of type t hold pointers, and so must not
// be stored in a buffer.
func HasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return t.Len() > 0 && HasPointers(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if HasPointers(t.Field(i).Type) {
				return true
			}
		}
		return false
	}
	return t.Kind() > reflect.Complex128
}
