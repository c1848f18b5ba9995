package gpu

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// Shrink lowers the sizes at which work is cut into pieces, until the test ends.
func Shrink(t *testing.T) {
	elements, columns, least, most := mostElements, mostColumns, leastStaging, mostStaging
	mostElements, mostColumns, leastStaging, mostStaging = 1500, 700, 64, 256
	t.Cleanup(func() { mostElements, mostColumns, leastStaging, mostStaging = elements, columns, least, most })
}

// busy refuses so many captures, as a context does while another goroutine waits for all of it.
type busy struct {
	driver.Compute
	refusals int
}

func (b *busy) Capture(record func(driver.Stream) error) (driver.Graph, error) {
	if b.refusals > 0 {
		b.refusals--
		return 0, driver.ErrBusy
	}
	return b.Compute.Capture(record)
}

// CheckWhileBusy repeats the self-check of c's device, which refuses its first so many captures.
func CheckWhileBusy(c backend.Compiled, refusals int) (Means, error) {
	d := c.(*runner).device
	d.proven, d.compute = nil, &busy{d.compute, refusals}
	return d.start()
}

// Apart gives each buffer of a run that has begun an allocation of just its size, until free
// is called. The test driver and compute-sanitizer then know its bounds.
func Apart(t *testing.T, c backend.Compiled) (free func()) {
	r := c.(*runner)
	rooms, _ := r.lives()
	context, own := r.device.Context, map[*room]driver.Pointer{}
	for id, room := range rooms {
		if room != nil && own[room] == 0 {
			p, err := context.Alloc(room.size)
			require.NoError(t, err)
			own[room] = p
		}
		r.offsets[id] = int64(own[room] - r.arena)
	}
	return func() {
		require.NoError(t, context.SyncStream(r.device.Stream))
		for _, p := range own {
			require.NoError(t, context.Free(p))
		}
	}
}
