package backend

import (
	"slices"
	"sync"
	"weak"

	"github.com/tensortidy/tensortidy/internal/compile/plan"
)

// The bounds of a Cache. The size is in the units of SizeOf, each of which takes about 100 bytes.
const (
	mostEntries = 256
	mostSize    = 1 << 16
)

// Cache is a Backend that gives jobs of the same structure the same Executable. It is safe across goroutines.
//
// It remembers the jobs that were requested most recently. It keeps an executable alive only from its
// second request on, and only while the more recent ones leave room for it. Otherwise it holds a weak pointer, which serves
// while somebody else uses the executable. So a program whose structure changes every time does not grow the heap.
type Cache struct {
	Backend

	mu      sync.Mutex
	entries []entry // the most recently requested first
}

type entry struct {
	key    digest
	weak   weak.Pointer[cached]
	strong *cached // nil unless the cache keeps it alive
}

// cached is an executable as a Cache hands it out, so that its users hold the pointer that the entry follows.
type cached struct {
	Executable
	size int
}

// Compile implements Backend. Errors are not cached. Goroutines that request a new job at the same time each compile it.
func (c *Cache) Compile(job Job) (Executable, error) {
	if job.Once {
		return c.Backend.Compile(job)
	}
	key := digestOf(job, c.Capabilities())
	found := c.find(key)
	if found == nil {
		e, err := c.Backend.Compile(job)
		if err != nil {
			return nil, err
		}
		found = &cached{e, SizeOf(e.Plan())}
	}
	c.record(key, found)
	return found, nil
}

// Clear drops every entry.
func (c *Cache) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = nil
}

func (c *Cache) find(key digest) *cached {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.index(key); i >= 0 {
		return c.entries[i].weak.Value()
	}
	return nil
}

func (c *Cache) index(key digest) int {
	return slices.IndexFunc(c.entries, func(e entry) bool { return e.key == key })
}

// record notes a request that e has served, and lets go of the least recent entries that are then over the bounds.
func (c *Cache) record(key digest, e *cached) {
	c.mu.Lock()
	defer c.mu.Unlock()
	latest := entry{key: key, weak: weak.Make(e)}
	if i := c.index(key); i >= 0 {
		latest.strong, c.entries = e, slices.Delete(c.entries, i, i+1)
	}
	c.entries = slices.Insert(c.entries[:min(len(c.entries), mostEntries-1)], 0, latest)
	room := mostSize
	for i := range c.entries {
		if kept := c.entries[i].strong; kept != nil && kept.size <= room {
			room -= kept.size
		} else {
			c.entries[i].strong = nil
		}
	}
}

// SizeOf estimates an executable's memory by counting its plan's values, steps, views and terms.
func SizeOf(p *plan.Plan) int {
	size := len(p.Values)
	for i := range p.Steps {
		s := &p.Steps[i]
		size += 1 + len(s.In) + len(s.Out) + len(s.Expr().Terms)
	}
	return size
}
