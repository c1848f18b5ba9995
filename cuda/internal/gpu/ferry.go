package gpu

import (
	"cmp"
	"math/bits"
	"slices"
	"sync"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/host"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// stagingPool keeps pinned memory, which takes milliseconds to allocate. It has
// one buffer for each of the most runs that there have been at once.
type stagingPool struct {
	mu   sync.Mutex
	idle [][]byte // by length
}

// The bounds on a buffer of it. More goes through in pieces. Tests lower them.
var leastStaging, mostStaging = 64 << 10, 32 << 20

// word is what every value in an arena is aligned to, at least.
const word = 8

// take returns the shortest buffer that is long enough, or else the longest, or nil.
func (p *stagingPool) take(size int) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	i := min(p.search(size), len(p.idle)-1)
	pinned := p.idle[i]
	p.idle = slices.Delete(p.idle, i, i+1)
	return pinned
}

func (p *stagingPool) put(pinned []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.Insert(p.idle, p.search(len(pinned)), pinned)
}

func (p *stagingPool) search(size int) int {
	i, _ := slices.BinarySearchFunc(p.idle, size, func(b []byte, size int) int { return cmp.Compare(len(b), size) })
	return i
}

// ferry takes values up and then down through one pinned buffer, and joins neighbours in an
// arena into one copy. After a failure it does nothing, and close reports that.
type ferry struct {
	*Device
	pinned []byte
	err    error

	// The copy that is still to be queued is of pinned[from:to].
	from, to  int
	address   driver.Pointer
	isDown    bool
	isInArena bool

	arrivals [][2][]byte // where downloads are to go, and the part of pinned that they will be in
}

func (d *Device) newFerry(bytes int64) (ferry, error) {
	size := max(1<<bits.Len64(uint64(min(bytes, int64(mostStaging))-1)), leastStaging)
	pinned := d.staging.take(size)
	if len(pinned) >= size {
		return ferry{Device: d, pinned: pinned}, nil
	}
	if pinned != nil {
		if err := d.compute.FreePinned(pinned); err != nil {
			d.staging.put(pinned)
			return ferry{}, d.Memory.Failed("free pinned memory", err)
		}
	}
	pinned, err := d.compute.AllocPinned(size)
	return ferry{Device: d, pinned: pinned}, d.Memory.Failed("allocate pinned memory", err)
}

func (f *ferry) up(to driver.Pointer, from []byte) {
	for len(from) > 0 && f.err == nil {
		place := f.board(to, len(from), true)
		copyBytes(place, from)
		from, to = from[len(place):], to+driver.Pointer(len(place))
	}
}

// turn queues the last upload. Downloads then use the buffer from its start, which is safe since they come later on the stream.
func (f *ferry) turn() error {
	f.depart()
	f.from, f.to, f.isDown = 0, 0, true
	return f.err
}

func (f *ferry) down(to []byte, from driver.Pointer, isInArena bool) {
	for len(to) > 0 && f.err == nil {
		place := f.board(from, len(to), isInArena)
		f.arrivals = append(f.arrivals, [2][]byte{to, place})
		to, from = to[len(place):], from+driver.Pointer(len(place))
	}
}

// board returns a part of the buffer for the first of so many bytes at an address.
func (f *ferry) board(address driver.Pointer, size int, isInArena bool) []byte {
	start := over(f.to, word) * word
	if start == len(f.pinned) {
		f.wait()
		start = 0
	}
	if f.from == f.to || !isInArena || !f.isInArena || address != f.address+driver.Pointer(start-f.from) {
		f.depart()
		f.from, f.address, f.isInArena = start, address, isInArena
	}
	f.to = min(start+size, len(f.pinned))
	return f.pinned[start:f.to]
}

func (f *ferry) depart() {
	switch part := f.pinned[f.from:f.to]; {
	case len(part) == 0 || f.err != nil:
	case f.isDown:
		f.err = f.Memory.Failed("download", f.compute.QueueDownload(part, f.address, f.Stream))
	default:
		f.err = f.Memory.Failed("upload", f.compute.QueueUpload(f.address, part, f.Stream))
	}
	f.from = f.to
}

// wait empties the buffer. It waits even after a failure, since the buffer will be used again.
func (f *ferry) wait() {
	f.depart()
	f.err = cmp.Or(f.err, f.Memory.Failed("finish its work", driver.Insist(func() error { return f.compute.Wait(f.Stream) })))
	for _, a := range f.arrivals {
		copyBytes(a[0], a[1])
	}
	f.from, f.to, f.arrivals = 0, 0, f.arrivals[:0]
}

func (f *ferry) close() error {
	f.wait()
	f.staging.put(f.pinned)
	return f.err
}

// copyBytes is copy, on several threads if that is quicker.
func copyBytes(to, from []byte) {
	n := min(len(to), len(from))
	if n < 1<<20 {
		copy(to, from)
		return
	}
	all := ir.Whole(0, []int{n})
	host.Copy(1, to, all, from, all)
}
