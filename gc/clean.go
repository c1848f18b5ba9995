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
	processBefore, beforeErr := readProcess()
	host := tracker.HostUsage()
	devices := tracker.Devices()
	var before []tracker.Usage
	for _, a := range devices {
		before = append(before, a.Usage())
	}

	err := empty(true, devices)

	r := Report{Host: usageChange("host", host, tracker.HostUsage())}
	for i, a := range devices {
		r.Devices = append(r.Devices, usageChange(a.Name(), before[i], a.Usage()))
	}
	processAfter, rssErr := readProcess()
	if rssErr == nil {
		rssErr = beforeErr
	}
	if rssErr == nil {
		r.RSS = change(processBefore.rss, processAfter.rss)
	}
	logs.Get().Debug("gc: cleaned", "report", r)
	return r, errors.Join(err, rssErr)
}

// empty collects, and then gives back all the idle memory of some devices, and perhaps the host's.
func empty(host bool, devices []tracker.Allocator) (err error) {
	pace.collectIf(forCleaning, true, func() bool { return true }, func() bool { return false })
	for _, a := range devices {
		err = errors.Join(err, named(a, a.Sync()), named(a, a.Trim(0)))
	}
	if host {
		emptyHost()
	}
	return err
}

func emptyHost() {
	tracker.TrimHost(0)
	debug.FreeOSMemory()
}

func named(a tracker.Allocator, err error) error {
	if err != nil {
		return fmt.Errorf("gc: %s: %w", a.Name(), err)
	}
	return nil
}
