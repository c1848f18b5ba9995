package gc

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/tracker"
)

// leastHeadroom is the least that Go lets its heap grow between collections.
const leastHeadroom = 4 << 20

var headroom struct {
	next     atomic.Int64 // the time of the next check
	checking sync.Mutex
	floor    int64 // the heap without tensors, at its lowest since the last collection
}

// limitHeadroom collects when Go would have, had tensors not been on its heap.
//
// Go lets garbage grow to the size of the live heap, and counts the pool as
// live. A trickle of small garbage would thus slowly double the memory of a loop
// that recycles every tensor. This acts only while tensors are most of the heap,
// when a collection has little to scan. It follows GOGC, and rests as AsNeeded does.
func limitHeadroom() {
	start := sys.Load().uptime()
	if int64(start) < headroom.next.Load() || !headroom.checking.TryLock() {
		return
	}
	defer headroom.checking.Unlock()
	headroom.next.Store(int64(start + 10*time.Millisecond))
	tensors, other, percent := readHeap()
	if headroom.floor == 0 || other < headroom.floor {
		headroom.floor = other
	}
	if percent < 0 || tensors < headroom.floor || other-headroom.floor < max(headroom.floor, leastHeadroom)/100*percent {
		return
	}
	runtime.GC()
	_, headroom.floor, _ = readHeap()
	end := sys.Load().uptime()
	headroom.next.Store(int64(end + restFactor*(end-start)))
	logs.Get().Debug("gc: collected small garbage", "before", other, "after", headroom.floor, "took", end-start)
}

// readHeap returns the tensors' part of the heap, the rest, and GOGC.
func readHeap() (tensors, other, percent int64) {
	s := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/gogc:percent"}}
	metrics.Read(s)
	tensors = tracker.HostUsage().Reserved
	return tensors, max(int64(s[0].Value.Uint64())-tensors, 1), int64(s[1].Value.Uint64())
}
