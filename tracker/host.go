package tracker

import (
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"
	"weak"

	"github.com/tensortidy/tensortidy/internal/gauge"
	"github.com/tensortidy/tensortidy/internal/pages"
	"github.com/tensortidy/tensortidy/internal/policy"
	"github.com/tensortidy/tensortidy/internal/pool"
)

var (
	hostPool *pool.Pool[*record]

	// reserved is the host memory that is a buffer or idle in the pool.
	reserved, peakReserved atomic.Int64
)

func init() {
	hostPool = pool.New(10*time.Second, evict, func() bool {
		totals.host.NextPeriod()
		hostPool.Shed(excess(0))
		return totals.host.Recent() > totals.host.Value()
	})
	pool.HostHas = hostPool.Has
}

// excess returns how many idle bytes must go if a new buffer of size bytes is to be made. They may
// take the reserved bytes to half as much again as the recent peak of the live ones. What live
// buffers waste never costs the pool the bytes that it needs to reach that peak again.
func excess(size int64) int64 {
	const leastRoom = 16 << 20
	peak, all := totals.host.Recent(), reserved.Load()
	if size > 0 {
		peak, all = max(peak, totals.host.Value()+size), all+pool.Round(size)
	}
	over := all - peak - max(peak/2, leastRoom)
	if over <= 0 {
		return 0
	}
	toPeak := max(peak-totals.host.Value()-size, 0)
	return min(over, hostPool.Bytes()-toPeak-toPeak/4)
}

// hostRecord returns memory for a buffer: idle memory, which is dirty, if it can.
func hostRecord(shard uint8, size int64, checked bool) (r *record, reused bool, err error) {
	if !checked {
		if r, ok := idleRecord(shard, size); ok {
			return r, true, nil
		}
	}
	if err := policy.Current().GrowingHost(size, widestGap); err != nil {
		return nil, false, err
	}
	if checked {
		return newRecord(pages.New(size), true), false, nil
	}
	return pooledRecord(size), false, nil
}

// idleRecord returns idle memory, or else makes room within the budget for new memory.
// It wastes a larger buffer only to save dropping one.
func idleRecord(shard uint8, size int64) (*record, bool) {
	if r, ok := hostPool.Get(int(shard), size); ok {
		return r, true
	}
	over := excess(size)
	if over <= 0 && !policy.Current().IsTight() {
		return nil, false
	}
	r, ok := hostPool.GetLarger(int(shard), size)
	if !ok {
		hostPool.Shed(over)
	}
	return r, ok
}

// pooledRecord aligns its memory to 16 bytes, as Go does for any size but 24.
// Gonum's sums depend on that in their last bits.
func pooledRecord(size int64) *record {
	rounded := pool.Round(size)
	mem := make([]byte, rounded, (rounded+15)&^15)
	if rounded-size >= 32<<10 { // Go has touched them if it had to clear them
		pages.Discard(mem[size:])
	}
	return newRecord(mem, false)
}

// recycle makes r's memory idle, if the pool may hold that much.
func recycle(shard uint8, r *record) {
	all, limit := reserved.Load(), policy.Current().CacheLimit()
	if all > limit && hostPool.Bytes()+int64(r.span) > limit {
		dropRecord(r)
		return
	}
	hostPool.Put(int(shard), int64(r.span), r)
	if over := excess(0); over > 0 {
		hostPool.Shed(over)
	}
}

// anchorRecord returns memory for an Anchor. A checked one is never reused, so
// it can remember where its buffer was disposed.
func anchorRecord(shard uint8, checked bool) *record {
	if !checked {
		if r, ok := hostPool.Get(int(shard), pool.MinSize); ok {
			return r
		}
		return pooledRecord(pool.MinSize)
	}
	return newRecord(make([]byte, pool.MinSize), true)
}

func newRecord(mem []byte, guarded bool) *record {
	p := &mem[0]
	r := &record{
		base: uintptr(unsafe.Pointer(p)), span: uintptr(len(mem)), guarded: guarded,
		memory: weak.Make(p), pinned: unsafe.Pointer(p),
	}
	indexFor(r).insert(r)
	runtime.AddCleanup(p, bury, r)
	gauge.Raise(&peakReserved, reserved.Add(int64(r.span)))
	return r
}

// dropRecord leaves memory that is no buffer to the collector.
func dropRecord(r *record) {
	r.pinned = nil
	reserved.Add(-int64(r.span))
}

// evict drops an idle record. Its pages go at once, since the next collection may be far off.
func evict(r *record) {
	if r.span >= 32<<10 { // a smaller one shares Go's spans, and is soon used again
		pages.Discard(r.bytes())
	}
	policy.Current().Dropped(int64(r.span))
	dropRecord(r)
}

// Scratch lends use size bytes of dirty host memory. They are no buffer, so no
// limit can refuse them.
func Scratch(size int64, use func([]byte)) {
	totals.host.Expect(totals.host.Value() + size)
	shard := shardOf(thisThread())
	r, ok := idleRecord(shard, size)
	if !ok {
		r = pooledRecord(size)
	}
	defer recycle(shard, r)
	use(r.bytes()[:size])
}
