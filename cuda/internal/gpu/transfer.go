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

// stagingPool keeps staging buffers, which are pinned host memory and take milliseconds to allocate.
// It holds as many as the most runs that have been in progress at once.
type stagingPool struct {
	mu   sync.Mutex
	idle [][]byte // sorted by length
}

// The bounds on the size of a staging buffer. A larger transfer goes through in pieces. Tests lower them.
var leastStaging, mostStaging = 64 << 10, 32 << 20

// word is the least alignment of a value in an arena or a staging buffer.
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

// transfer uploads and then downloads values through one staging buffer. Values that are adjacent
// in the arena share one copy. After a failure it does nothing, and close reports that.
type transfer struct {
	*Device
	pinned []byte
	err    error

	// The pending copy, which is not queued yet, is between pinned[from:to] and address.
	from, to   int
	address    driver.Pointer
	isDownload bool
	isInArena  bool

	downloads []download // those that are still to be copied out of pinned
}

// download is a part of the staging buffer, and where it is to go once the device has filled it.
type download struct{ to, staged []byte }

// newTransfer takes a staging buffer for so many bytes. It replaces the longest idle one if that is too short.
func (d *Device) newTransfer(bytes int64) (transfer, error) {
	size := max(1<<bits.Len64(uint64(min(bytes, int64(mostStaging))-1)), leastStaging)
	pinned := d.staging.take(size)
	if len(pinned) >= size {
		return transfer{Device: d, pinned: pinned}, nil
	}
	if pinned != nil {
		if err := d.compute.FreePinned(pinned); err != nil {
			d.staging.put(pinned)
			return transfer{}, d.Memory.Failed("free pinned memory", err)
		}
	}
	pinned, err := d.compute.AllocPinned(size)
	return transfer{Device: d, pinned: pinned}, d.Memory.Failed("allocate pinned memory", err)
}

func (t *transfer) upload(to driver.Pointer, from []byte) {
	for len(from) > 0 && t.err == nil {
		staged := t.reserve(to, len(from), true)
		copyBytes(staged, from)
		from, to = from[len(staged):], to+driver.Pointer(len(staged))
	}
}

// endUploads queues the last upload. Downloads then use the buffer from its start, which is safe since they come later on the stream.
func (t *transfer) endUploads() error {
	t.flush()
	t.from, t.to, t.isDownload = 0, 0, true
	return t.err
}

func (t *transfer) download(to []byte, from driver.Pointer, isInArena bool) {
	for len(to) > 0 && t.err == nil {
		staged := t.reserve(from, len(to), isInArena)
		t.downloads = append(t.downloads, download{to, staged})
		to, from = to[len(staged):], from+driver.Pointer(len(staged))
	}
}

// reserve returns a part of the staging buffer for size bytes at a device address, or for as many of them as fit.
func (t *transfer) reserve(address driver.Pointer, size int, isInArena bool) []byte {
	start := ceilDiv(t.to, word) * word
	if start == len(t.pinned) {
		t.wait()
		start = 0
	}
	if t.from == t.to || !isInArena || !t.isInArena || address != t.address+driver.Pointer(start-t.from) {
		t.flush()
		t.from, t.address, t.isInArena = start, address, isInArena
	}
	t.to = min(start+size, len(t.pinned))
	return t.pinned[start:t.to]
}

// flush queues the pending copy.
func (t *transfer) flush() {
	switch part := t.pinned[t.from:t.to]; {
	case len(part) == 0 || t.err != nil:
	case t.isDownload:
		t.err = t.Memory.Failed("download", t.compute.QueueDownload(part, t.address, t.Stream))
	default:
		t.err = t.Memory.Failed("upload", t.compute.QueueUpload(t.address, part, t.Stream))
	}
	t.from = t.to
}

// wait completes every copy, which empties the staging buffer. It waits even after a failure, since the buffer will be used again.
func (t *transfer) wait() {
	t.flush()
	t.err = cmp.Or(t.err, t.Memory.Failed("finish its work", driver.Insist(func() error { return t.compute.Wait(t.Stream) })))
	for _, d := range t.downloads {
		copyBytes(d.to, d.staged)
	}
	t.from, t.to, t.downloads = 0, 0, t.downloads[:0]
}

// close completes the transfer, and returns the staging buffer to the pool.
func (t *transfer) close() error {
	t.wait()
	t.staging.put(t.pinned)
	return t.err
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
