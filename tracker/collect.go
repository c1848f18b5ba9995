package tracker

import (
	"runtime"
	"sync"
	"time"
)

// reaping lets Collect wait for a cleanup that has already begun.
var reaping sync.RWMutex

// Collect runs Go's collector. When it returns, every weakly held buffer that
// was unreachable has been freed and counted.
func Collect() {
	start := time.Now()
	ownPin().mem.Store(nil)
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
