package tracker

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensortidy/tensortidy/internal/policy"
)

var (
	// collecting keeps one Collect's search out of another's collection. Reading
	// a weak pointer while the collector marks would keep its memory alive.
	collecting  sync.Mutex
	collections atomic.Int64 // begun
	epoch       atomic.Int64 // ended

	// reaping lets Collect wait for a cleanup that has already begun.
	reaping sync.RWMutex
)

// Collect runs Go's collector. When it returns, every weakly held buffer that
// was unreachable has been freed and counted.
func Collect() {
	unpin(nil)
	before := collections.Load()
	collecting.Lock()
	defer collecting.Unlock()
	if collections.Load() != before {
		return // one began and ended while this call waited
	}
	collections.Add(1)
	start := time.Now()
	runtime.GC()
	for _, x := range [...]*index{&small, &large} {
		x.each(func(r *record) {
			if r.owner.Load() != nil && r.memory.Value() == nil {
				reap(r)
			}
		})
	}
	reaping.Lock()
	defer reaping.Unlock()
	epoch.Add(1)
	policy.Current().Collected(Bytes())
	broadcast(Event{Kind: Collection, Elapsed: time.Since(start)})
}

// bury is the cleanup of a record's memory.
func bury(r *record) {
	reap(r)
	indexFor(r).remove(r)
}

// reap retires the buffer, if there is one, of a record whose memory is gone.
func reap(r *record) {
	reaping.RLock()
	defer reaping.RUnlock()
	if n := r.lock(); n != nil {
		n.retire(r, byCollector)
		n.unlock()
		n.report(release(r, n, byCollector))
	}
}
