package gc

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tensortidy/tensortidy/internal/gauge"
)

var caches struct {
	sync.Mutex
	list  []*func(Level)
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
	caches.Lock()
	defer caches.Unlock()
	caches.list = append(caches.list, &trim)
	return func() {
		caches.Lock()
		defer caches.Unlock()
		caches.list = slices.DeleteFunc(caches.list, func(p *func(Level)) bool { return p == &trim })
	}
}

func trimCaches(level Level) {
	caches.Lock()
	list := slices.Clone(caches.list)
	caches.Unlock()
	for _, trim := range list {
		(*trim)(level)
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
