package gc

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/internal/policy"
	"github.com/tensortidy/tensortidy/tracker"
)

func init() {
	policy.Miss = func(size int64, host bool) error {
		if host {
			if err := possible(size); err != nil {
				return err
			}
		}
		AsNeeded(size)
		poolsGrew(size)
		return nil
	}
	policy.Closed = func(outermost, idle bool, peak int64) {
		if outermost && peak >= config.Load().LowerBound {
			AsNeeded(0)
		}
		if !idle && peak >= leastHeadroom {
			limitHeadroom()
		}
		trimCachesIfAsked()
	}
}

// restFactor is how many times its own length a fruitless collection makes the
// next one wait. It holds each kind of forced collection to 0.5% of the time.
const restFactor = 200

// pace spaces collections out. Its times are those of sys.uptime.
var pace pacer

type pacer struct {
	collecting sync.Mutex
	last       atomic.Int64 // when the last collection ended
	restUntil  atomic.Int64 // no collection before this,
	restBelow  atomic.Int64 // unless the bytes are past the upper bound and reach this
}

func (p *pacer) restart() {
	p.restUntil.Store(0)
	p.restBelow.Store(0)
}

func (p *pacer) due(c *Config, bytes int64) bool {
	if bytes < c.LowerBound {
		return false
	}
	now := int64(sys.Load().uptime())
	rested := now >= p.restUntil.Load()
	if bytes >= c.UpperBound {
		return rested || bytes >= p.restBelow.Load()
	}
	return rested && now-p.last.Load() >= int64(c.Delay)
}

// AsNeeded collects if the tracked bytes, on the host and on devices, plus
// bytesNeeded reach UpperBound, or reach LowerBound once Delay has passed since
// start-up or the last collection. It reports whether it collected.
//
// After a collection that freed under an eighth, or left the bytes above
// UpperBound, it backs off: it waits for Delay and for 200 times as long as
// the collection took, or for the bytes to grow by a quarter past UpperBound. It
// never waits for a tensor to die, and does nothing while another call collects.
func AsNeeded(bytesNeeded int64) bool {
	c := config.Load()
	needed := min(max(bytesNeeded, 0), math.MaxInt64/4)
	if !pace.due(c, tracker.Bytes()+needed) || !pace.collecting.TryLock() {
		return false
	}
	defer pace.collecting.Unlock()
	before := tracker.Bytes()
	if !pace.due(c, before+needed) {
		return false
	}
	start := sys.Load().uptime()
	collect()
	end, after := sys.Load().uptime(), tracker.Bytes()
	pace.restart()
	if before-after <= before/8 || after >= c.UpperBound {
		pace.restUntil.Store(int64(end + min(max(c.Delay, restFactor*(end-start)), math.MaxInt64/2)))
		pace.restBelow.Store((after+needed)/4*5 + 1)
	}
	logs.Get().Debug("gc: collected", "before", before, "after", after, "took", end-start)
	return true
}

// collect is every collection that this package forces.
func collect() {
	tracker.Collect()
	pace.last.Store(int64(sys.Load().uptime()))
	if m := tracker.Memory(); m.Collected >= 1000 && m.Collected > m.Disposed {
		Hint("collected-not-disposed", "most buffers are being collected rather than disposed: wrap the loop's body in tidy.Do, or call Sweep",
			"collected", m.Collected, "disposed", m.Disposed)
	}
}
