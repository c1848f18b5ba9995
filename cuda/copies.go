package cuda

import (
	"hash/maphash"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
	"weak"
)

// copies are the latest of those that Data has returned. On the host such a slice is the tensor's
// own memory, so programs write to it, to clip a gradient or to feed an input.
//
// A copy is held until it has been looked at once, so that a write just after Data is never missed. Then it
// is looked at for as long as its user keeps it, and a last time by the collector.
type copies struct {
	mu         sync.Mutex
	list       []hostCopy
	wasChanged *atomic.Bool
}

type hostCopy struct {
	held  *byte
	start weak.Pointer[byte]
	*watch
}

// watch does not reach its copy or its tensor, so that the copy's finalizer can have it.
type watch struct {
	size       int
	sum        atomic.Uint64
	wasChanged *atomic.Bool
}

const mostCopies = 4

var seed = maphash.MakeSeed()

// add takes memory that is an allocation of its own.
func (c *copies) add(raw []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wasChanged == nil {
		c.wasChanged = new(atomic.Bool)
	}
	if len(c.list) == mostCopies {
		c.list[0].look(c.list[0].start.Value())
		c.list = slices.Delete(c.list, 0, 1)
	}
	w := &watch{size: len(raw), wasChanged: c.wasChanged}
	w.sum.Store(maphash.Bytes(seed, raw))
	runtime.SetFinalizer(&raw[0], w.look)
	c.list = append(c.list, hostCopy{&raw[0], weak.Make(&raw[0]), w})
}

// changed reports whether one has been written to since the last call.
func (c *copies) changed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.list {
		c.list[i].look(c.list[i].start.Value())
		c.list[i].held = nil
	}
	return c.wasChanged != nil && c.wasChanged.Swap(false)
}

func (w *watch) look(start *byte) {
	if start == nil {
		return
	}
	if sum := maphash.Bytes(seed, unsafe.Slice(start, w.size)); w.sum.Swap(sum) != sum {
		w.wasChanged.Store(true)
	}
}
