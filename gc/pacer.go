package gc

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/tracker"
)

// restFactor is how many times its own length a collection that freed little makes
// the next one wait. It holds such collections to 0.5% of the time.
const restFactor = 200

// pace decides every collection that the runtime forces by itself, but the last try
// before an allocation is refused. Its times are those of sys.uptime.
var pace pacer

// A collection is wanted for the bounds, for small garbage or for pressure. All
// share one rest, and growth that would otherwise break a promise ends that early.
type pacer struct {
	collecting sync.Mutex
	last       atomic.Int64 // when the last collection ended
	restUntil  atomic.Int64
	wasIdle    atomic.Bool  // the last one was for the bounds, and freed little
	inVain     atomic.Int64 // how many in a row have cut a rest short, and freed little
	asked      atomic.Int64 // the bytes that it was to make room for
	left       atomic.Int64 // what it left of the tracked bytes, less those that have gone since
}

// reason is why a collection is wanted.
type reason string

const (
	forBounds       reason = "bounds"
	forSmallGarbage reason = "small garbage"
	forPressure     reason = "pressure"
	forCleaning     reason = "cleaning"
)

func now() int64 { return int64(sys.Load().uptime()) }

func (p *pacer) restart() {
	p.restUntil.Store(0)
	p.wasIdle.Store(false)
	p.inVain.Store(0)
}

func (p *pacer) isRested() bool { return now() >= p.restUntil.Load() }

// hasWaited reports whether the rest is over, and so long has passed since the last collection.
func (p *pacer) hasWaited(d time.Duration) bool {
	return p.isRested() && now()-p.last.Load() >= int64(d)
}

// isOverdue reports whether the bytes have outgrown both the upper bound and what may still be live.
func (p *pacer) isOverdue(c *Config, bytes, needed int64) bool {
	left := max(p.left.Load(), 0)
	room := left + p.asked.Load()
	return bytes > max(c.UpperBound, left+left/4) || bytes+needed >= c.UpperBound && bytes+needed > room+room/4
}

func (p *pacer) isDue(c *Config, bytes, needed int64) bool {
	switch {
	case bytes+needed < c.LowerBound:
		return false
	case bytes+needed < c.UpperBound:
		return p.hasWaited(c.Delay)
	case p.wasIdle.Load():
		return p.isOverdue(c, bytes, needed) || p.hasWaited(c.Delay)
	}
	return p.isOverdue(c, bytes, needed) || p.isRested()
}

// keepBounds collects if the bounds ask for it. With insist, a caller whose bytes
// are overdue waits for another's collection, so that it cannot outrun that.
func (p *pacer) keepBounds(needed int64, insist bool) bool {
	c, bytes := config.Load(), tracker.Bytes()
	if !p.isDue(c, bytes, needed) {
		return false
	}
	defer p.hintAtTheBound(c)
	return p.collectIf(forBounds, insist && p.isOverdue(c, bytes, needed), func() bool {
		bytes = tracker.Bytes()
		return p.isDue(c, bytes, needed)
	}, func() bool {
		left := tracker.Bytes()
		idle := bytes-left <= bytes/8 || left >= c.UpperBound
		p.asked.Store(needed)
		p.wasIdle.Store(idle)
		if left < bytes-bytes/8 {
			p.inVain.Store(0)
		} else if !p.hasWaited(c.Delay) {
			p.inVain.Add(1)
		}
		return idle
	})
}

// collectIf collects if that is still wanted when its turn comes. Unless it is to
// wait, it does nothing while another call collects. finish runs after the
// collection, as a part of it, and says whether a rest is to follow.
func (p *pacer) collectIf(why reason, wait bool, wanted, finish func() bool) bool {
	if wait {
		p.collecting.Lock()
	} else if !p.collecting.TryLock() {
		return false
	}
	before := tracker.Bytes()
	took, collected := func() (time.Duration, bool) {
		defer p.collecting.Unlock()
		if !wanted() {
			return 0, false
		}
		start := now()
		tracker.Collect()
		p.asked.Store(0)
		rests := finish()
		end := now()
		p.last.Store(end)
		if p.restUntil.Store(0); rests {
			p.restUntil.Store(end + min(end-start, math.MaxInt64/4/restFactor)*restFactor)
		}
		return time.Duration(end - start), true
	}()
	if collected { // a log handler may itself allocate tensors, so the lock is not held
		logs.Get().Debug("gc: collected", "for", string(why), "before", before, "after", tracker.Bytes(), "took", took)
		hintAtForgetting()
	}
	return collected
}

func (p *pacer) hintAtTheBound(c *Config) {
	if p.inVain.Load() >= 32 {
		Hint("upper-bound-too-low", "live tensors keep passing the upper bound, and the collections for it free little: raise gc.UpperBound above their peak",
			"bound", c.UpperBound, "peak", tracker.Memory().PeakBytes)
	}
}

func hintAtForgetting() {
	if m := tracker.Memory(); m.Collected >= 1000 && m.Collected > m.Disposed {
		Hint("collected-not-disposed", "most buffers are being collected rather than disposed: wrap the loop's body in tidy.Do, or call Sweep",
			"collected", m.Collected, "disposed", m.Disposed)
	}
}

// AsNeeded collects if the tracked bytes, on the host and on devices, plus
// bytesNeeded reach UpperBound, or reach LowerBound once Delay has passed since
// start-up or the last collection. It reports whether it collected.
//
// After a collection that freed under an eighth, or left the bytes above
// UpperBound, it backs off: it waits for Delay and for 200 times as long as the
// collection took. That ends at once when the bytes are past UpperBound and a quarter
// more than what the collection left and has not been disposed since. It never waits
// for a tensor to die, and does nothing while another call collects.
func AsNeeded(bytesNeeded int64) bool {
	return pace.keepBounds(min(max(bytesNeeded, 0), math.MaxInt64/4), false)
}
