// Package pool keeps idle host buffers by size class.
package pool

import (
	"sync"
	"sync/atomic"
	"time"
)

// Shards is the number of separately locked parts of a Pool.
const Shards = 16

// Pool holds idle buffers of type T and hands out the most recently returned,
// which is the likeliest to be in cache. It allocates nothing itself.
//
// It is safe across goroutines. Callers on different shards share no lock
// until one of them runs dry and borrows from another. A buffer that stays idle
// for one to two periods is dropped.
type Pool[T any] struct {
	drop   func(T)
	period time.Duration
	timer  *time.Timer
	armed  atomic.Bool
	limit  atomic.Int64
	_      [64]byte
	shards [Shards]shard[T]
}

type shard[T any] struct {
	mu     sync.Mutex
	bytes  atomic.Int64
	stacks [classes]stack[T]
	_      [64]byte
}

type stack[T any] struct {
	items []T
	stale int // how many at the bottom have lain untouched for this period
}

// New returns a pool that holds up to limit bytes. It calls drop, with no lock
// held, for every buffer that it lets go of.
func New[T any](limit int64, period time.Duration, drop func(T)) *Pool[T] {
	p := &Pool[T]{drop: drop, period: period}
	p.limit.Store(limit)
	p.timer = time.AfterFunc(time.Hour, p.age)
	p.timer.Stop()
	return p
}

// Get takes a buffer of the class, from the given shard if it has one.
func (p *Pool[T]) Get(shard, class int) (item T, ok bool) {
	size := Size(class)
	for i := range Shards {
		s := &p.shards[(shard+i)%Shards]
		if s.bytes.Load() < size {
			continue
		}
		s.mu.Lock()
		st := &s.stacks[class]
		if n := len(st.items) - 1; n >= 0 {
			item, st.items[n] = st.items[n], item
			st.items, st.stale = st.items[:n], min(st.stale, n)
			s.bytes.Add(-size)
			s.mu.Unlock()
			return item, true
		}
		s.mu.Unlock()
	}
	return item, false
}

// Put stores a buffer, or drops it if the pool is full. atMost is any upper
// bound on what the pool would then hold; while it is within the limit, Put
// need not read the other shards.
func (p *Pool[T]) Put(shard, class int, item T, atMost int64) {
	size := Size(class)
	if limit := p.limit.Load(); atMost > limit && p.Bytes()+size > limit {
		p.drop(item)
		return
	}
	s := &p.shards[shard]
	s.mu.Lock()
	s.stacks[class].items = append(s.stacks[class].items, item)
	s.bytes.Add(size)
	s.mu.Unlock()
	p.arm()
}

// Bytes returns the size of the idle buffers.
func (p *Pool[T]) Bytes() (total int64) {
	for i := range p.shards {
		total += p.shards[i].bytes.Load()
	}
	return total
}

// SetLimit changes the cap and trims the pool to it.
func (p *Pool[T]) SetLimit(limit int64) {
	p.limit.Store(limit)
	p.Trim(limit)
}

// Trim drops buffers, largest first, until at most keep bytes are idle.
func (p *Pool[T]) Trim(keep int64) {
	excess := p.Bytes() - keep
	for class := classes - 1; class >= 0 && excess > 0; class-- {
		size := Size(class)
		for i := range p.shards {
			p.evict(&p.shards[i], class, func(st *stack[T]) int {
				n := int(min(int64(len(st.items)), (max(excess, 0)+size-1)/size))
				excess -= int64(n) * size
				return n
			})
		}
	}
}

func (p *Pool[T]) arm() {
	if !p.armed.Load() && p.armed.CompareAndSwap(false, true) {
		p.timer.Reset(p.period)
	}
}

// age drops what has not been touched since its last run.
func (p *Pool[T]) age() {
	for i := range p.shards {
		for class := range classes {
			p.evict(&p.shards[i], class, func(st *stack[T]) int {
				n := st.stale
				st.stale = len(st.items)
				return n
			})
		}
	}
	p.armed.Store(false)
	if p.Bytes() > 0 {
		p.arm()
	}
}

// evict drops as many of a stack's oldest buffers as count asks for.
func (p *Pool[T]) evict(s *shard[T], class int, count func(*stack[T]) int) {
	if s.bytes.Load() == 0 {
		return
	}
	s.mu.Lock()
	st := &s.stacks[class]
	n := count(st)
	gone := st.items[:n]
	if n > 0 {
		st.items, st.stale = append([]T(nil), st.items[n:]...), max(st.stale-n, 0)
		s.bytes.Add(-int64(n) * Size(class))
	}
	s.mu.Unlock()
	for _, item := range gone {
		p.drop(item)
	}
}
