package gc

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensortidy/tensortidy/internal/logs"
)

// Level is how close the process is to running out of memory.
type Level int

// The levels of pressure. Config holds their thresholds.
const (
	Normal Level = iota
	High
	Critical
)

// String returns "normal", "high" or "critical".
func (l Level) String() string {
	if l < Normal || l > Critical {
		return fmt.Sprintf("Level(%d)", int(l))
	}
	return [...]string{"normal", "high", "critical"}[l]
}

// Pressure returns the level of the fullest of: RSS against capacity, Go's
// memory against GOMEMLIMIT, and each device's reserved bytes against its
// capacity. With an error, the level covers only what could be read.
func Pressure() (Level, error) {
	r, err := Read()
	fullest := max(r.Fraction, softLimitFraction())
	for _, d := range r.Devices {
		if d.Capacity > 0 {
			fullest = max(fullest, float64(d.Reserved)/float64(d.Capacity))
		}
	}
	switch c := config.Load(); {
	case fullest >= c.CriticalPressure:
		return Critical, err
	case fullest >= c.HighPressure:
		return High, err
	}
	return Normal, err
}

// Adaptive cleans up in proportion to the pressure, and returns the level that
// it found. It tells the registered caches that level and drops half of each
// pool's idle memory. At Critical it collects and empties the pools instead.
func Adaptive() (Level, error) {
	level, err := Pressure()
	trimCaches(level)
	return level, errors.Join(err, relieve(level))
}

func relieve(level Level) error {
	if level == Critical {
		return emptyPools()
	}
	return trimPools(0.5)
}

// Emergency tells the registered caches that the level is Critical, whatever it
// is, then does what Clean does and logs a warning.
func Emergency() (Report, error) {
	trimCaches(Critical)
	r, err := Clean()
	logs.Get().Warn("gc: emergency cleanup", "report", r)
	return r, err
}

// growth makes the runtime's own checks of the pressure rare.
var growth struct {
	bytes     atomic.Int64 // since the last check
	checking  sync.Mutex
	restUntil [Critical + 1]time.Duration
	by        *Config // under which restUntil was set
}

// poolsGrew checks the pressure each time the pools have taken on enough to move it.
func poolsGrew(size int64) {
	const step = 4 << 20
	if growth.bytes.Add(size) < step || !growth.checking.TryLock() {
		return
	}
	defer growth.checking.Unlock()
	growth.bytes.Store(0)
	if c := config.Load(); c != growth.by {
		growth.by, growth.restUntil = c, [Critical + 1]time.Duration{}
	}
	level, err := Pressure()
	if err != nil {
		Hint("pressure-unknown", "memory pressure cannot be measured in full", "error", err)
	}
	start := sys.Load().uptime()
	if level == Normal || start < growth.restUntil[level] {
		return
	}
	askCachesToTrim(level)
	if err := relieve(level); err != nil {
		logs.Get().Error("gc: cleanup under pressure failed", "error", err)
	}
	// What was dropped has to be allocated again, which is growth too.
	end := sys.Load().uptime()
	growth.restUntil[level] = end + max(time.Second, restFactor*(end-start))
	logs.Get().Info("gc: gave way to memory pressure", "level", level)
}
