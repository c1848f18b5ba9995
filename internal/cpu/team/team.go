// Package team shares the parts of a job between the calling goroutine and helpers.
//
// The caller starts at once and takes whatever no helper has, so it never waits for
// one to be scheduled. Helpers exist only while jobs keep coming, and yield to any
// other goroutine between jobs. If one then has to wait, jobs are not shared for a while.
package team

import (
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
)

// Job is work whose parts write different memory.
type Job interface {
	// Do carries out a part. It must not depend on what scratch holds.
	Do(part int, scratch []byte)
}

// most is the most workers that a job has. Worker 0 is its caller.
const most = 64

// Grain is the least work that is worth a part, in cycles. Tests lower it.
var Grain = 10_000

// callers counts the goroutines that are in a job of several parts.
var callers atomic.Int32

// Size returns how many workers a job of so many cycles should be cut up for.
func Size(cycles int) int {
	if cycles < 2*Grain || board.crowded.Load() > 0 && board.crowded.Add(-int64(cycles)) > 0 {
		return 1
	}
	return max(min(cycles/Grain, runtime.GOMAXPROCS(0), most), 1)
}

// Parts returns how many parts to cut so many equal units of work into.
func Parts(units, cycles int) int { return min(units, PartsFor(Size(cycles), cycles)) }

// PartsFor returns a few parts for each of the workers that Size gave, so that one who comes late still helps.
func PartsFor(workers, cycles int) int {
	if workers == 1 {
		return 1
	}
	return workers * min(cycles/Grain/workers, 8)
}

// Range returns the units of one of so many parts.
func Range(part, parts, units int) (from, to int) {
	each, rest := units/parts, units%parts
	return part*each + min(part, rest), (part+1)*each + min(part+1, rest)
}

// Run carries out every part of job, each with so many bytes of scratch. If one
// panics or faults, Run panics with that once no other is running.
func Run(job Job, parts, scratchBytes int) {
	workers := 1
	if parts > 1 {
		others := int(callers.Add(1)) - 1
		defer callers.Add(-1)
		workers = min(parts, runtime.GOMAXPROCS(0)-others, most)
	}
	if workers < 2 {
		s := Borrow(scratchBytes)
		for part := range parts {
			job.Do(part, s.Bytes(scratchBytes))
		}
		s.Release()
		return
	}
	c := crews.Get().(*crew)
	c.open(job, parts, workers, scratchBytes)
	defer c.close()
	c.work(0)
}

// crew is one job's workers.
type crew struct {
	seats   atomic.Uint64 // a bit for each worker that nobody is yet
	working sync.RWMutex  // a helper holds it for reading
	failure atomic.Pointer[any]

	job                   Job
	workers, scratchBytes int
	notice                *atomic.Pointer[crew]
	shares                [most]share
}

// share is the parts that a worker takes first. In jobs on the same data it then
// finds its part in its own cache.
type share struct {
	_       [64]byte
	next    atomic.Int64
	end     int64
	scratch *Scratch
}

var crews = sync.Pool{New: func() any { return new(crew) }}

func (c *crew) open(job Job, parts, workers, scratchBytes int) {
	c.job, c.workers, c.scratchBytes = job, workers, scratchBytes
	for w := workers - 1; w >= 0; w-- {
		from, to := Range(w, workers, parts)
		s := &c.shares[w]
		s.next.Store(int64(from))
		s.end, s.scratch = int64(to), Borrow(scratchBytes)
	}
	seats := uint64(1)<<workers - 2
	c.seats.Store(seats)
	c.notice = post(c, seats)
}

// work takes parts from the worker's own share, and then from the others.
func (c *crew) work(worker int) {
	scratch := c.shares[worker].scratch.Bytes(c.scratchBytes)
	for i := range c.workers {
		s := &c.shares[(worker+i)%c.workers]
		for s.next.Load() < s.end {
			if part := s.next.Add(1) - 1; part < s.end {
				c.job.Do(int(part), scratch)
			}
		}
	}
}

// join has a helper work, in the seat of its own number if that is free.
func (c *crew) join(helper int) {
	if c.seats.Load() == 0 || !c.working.TryRLock() {
		return
	}
	defer c.working.RUnlock()
	defer func() {
		if p := recover(); p != nil {
			failure := p
			c.failure.CompareAndSwap(nil, &failure)
		}
	}()
	for seats := c.seats.Load(); seats != 0; seats = c.seats.Load() {
		if seats>>helper&1 == 0 {
			helper = bits.TrailingZeros64(seats)
		}
		if c.seats.CompareAndSwap(seats, seats&^(1<<helper)) {
			c.work(helper)
			return
		}
	}
}

func (c *crew) close() {
	c.seats.Store(0)
	if c.notice != nil {
		c.notice.Store(nil)
	}
	// The last part is nearly always about to end, and waking from a wait takes longer.
	const patience = 20_000
	for tries := 0; !c.working.TryLock(); tries++ {
		if tries == patience {
			c.working.Lock()
			break
		}
	}
	for w := range c.workers {
		c.shares[w].scratch.Release()
		c.shares[w].scratch = nil
	}
	c.job = nil
	failure := c.failure.Swap(nil)
	c.working.Unlock()
	crews.Put(c)
	if failure != nil {
		panic(*failure)
	}
}
