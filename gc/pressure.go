package gc

import (
	"errors"
	"fmt"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/tracker"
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

// levelOf returns the level of what is so full.
func levelOf(fraction float64) Level {
	switch c := config.Load(); {
	case fraction >= c.CriticalPressure:
		return Critical
	case fraction >= c.HighPressure:
		return High
	}
	return Normal
}

// share is some bytes in use out of a limit, which is zero if there is none.
type share struct{ used, limit int64 }

func (s share) fraction() float64 {
	if s.limit <= 0 {
		return 0
	}
	return float64(s.used) / float64(s.limit)
}

// fullest returns the share that is fullest with so many more bytes in each.
func fullest(more int64, shares ...share) (most share) {
	for _, s := range shares {
		if s.used += more; s.fraction() > most.fraction() {
			most = s
		}
	}
	return most
}

// hostShare is the fullest of the host's memories, with so many more bytes.
func hostShare(more int64) (share, error) {
	r, err := readHost(more)
	return fullest(more, r.tightest, softLimitShare(r.Host.Cached)), err
}

func deviceShare(a tracker.Allocator) share {
	u := a.Usage()
	return share{u.Allocated, u.Capacity}
}

// Pressure returns the level of the fullest of: Reading.Fullness, Go's live memory
// against GOMEMLIMIT, and each device's allocated bytes against its capacity. With
// an error, the level covers only what could be read.
func Pressure() (Level, error) {
	most, err := hostShare(0)
	for _, a := range tracker.Devices() {
		most = fullest(0, most, deviceShare(a))
	}
	return levelOf(most.fraction()), err
}

// Adaptive cleans up in proportion to the pressure, and returns the level that
// it found. It tells the registered caches that level. It drops half of the idle
// memory of the host or a device that is at High, or of each if none is. For
// one that is at Critical it collects, and empties the pool.
func Adaptive() (Level, error) {
	level, err := Pressure()
	trimCaches(level)
	var critical []tracker.Allocator
	for _, a := range tracker.Devices() {
		if own := levelOf(deviceShare(a).fraction()); own == Critical {
			critical = append(critical, a)
		} else if own >= min(level, High) {
			err = errors.Join(err, named(a, a.Trim(a.Usage().Cached/2)))
		}
	}
	host, _ := hostShare(0) // its error is Pressure's
	own := levelOf(host.fraction())
	if own >= min(level, High) {
		tracker.TrimHost(tracker.HostUsage().Cached / 2)
	}
	if own == Critical || critical != nil {
		err = errors.Join(err, empty(own == Critical, critical))
	}
	return level, err
}

// Emergency tells the registered caches that the level is Critical, whatever it
// is, then does what Clean does and logs a warning.
func Emergency() (Report, error) {
	trimCaches(Critical)
	r, err := Clean()
	logs.Get().Warn("gc: emergency cleanup", "report", r)
	return r, err
}
