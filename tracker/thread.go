package tracker

import (
	"runtime/debug"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/petermattis/goid"

	"github.com/tensortidy/tensortidy/internal/pool"
)

// thread is the stack of scopes that one goroutine has open.
type thread struct {
	top   atomic.Pointer[Scope]
	id    atomic.Int64
	shard uint8

	// Only the goroutine itself touches these.
	starved         bool // an allocation has failed
	traps, trapsWas bool // faults panic; and whether they did before
	_               [64]byte
}

// entry finds a goroutine's thread. A thread whose first scope came from a
// callback is always closed, and is held strongly. Any other is held weakly,
// so that a goroutine can end without closing it.
type entry struct {
	id     int64
	strong *thread
	weak   weak.Pointer[thread]
}

func (e *entry) thread() *thread {
	if e.strong != nil {
		return e.strong
	}
	return e.weak.Value()
}

type bucket struct {
	mu      sync.Mutex
	entries []entry
	_       [96]byte
}

var (
	buckets   [512]bucket
	nextShard atomic.Uint32

	// idleThreads gives a new goroutine the shard that last ran on its processor.
	idleThreads = sync.Pool{New: func() any {
		return &thread{shard: uint8(nextShard.Add(1) % pool.Shards)}
	}}
)

func bucketOf(id int64) *bucket { return &buckets[uint64(id)%uint64(len(buckets))] }

func (b *bucket) find(id int64) *thread {
	for i := range b.entries {
		if e := &b.entries[i]; e.id == id {
			if t := e.thread(); t != nil {
				return t
			}
		}
	}
	return nil
}

// thisThread returns the calling goroutine's thread, or nil if it has no scope.
func thisThread() *thread {
	id := goid.Get()
	b := bucketOf(id)
	b.mu.Lock()
	t := b.find(id)
	b.mu.Unlock()
	return t
}

// joinThread returns the calling goroutine's thread, and whether it made one.
func joinThread(callback bool) (t *thread, made bool) {
	id := goid.Get()
	b := bucketOf(id)
	b.mu.Lock()
	if t = b.find(id); t == nil {
		t, made = idleThreads.Get().(*thread), true
		e := entry{id: id, strong: t}
		if !callback {
			// Closed scopes point at a used thread, and would keep it reachable.
			shard := t.shard
			idleThreads.Put(t)
			t = &thread{shard: shard}
			e = entry{id: id, weak: weak.Make(t)}
		}
		if t.id.Load() != id {
			t.id.Store(id)
		}
		b.entries = append(b.entries, e)
	}
	b.mu.Unlock()
	return t, made
}

// forgetThread removes the entry of t, or with a nil t one that was collected.
func forgetThread(id int64, t *thread) {
	b := bucketOf(id)
	b.mu.Lock()
	for i := range b.entries {
		if e := &b.entries[i]; e.id == id && e.thread() == t {
			last := len(b.entries) - 1
			*e, b.entries[last] = b.entries[last], entry{}
			b.entries = b.entries[:last]
			break
		}
	}
	b.mu.Unlock()
}

// leave ends the thread once its first scope has closed.
func (t *thread) leave() {
	id := t.id.Load()
	forgetThread(id, t)
	if id == goid.Get() {
		if t.traps {
			debug.SetPanicOnFault(t.trapsWas)
		}
		t.starved, t.traps = false, false
	}
}

// innermost returns the open scope that new buffers belong to, or nil.
func (t *thread) innermost() *Scope {
	if t == nil {
		return nil
	}
	s := t.top.Load()
	for s != nil && s.isClosed() {
		s = s.prev
	}
	return s
}

// shardOf returns the shard of the calling goroutine, whose thread is t.
func shardOf(t *thread) uint8 {
	if t != nil {
		return t.shard
	}
	return uint8(uint64(goid.Get()) % pool.Shards)
}
