package gc

import (
	"fmt"

	"github.com/tensortidy/tensortidy/internal/pool"
	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tracker"
)

// makeRoom refuses a host buffer that the system cannot give, for which Go's
// runtime or the kernel would end the process. It first gives back what it can.
func makeRoom(size int64, widestGap func() int64) error {
	size = pool.Round(size)
	lack, hopeless := lacking(size, func() int64 { return 0 })
	if lack != "" && !hopeless {
		_ = empty(true, nil) // only a device can fail
		lack, _ = lacking(size, widestGap)
	}
	if lack == "" {
		return nil
	}
	return fmt.Errorf("%w: asked for %s with %s in use, and %s",
		tracker.ErrOutOfMemory, units.Bytes(size), units.Bytes(tracker.HostUsage().Allocated), lack)
}

// lacking says which limit leaves no room for size more bytes, if one does, and whether
// it is less than that even when empty. A figure that cannot be read is no limit.
func lacking(size int64, widestGap func() int64) (lack string, hopeless bool) {
	p, _ := readProcessFor(size)
	l, _ := readLimits()
	// A buffer's pages count from the start, though they are not resident until they are touched.
	own := max(p.unreclaimable, tracker.HostUsage().Reserved)
	if all := l.physical + l.swap; l.physical > 0 && own+size > all {
		return "the machine has " + units.Bytes(all), size > all
	}
	for _, g := range l.groups {
		others, _ := g.use()
		others = max(others-p.unreclaimable, 0)
		if all := g.hard + min(g.swap, l.swap); own+others+size > all {
			return fmt.Sprintf("the cgroup allows %s, of which others use %s", units.Bytes(all), units.Bytes(others)), size > all
		}
	}
	// Go maps whole arenas, and never unmaps them. Their free pages serve small buffers. A large
	// one needs them in a row, and Go's scavenger splits a row until it has released all of it.
	const arena = 64 << 20
	canMap := p.mappable == 0 || p.mapped+(size+2*lookEvery+arena-1)/arena*arena+size/256+lookEvery <= p.mappable
	if !canMap && (freeHeap() < size+4*lookEvery || size > lookEvery/4 && widestGap() < size) {
		return fmt.Sprintf("%s allows %s, of which %s is mapped", p.mapLimit, units.Bytes(p.mappable), units.Bytes(p.mapped)), size > p.mappable
	}
	return "", false
}
