// Package weakmap keeps notes on objects that have no field for them.
package weakmap

import (
	"runtime"
	"sync"
	"weak"
)

// Map holds one V for each K, until that K is collected. A V must not reach its
// K, or neither ever is. The zero Map is ready, and safe across goroutines.
type Map[K, V any] struct{ entries sync.Map }

// Find returns the key's value, or nil if it has none.
func (m *Map[K, V]) Find(key *K) *V {
	v, _ := m.entries.Load(weak.Make(key))
	value, _ := v.(*V)
	return value
}

// Get returns the key's value, which starts as a zero V.
func (m *Map[K, V]) Get(key *K) *V {
	if v := m.Find(key); v != nil {
		return v
	}
	handle := weak.Make(key)
	v, loaded := m.entries.LoadOrStore(handle, new(V))
	if !loaded {
		runtime.AddCleanup(key, func(h weak.Pointer[K]) { m.entries.Delete(h) }, handle)
	}
	return v.(*V)
}
