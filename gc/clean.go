package gc

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tracker"
)

// Change is a count of bytes on either side of a cleanup.
type Change struct {
	Before, After int64
	Freed         int64 // Before - After, or zero if the count rose
}

func change(before, after int64) Change { return Change{before, after, max(before-after, 0)} }

// String gives the three figures.
func (c Change) String() string {
	return fmt.Sprintf("%s to %s (freed %s)", units.Bytes(c.Before), units.Bytes(c.After), units.Bytes(c.Freed))
}

// UsageChange is what a cleanup did to the host's or a device's tensor memory.
type UsageChange struct {
	Name                string
	Allocated, Reserved Change
}

func usageChange(name string, before, after tracker.Usage) UsageChange {
	return UsageChange{name, change(before.Allocated, after.Allocated), change(before.Reserved, after.Reserved)}
}

// Report is what a cleanup gave back.
type Report struct {
	RSS     Change // zero if it could not be read
	Host    UsageChange
	Devices []UsageChange
}

// String gives the Report in one line.
func (r Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "rss %v", r.RSS)
	for _, u := range append([]UsageChange{r.Host}, r.Devices...) {
		fmt.Fprintf(&b, "; %s allocated %v, reserved %v", u.Name, u.Allocated, u.Reserved)
	}
	return b.String()
}

// Clean gives back all that it can without touching a live tensor. It collects,
// waits until the buffers found dead are freed, synchronises the devices, empties
// every pool and returns memory to the system. A step that fails is reported in
// the error and does not stop the others.
func Clean() (Report, error) {
	rssBefore, beforeErr := readRSS()
	host := tracker.HostUsage()
	devices := tracker.Devices()
	var before []tracker.Usage
	for _, a := range devices {
		before = append(before, a.Usage())
	}

	err := emptyPools()

	r := Report{Host: usageChange("host", host, tracker.HostUsage())}
	for i, a := range devices {
		r.Devices = append(r.Devices, usageChange(a.Name(), before[i], a.Usage()))
	}
	rssAfter, rssErr := readRSS()
	if rssErr == nil {
		rssErr = beforeErr
	}
	if rssErr == nil {
		r.RSS = change(rssBefore, rssAfter)
	}
	logs.Get().Debug("gc: cleaned", "report", r)
	return r, errors.Join(err, rssErr)
}

func emptyPools() (err error) {
	collect()
	for _, a := range tracker.Devices() {
		err = errors.Join(err, named(a, a.Sync()))
	}
	err = errors.Join(err, trimPools(0))
	debug.FreeOSMemory()
	return err
}

// trimPools drops all but the given share of each pool's idle memory.
func trimPools(keep float64) (err error) {
	tracker.TrimHost(int64(keep * float64(tracker.HostUsage().Cached)))
	for _, a := range tracker.Devices() {
		err = errors.Join(err, named(a, a.Trim(int64(keep*float64(a.Usage().Cached)))))
	}
	return err
}

func named(a tracker.Allocator, err error) error {
	if err != nil {
		return fmt.Errorf("gc: %s: %w", a.Name(), err)
	}
	return nil
}
