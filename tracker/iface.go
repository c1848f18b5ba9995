package tracker

import (
	"reflect"
	"unsafe"
)

// This file relies on an interface being two words, the second of which is a
// pointer to the value or, for a type shaped like a pointer, the value itself.

func dataWord(v any) unsafe.Pointer { return (*[2]unsafe.Pointer)(unsafe.Pointer(&v))[1] }

// isDirect reports whether t is such a type. Only then is the word of its zero value nil.
func isDirect(t reflect.Type) bool {
	return t.Size() == unsafe.Sizeof(uintptr(0)) && t.Kind() != reflect.Interface && dataWord(reflect.Zero(t).Interface()) == nil
}

// loadMethodInterface reads an interface that has methods. They all share one layout.
func loadMethodInterface(p unsafe.Pointer) any { return *(*interface{ method() })(p) }
