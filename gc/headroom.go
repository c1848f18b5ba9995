package gc

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensortidy/tensortidy/tracker"
)

// leastHeadroom is the least that Go lets its heap grow between collections.
const leastHeadroom = 4 << 20

var headroom struct {
	sync.Mutex
	sampled atomic.Int64 // when the heap was last read, which is too slow for every close
	dropped atomic.Int64 // what the pool has let go of since the last forced collection
	floor   int64        // the heap without tensors, at its lowest since the last collection
}

// limitHeadroom collects when Go would have, had tensors not been on its heap.
//
// Go lets garbage grow to the size of the live heap, and counts the pool as
// live. A trickle of small garbage would thus slowly double the memory of a loop
// that recycles every tensor. This acts only while tensors are most of the heap,
// when a collection has little to scan. It follows GOGC.
func limitHeadroom() {
	if now()-headroom.sampled.Load() < int64(10*time.Millisecond) || !pace.isRested() || !headroom.TryLock() {
		return
	}
	defer headroom.Unlock()
	headroom.sampled.Store(now())
	tensors, other, percent := readHeap()
	if headroom.floor == 0 || other < headroom.floor {
		headroom.floor = other
	}
	if isOutOfReach(tensors) || percent < 0 || tensors < headroom.floor || other-headroom.floor < max(headroom.floor, leastHeadroom)/100*percent {
		return
	}
	pace.collectIf(forSmallGarbage, false, pace.isRested, func() bool {
		_, headroom.floor, _ = readHeap()
		return true
	})
}

func isOutOfReach(tensors int64) bool {
	return config.Load().LowerBound > max(defaults.LowerBound, tensors)
}

// collectDropped frees what the pool has let go of, if Go's collector is off and never would.
func collectDropped() {
	wanted := func() bool {
		if headroom.dropped.Load() < 16*leastHeadroom {
			return false
		}
		tensors, _, percent := readHeap()
		return percent < 0 && headroom.dropped.Load() > tensors && !isOutOfReach(tensors)
	}
	if wanted() {
		pace.collectIf(forSmallGarbage, false, wanted, func() bool { return false })
	}
}

// readHeap returns the tensors' part of the heap, the rest, and GOGC.
func readHeap() (tensors, other, percent int64) {
	m := readMetrics("/memory/classes/heap/objects:bytes", "/gc/gogc:percent")
	tensors = tracker.HostUsage().Reserved
	return tensors, max(m[0]-tensors, 1), m[1]
}
