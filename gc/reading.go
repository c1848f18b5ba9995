package gc

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tracker"
)

// Reading is how full the process is at one moment.
type Reading struct {
	RSS int64 // the process's resident bytes

	// Capacity is Config.Capacity if that is set. Otherwise it is the least of
	// physical memory and the limits of the process's cgroup and those above it.
	Capacity int64

	Fraction float64 // RSS / Capacity

	Host    tracker.Usage // tensors and the pool
	Devices []Device
}

// Device is the memory of one registered allocator.
type Device struct {
	Name string
	tracker.Usage
}

// Read takes a Reading. If the system cannot give a figure, Read says which in
// the error and leaves it and Fraction zero; the other fields still hold.
func Read() (Reading, error) {
	rss, rssErr := readRSS()
	capacity, capacityErr := readCapacity()
	r := Reading{RSS: rss, Capacity: capacity, Host: tracker.HostUsage()}
	r.Host.Capacity = capacity
	for _, a := range tracker.Devices() {
		r.Devices = append(r.Devices, Device{a.Name(), a.Usage()})
	}
	err := errors.Join(rssErr, capacityErr)
	if err == nil {
		r.Fraction = float64(rss) / float64(capacity)
	}
	return r, err
}

// ResetPeaks lowers the peaks of the host, of every device and of tidy.Memory
// to what is in use now.
func ResetPeaks() { tracker.ResetPeaks() }

// String gives the Reading in one line. "cache" there is the reserved bytes.
func (r Reading) String() string {
	var b strings.Builder
	if r.Fraction > 0 {
		fmt.Fprintf(&b, "rss %s of %s (%.1f%%)", units.Bytes(r.RSS), units.Bytes(r.Capacity), 100*r.Fraction)
	} else {
		b.WriteString("rss unknown")
	}
	for _, d := range append([]Device{{"host", r.Host}}, r.Devices...) {
		fmt.Fprintf(&b, "; %s usage %s, peak %s, cache %s, cache peak %s", d.Name,
			units.Bytes(d.Allocated), units.Bytes(d.PeakAllocated), units.Bytes(d.Reserved), units.Bytes(d.PeakReserved))
	}
	return b.String()
}
