package gc

import (
	"sync/atomic"

	"github.com/tensortidy/tensortidy/internal/gauge"
	"github.com/tensortidy/tensortidy/internal/registry"
)

var caches struct {
	list  registry.List[func(Level)]
	asked atomic.Int64 // the Level that the runtime has met and not yet passed on
}

// RegisterCache has trim called whenever memory should be given back, until
// unregister is called. It should drop more at a higher level.
//
// Adaptive and Emergency call it directly. When the runtime meets pressure by
// itself it is in the middle of an operation, so it calls trim later, on the
// next goroutine to close a scope. If a scope can close while the cache is
// locked, trim must use TryLock.
func RegisterCache(trim func(Level)) (unregister func()) {
	if trim == nil {
		panic("gc: RegisterCache of a nil function")
	}
	return caches.list.Add(trim)
}

func trimCaches(level Level) {
	for trim := range caches.list.All() {
		trim(level)
	}
}

func askCachesToTrim(level Level) { gauge.Raise(&caches.asked, int64(level)) }

func trimCachesIfAsked() {
	if caches.asked.Load() == int64(Normal) {
		return
	}
	if level := Level(caches.asked.Swap(int64(Normal))); level != Normal {
		trimCaches(level)
	}
}
