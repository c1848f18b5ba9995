package model

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
)

// This file keeps the garbage of building and planning small.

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

// freeGarbage gives garbage back to the system. With thoroughly it collects twice, since one collection can miss a large object:
// Go takes any word of a goroutine that it has interrupted for a pointer, and in 32 bits such a word often points into one.
func freeGarbage(thoroughly bool) {
	if thoroughly {
		runtime.GC()
	}
	debug.FreeOSMemory()
}

var isCollecting atomic.Bool

// collectSoon starts a collection if one is cheap for what it may free. Go would wait until the garbage was as large as the
// weights, which are on its heap too. But they hold no pointers, and so add next to nothing to a collection's work.
func collectSoon() {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}, {Name: "/gc/gogc:percent"}}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	all, live, scanned, percent := value(0), value(1), value(2), value(3)
	const least = 4 << 20
	isMostlyNumbers := live > 4*max(scanned, least) // otherwise Go's own pace will do
	if isMostlyNumbers && percent > 0 && all-live > max(scanned/4, least)*percent/100 && !isCollecting.Swap(true) {
		go func() {
			runtime.GC()
			isCollecting.Store(false)
		}()
	}
}
