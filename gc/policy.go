package gc

import (
	"log/slog"
	"os"
	"sync/atomic"

	"github.com/tensortidy/tensortidy/internal/policy"
)

func init() {
	c, errs := fromEnv(os.Getenv)
	config.Store(&c)
	for _, err := range errs {
		slog.Warn(err.Error()) // nobody has had a chance to call SetLogger
	}
	policy.Install(new(runtimePolicy))
}

// runtimePolicy is what the tracker calls.
type runtimePolicy struct{}

func (*runtimePolicy) Allocating(size, atMost int64) {
	if atMost+size >= config.Load().UpperBound {
		pace.keepBounds(size, true)
	}
}

// grown is what the host's pool and the devices' have taken since they were last looked at.
var grown struct{ host, devices atomic.Int64 }

// lookEvery is enough growth to move the pressure.
const lookEvery = 4 << 20

func (*runtimePolicy) GrowingHost(size int64, widestGap func() int64) error {
	pace.keepBounds(size, true)
	bytes := grown.host.Add(size)
	if bytes < lookEvery {
		return nil
	}
	grown.host.Store(0)
	collectDropped()
	if err := makeRoom(size, widestGap); err != nil {
		grown.host.Store(lookEvery)
		return err
	}
	giveWayOnHost(size, bytes)
	return nil
}

func (*runtimePolicy) GrowingDevice(size int64) {
	if pace.keepBounds(size, true); grown.devices.Add(size) >= lookEvery {
		grown.devices.Store(0)
		giveWayOnDevices()
	}
}

func (*runtimePolicy) Closed(outermost, idle bool, atMost int64) {
	if outermost && atMost >= config.Load().LowerBound {
		AsNeeded(0)
	}
	if !idle && atMost >= leastHeadroom {
		limitHeadroom()
	}
	trimCachesIfAsked()
}

func (*runtimePolicy) Doubted(why error) {
	if areHintsLogged() {
		hintOnce(why.Error(), "ownership-in-doubt", "buffers were left to the collector, which is slower, because "+why.Error())
	}
}

func (*runtimePolicy) Collected(left int64) {
	pace.left.Store(left)
	headroom.dropped.Store(0)
}

func (*runtimePolicy) Dropped(size int64) { headroom.dropped.Add(size) }
func (*runtimePolicy) IsTight() bool      { return isTight.Load() }
func (*runtimePolicy) Retired(size int64) { pace.left.Add(-size) }
func (*runtimePolicy) CacheLimit() int64  { return config.Load().CacheLimit }
