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

	// Unreclaimable is the part of RSS that the kernel cannot drop. It leaves out
	// mapped files, and memory that Go has released lazily.
	Unreclaimable int64

	// Fullness is what Guard and Pressure judge by. It is the greatest of Unreclaimable
	// over Capacity, and each limiting cgroup's unreclaimable bytes over its limit.
	Fullness float64

	Host    tracker.Usage // tensors and the pool
	Devices []Device

	tightest share // Fullness, in bytes
	isGroups bool
}

// Device is the memory of one registered allocator.
type Device struct {
	Name string
	tracker.Usage
}

// Read takes a Reading. If the system cannot give a figure, Read says which in the
// error and leaves it, Fraction and Fullness zero; the other fields still hold.
func Read() (Reading, error) {
	r, err := readHost(noLimit)
	for _, a := range tracker.Devices() {
		r.Devices = append(r.Devices, Device{a.Name(), a.Usage()})
	}
	return r, err
}

// readHost is as exact as readProcessFor(more).
func readHost(more int64) (Reading, error) {
	p, processErr := readProcessFor(more)
	capacity, capacityErr := readCapacity()
	r := Reading{RSS: p.rss, Unreclaimable: p.unreclaimable, Capacity: capacity, Host: tracker.HostUsage()}
	r.Host.Capacity = capacity
	group, groupErr := fullestGroup()
	if err := errors.Join(processErr, capacityErr, groupErr); err != nil {
		return r, err
	}
	own := share{p.unreclaimable, capacity}
	r.tightest = fullest(0, own, group)
	r.Fraction, r.Fullness, r.isGroups = float64(p.rss)/float64(capacity), r.tightest.fraction(), r.tightest != own
	return r, nil
}

// fullestGroup passes over a group whose limit the user has overruled with a greater
// Capacity. One who has set any is not troubled with groups that cannot be read.
func fullestGroup() (most share, err error) {
	l, _ := readLimits() // its error is readCapacity's
	set := config.Load().Capacity
	for _, g := range l.groups {
		if g.limit < set {
			continue
		}
		used, err := g.use()
		if err != nil && set == 0 {
			return share{}, fmt.Errorf("gc: cannot read the cgroup's use of memory (set gc.Capacity instead): %w", err)
		}
		most = fullest(0, most, share{used, g.limit})
	}
	return most, nil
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
