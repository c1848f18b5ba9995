package gc

import (
	"fmt"
	"os"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/process"

	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tracker"
)

// system is all that the package asks of the outside, so that tests can fake it.
type system struct {
	uptime      func() time.Duration
	rss         func() (int64, error)
	physical    func() (int64, error)
	swap        func() (int64, error)
	cgroupLimit func() (int64, error) // zero if there is none
}

var sys = func() *atomic.Pointer[system] {
	started := time.Now()
	p := new(atomic.Pointer[system])
	p.Store(&system{
		uptime: func() time.Duration { return time.Since(started) },
		rss: func() (int64, error) {
			info, err := (&process.Process{Pid: int32(os.Getpid())}).MemoryInfo()
			if err != nil {
				return 0, err
			}
			return int64(info.RSS), nil
		},
		physical: func() (int64, error) {
			info, err := mem.VirtualMemory()
			if err != nil {
				return 0, err
			}
			return int64(info.Total), nil
		},
		swap: func() (int64, error) {
			info, err := mem.SwapMemory()
			if err != nil {
				return 0, err
			}
			return int64(info.Total), nil
		},
		cgroupLimit: func() (int64, error) { return cgroupLimit(os.DirFS("/")) },
	})
	return p
}()

// positive rejects the zero that gopsutil gives for a figure that it did not find.
func positive(what string, read func() (int64, error)) (int64, error) {
	n, err := read()
	if err != nil {
		return 0, fmt.Errorf("gc: cannot read %s: %w", what, err)
	}
	if n <= 0 {
		return 0, fmt.Errorf("gc: cannot read %s: the system reports %d", what, n)
	}
	return n, nil
}

func readRSS() (int64, error) { return positive("the resident set size", sys.Load().rss) }

type detection struct {
	by       *system
	at       time.Duration
	capacity int64
}

var detected atomic.Pointer[detection]

// readCapacity remembers what it detects for a second: a container can be
// resized, but a training loop should not read five files on every step.
func readCapacity() (int64, error) {
	if set := config.Load().Capacity; set > 0 {
		return set, nil
	}
	s := sys.Load()
	if d := detected.Load(); d != nil && d.by == s && s.uptime()-d.at < time.Second {
		return d.capacity, nil
	}
	capacity, err := positive("physical memory", s.physical)
	if err != nil {
		return 0, err
	}
	limit, err := s.cgroupLimit()
	if err != nil {
		return 0, fmt.Errorf("gc: cannot read the cgroup's memory limit (set gc.Capacity instead): %w", err)
	}
	if limit > 0 {
		capacity = min(capacity, limit)
	}
	detected.Store(&detection{s, s.uptime(), capacity})
	return capacity, nil
}

// possible refuses a buffer larger than the machine, for which Go's runtime
// would end the process.
func possible(size int64) error {
	if size < 1<<30 {
		return nil
	}
	physical, err := positive("physical memory", sys.Load().physical)
	swap, swapErr := sys.Load().swap()
	if err == nil && swapErr == nil && size > physical+swap {
		return fmt.Errorf("%w: asked for %s with %s in use, on a machine that has %s",
			tracker.ErrOutOfMemory, units.Bytes(size), units.Bytes(tracker.Bytes()), units.Bytes(physical+swap))
	}
	return nil
}

// softLimitFraction returns how much of GOMEMLIMIT the runtime cannot give back.
func softLimitFraction() float64 {
	s := []metrics.Sample{
		{Name: "/gc/gomemlimit:bytes"},
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(s)
	return float64(s[1].Value.Uint64()-s[2].Value.Uint64()-s[3].Value.Uint64()) / float64(max(s[0].Value.Uint64(), 1))
}
