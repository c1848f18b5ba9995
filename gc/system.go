package gc

import (
	"errors"
	"fmt"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

// system is all that the package asks of the outside, so that tests can fake it.
type system struct {
	uptime  func() time.Duration
	process func() (process, error)
	machine func() (physical, swap int64, err error) // swap at the most that it can grow to
	groups  func() ([]group, error)                  // the cgroups of the process that have limits
}

// process is what the system says of this one.
type process struct {
	rss, unreclaimable int64
	mapped, mappable   int64  // its address space and the limit on that, or zeros
	mapLimit           string // what sets that limit

	// lazyFree, if not nil, returns a part of unreclaimable that is not. It is slow.
	lazyFree func() int64
}

var sys = func() *atomic.Pointer[system] {
	s, started := thisSystem(), time.Now()
	s.uptime = func() time.Duration { return time.Since(started) }
	p := new(atomic.Pointer[system])
	p.Store(&s)
	return p
}()

// unread returns the error for a figure that failed or is not positive, and otherwise nil.
func unread(what string, n int64, err error) error {
	if err != nil {
		return fmt.Errorf("gc: cannot read %s: %w", what, err)
	}
	if n <= 0 {
		return fmt.Errorf("gc: cannot read %s: the system reports %d", what, n)
	}
	return nil
}

func readProcess() (process, error) { return readProcessFor(noLimit) }

// readProcessFor may count too much as unreclaimable, if so many more bytes are then still no pressure.
func readProcessFor(more int64) (process, error) {
	p, err := sys.Load().process()
	if err := unread("the resident set size", p.rss, err); err != nil {
		return process{}, err
	}
	if p.lazyFree != nil {
		if capacity, _ := readCapacity(); levelOf(share{p.unreclaimable + more, max(capacity, 1)}.fraction()) > Normal {
			p.unreclaimable = max(p.unreclaimable-p.lazyFree(), 0)
		}
	}
	return p, nil
}

// limits are those of the machine and the cgroups.
type limits struct {
	physical, swap int64
	groups         []group
}

type detection struct {
	limits
	err error
	by  *system
	at  time.Duration
}

var detected atomic.Pointer[detection]

// readLimits remembers what it detects for a second: a container can be resized, but a
// training loop should not read a dozen files on every step. With an error it has what it could read.
func readLimits() (limits, error) {
	s := sys.Load()
	if d := detected.Load(); d != nil && d.by == s && s.uptime()-d.at < time.Second {
		return d.limits, d.err
	}
	physical, swap, err := s.machine()
	groups, groupsErr := s.groups()
	if groupsErr != nil {
		groupsErr = fmt.Errorf("gc: cannot read the cgroup's memory limit (set gc.Capacity instead): %w", groupsErr)
	}
	d := &detection{limits{physical, swap, groups}, errors.Join(unread("physical memory", physical, err), groupsErr), s, s.uptime()}
	detected.Store(d)
	return d.limits, d.err
}

func readCapacity() (int64, error) {
	if set := config.Load().Capacity; set > 0 {
		return set, nil
	}
	l, err := readLimits()
	if err != nil {
		return 0, err
	}
	capacity := l.physical
	for _, g := range l.groups {
		capacity = min(capacity, g.limit)
	}
	return capacity, nil
}

func readMetrics(names ...string) []int64 {
	samples, values := make([]metrics.Sample, len(names)), make([]int64, len(names))
	for i, name := range names {
		samples[i].Name = name
	}
	metrics.Read(samples)
	for i, s := range samples {
		values[i] = int64(s.Value.Uint64())
	}
	return values
}

// freeHeap returns the address space that Go's heap has and does not use.
func freeHeap() int64 {
	m := readMetrics("/memory/classes/heap/free:bytes", "/memory/classes/heap/released:bytes")
	return m[0] + m[1]
}

// softLimitShare returns how much of GOMEMLIMIT a collection would not free. The live heap
// is as the last collection found it, and the idle pool is known to be a part of it now.
func softLimitShare(idle int64) share {
	m := readMetrics("/gc/gomemlimit:bytes", "/gc/heap/live:bytes", "/memory/classes/total:bytes",
		"/memory/classes/heap/objects:bytes", "/memory/classes/heap/unused:bytes", "/memory/classes/heap/free:bytes", "/memory/classes/heap/released:bytes")
	limit, live, beside := m[0], m[1], m[2]-m[3]-m[4]-m[5]-m[6]
	return share{max(live, idle) + beside, max(limit, 1)}
}
