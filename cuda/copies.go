package cuda

import (
	"hash/maphash"
	"slices"
	"sync"
	"unsafe"
	"weak"
)

// copies are the latest of those that Data has returned. On the host such a slice is the tensor's
// own memory, so programs write to it, to clip a gradient or to feed an input.
//
// A copy is held until it has been looked at once, so that no write is lost with it. After that it
// is watched only while its user keeps it.
type copies struct {
	mu         sync.Mutex
	list       []hostCopy
	wasChanged bool
}

type hostCopy struct {
	held  *byte
	start weak.Pointer[byte]
	size  int
	sum   uint64
}

const mostCopies = 4

var seed = maphash.MakeSeed()

func (c *copies) add(raw []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.list) == mostCopies {
		c.wasChanged = c.list[0].look() || c.wasChanged
		c.list = slices.Delete(c.list, 0, 1)
	}
	c.list = append(c.list, hostCopy{&raw[0], weak.Make(&raw[0]), len(raw), maphash.Bytes(seed, raw)})
}

// changed reports whether one has been written to since the last call.
func (c *copies) changed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := c.wasChanged
	for i := range c.list {
		changed = c.list[i].look() || changed
	}
	c.wasChanged = false
	return changed
}

func (h *hostCopy) look() (changed bool) {
	start := h.start.Value()
	if h.held = nil; start == nil {
		return false
	}
	was := h.sum
	h.sum = maphash.Bytes(seed, unsafe.Slice(start, h.size))
	return h.sum != was
}
