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
	hostPool = pool.New(policy.DefaultCacheLimit, 10*time.Second, dropRecord)

	// reserved is the host memory that is a buffer or idle in the pool.
	reserved, peakReserved atomic.Int64
)

func init() { policy.SetCacheLimit = hostPool.SetLimit }

// hostRecord returns memory for a buffer: idle memory, which is dirty, if it can.
func hostRecord(shard uint8, size int64, checked bool) (r *record, reused bool, err error) {
	class := pool.Class(size)
	if !checked {
		if r, ok := hostPool.Get(int(shard), class); ok {
			return r, true, nil
		}
	}
	if err := policy.Miss(size, true); err != nil {
		return nil, false, err
	}
	if checked {
		return newRecord(pages.New(size), guarded), false, nil
	}
	return pooledRecord(class), false, nil
}

// pooledRecord aligns its memory to 16 bytes, as Go does for any size but 24.
// Gonum's sums depend on that in their last bits.
func pooledRecord(class int) *record {
	size := pool.Size(class)
	return newRecord(make([]byte, size, (size+15)&^15), class)
}

// anchorRecord returns memory for an Anchor. A checked one is never reused, so
// it can remember where its buffer was disposed.
func anchorRecord(shard uint8, checked bool) *record {
	if !checked {
		if r, ok := hostPool.Get(int(shard), 0); ok {
			return r
		}
		return pooledRecord(0)
	}
	return newRecord(make([]byte, pool.MinSize), guarded)
}

func newRecord(mem []byte, class int) *record {
	p := &mem[0]
	r := &record{
		base: uintptr(unsafe.Pointer(p)), span: uintptr(len(mem)), class: class,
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

// Scratch lends use size bytes of dirty host memory. They are no buffer, so no
// limit can refuse them.
func Scratch(size int64, use func([]byte)) {
	shard, class := int(shardOf(thisThread())), pool.Class(size)
	r, ok := hostPool.Get(shard, class)
	if !ok {
		r = pooledRecord(class)
	}
	defer func() { hostPool.Put(shard, class, r, reserved.Load()) }()
	use(r.bytes()[:size])
}
