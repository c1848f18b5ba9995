package model

import (
	"runtime/debug"
	"slices"
	"sync"
)

// limits has the memory limits that are in force, of which Go is given the least. The first is the program's own.
var limits struct {
	sync.Mutex
	all []int64
}

// withMemoryLimit calls fn with Go's memory limit at most limit. Calls may overlap.
func withMemoryLimit(limit int64, fn func() error) error {
	limits.Lock()
	if len(limits.all) == 0 {
		limits.all = append(limits.all, debug.SetMemoryLimit(-1))
	}
	limits.all = append(limits.all, limit)
	debug.SetMemoryLimit(slices.Min(limits.all))
	limits.Unlock()
	defer func() {
		limits.Lock()
		defer limits.Unlock()
		i := 1 + slices.Index(limits.all[1:], limit)
		limits.all = slices.Delete(limits.all, i, i+1)
		debug.SetMemoryLimit(slices.Min(limits.all))
		if len(limits.all) == 1 {
			limits.all = nil
		}
	}()
	return fn()
}
