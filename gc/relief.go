package gc

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/tracker"
)

// This file is what the runtime does by itself when a pool grows under pressure.

// overflow has, for the host and for the devices, how full they may get before a
// collection waits for no rest: halfway from where the last one left them to the brim.
var overflow marks

type marks struct{ host, devices atomic.Uint64 } // the bits of fractions

// isTight is whether the host was under pressure when it last grew.
var isTight atomic.Bool

func (m *marks) reset() {
	isTight.Store(false)
	m.host.Store(0)
	m.devices.Store(0)
	for i := range told {
		told[i].Store(0)
	}
}

// collectForPressure collects if the pacer allows it. relieve runs after that, and
// returns how full the memory then is.
func collectForPressure(mark *atomic.Uint64, fraction float64, relieve func() float64) bool {
	wanted := func() bool { return fraction >= math.Float64frombits(mark.Load()) || pace.hasWaited(time.Second) }
	return wanted() && pace.collectIf(forPressure, false, wanted, func() bool {
		left := relieve()
		mark.Store(math.Float64bits(left + max((1-left)/2, left/32)))
		return levelOf(left) > Normal
	})
}

// giveWayOnHost runs before the host's pool takes size more bytes, which makes grown since the last time.
func giveWayOnHost(size, grown int64) {
	s, err := hostShare(size)
	if err != nil {
		Hint("pressure-unknown", "memory pressure cannot be measured in full", "error", err)
	}
	level := levelOf(s.fraction())
	if isTight.Store(level > Normal); level == Normal {
		return
	}
	// Dropping idle memory costs no collection, so it never waits.
	idle, excess := tracker.HostUsage().Cached, s.used-int64(config.Load().HighPressure*float64(s.limit))
	switch {
	case idle <= s.limit/128: // it is not what fills the memory, and the next step needs it
	case level == High:
		tracker.TrimHost(idle - min(excess, max(grown, idle/2)))
	default:
		tracker.TrimHost(0)
	}
	reread := func() float64 {
		s, _ := hostShare(size)
		return s.fraction()
	}
	collected := false
	if level == Critical {
		if left := reread(); levelOf(left) == Critical {
			collected = collectForPressure(&overflow.host, left, func() float64 { emptyHost(); return reread() })
		}
	}
	gaveWay("host", level, collected)
}

func giveWayOnDevices() {
	for _, a := range tracker.Devices() {
		fraction := deviceShare(a).fraction()
		level := levelOf(fraction)
		if level == Normal {
			continue
		}
		collected := level == Critical && collectForPressure(&overflow.devices, fraction, func() float64 { return deviceShare(a).fraction() })
		if collected {
			if err := named(a, a.Trim(0)); err != nil {
				logs.Get().Error("gc: cleanup under pressure failed", "error", err)
			}
		}
		gaveWay(a.Name(), level, collected)
	}
}

// told is, by level, when the caches may next be told of it.
var told [Critical + 1]atomic.Int64

// gaveWay tells the registered caches and the log, at most once a second unless it took a collection.
func gaveWay(where string, level Level, collected bool) {
	if t := now(); collected || t >= told[level].Load() {
		told[level].Store(t + int64(time.Second))
		askCachesToTrim(level)
		logs.Get().Info("gc: gave way to memory pressure", "on", where, "pressure", level)
	}
}
