package tracker

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/petermattis/goid"

	"github.com/tensortidy/tensortidy/internal/policy"
	"github.com/tensortidy/tensortidy/internal/pool"
)

// maxSize is the largest buffer whose size class fits in an int.
const maxSize = min(pool.MaxSize, math.MaxInt/4*3)

// Request describes a host buffer to Alloc.
type Request struct {
	Size int64 // in bytes, at least 1

	// Capacity, if it is greater, is how much memory to set aside for the buffer. Only Size is counted or
	// usable. Buffers of many sizes that have one Capacity all reuse the same idle memory.
	Capacity int64

	// Dirty lets the buffer hold old data. The caller must overwrite all of it.
	Dirty bool

	// Header and Empty are as for Buffer.Attach. A scope leaves a buffer without
	// them to the collector, since it could not make a later use fail.
	Header unsafe.Pointer
	Empty  EmptyFunc
}

// Alloc returns a host buffer and its memory. It belongs to the calling
// goroutine's innermost scope, if there is one. The collector does not scan the
// memory, so it must hold no pointers.
func Alloc(q Request) (Buffer, []byte, error) {
	c := newClaim(q.Size)
	if err := c.begin(); err != nil {
		return Buffer{}, nil, err
	}
	r, reused, err := hostRecord(c.shard, max(q.Size, q.Capacity), c.node.checked)
	if err != nil {
		return Buffer{}, nil, c.fail(err)
	}
	mem := unsafe.Slice((*byte)(r.pinned), q.Size)
	if reused && !q.Dirty {
		clear(mem)
	}
	r.header, r.empty = q.Header, q.Empty
	b, err := c.commit(r, reused)
	if err != nil {
		return Buffer{}, nil, err
	}
	if q.Empty == nil && c.node.unscoped {
		pin(goid.Get(), unsafe.Pointer(&mem[0]))
	}
	return b, mem, nil
}

// Anchor stands for a device buffer on the Go heap. Whatever holds its Anchor
// reaches the buffer: a scope's result spares it, and once nothing holds it the
// collector frees the buffer.
type Anchor struct{ _ [16]byte }

// AllocOn returns a buffer of size bytes from a, which belongs to a scope as
// Alloc's does. When a is full, AllocOn collects and tries once more. The holder
// of the block checks Buffer.Err before each use, and keeps the anchor alive
// until that use is over.
func AllocOn(a Allocator, size int64) (Buffer, *Anchor, Block, error) {
	c := newClaim(size)
	if err := c.begin(); err != nil {
		return Buffer{}, nil, nil, err
	}
	block, reused, err := deviceBlock(a, size)
	if err != nil {
		return Buffer{}, nil, nil, c.fail(err)
	}
	r := anchorRecord(c.shard, c.node.checked)
	anchor := (*Anchor)(r.pinned)
	r.block = block
	b, err := c.commit(r, reused)
	if err != nil {
		return Buffer{}, nil, nil, err
	}
	return b, anchor, block, nil
}

// claim is an allocation on its way to an owner.
type claim struct {
	thread *thread
	node   *node
	size   int64
	shard  uint8
}

func newClaim(size int64) claim {
	c := claim{thread: thisThread(), size: size}
	c.shard = shardOf(c.thread)
	c.node = &unscopedNodes[c.shard].node
	if f := c.thread.innermost(); f != nil {
		c.node = f.ensure()
	}
	return c
}

// begin refuses a request before any memory is taken for it.
func (c *claim) begin() error {
	switch {
	case c.size < 1:
		return fmt.Errorf("tidy: cannot allocate %d bytes", c.size)
	case c.size > maxSize:
		return c.fail(fmt.Errorf("%w: asked for %d bytes, which no address space holds", ErrOutOfMemory, c.size))
	}
	policy.Current().Allocating(c.size, totals.atMost())
	if c.node.limit == nil {
		return nil
	}
	if err := c.node.lockWithRoom(c.size); err != nil {
		return c.fail(err)
	}
	c.node.unlock()
	return nil
}

func (c *claim) fail(err error) error {
	if err != nil && c.thread != nil {
		c.thread.starved = true
	}
	return err
}

// commit makes r a live buffer, or gives it back if a limit forbids that after all.
func (c *claim) commit(r *record, reused bool) (Buffer, error) {
	n := c.node
	r.size, r.shard = c.size, c.shard
	if n.checked || n.watched || !watchers.Empty() {
		r.trace = newTrace(r, reused)
	}
	if n.limit == nil {
		n.lock()
	} else if err := n.lockWithRoom(c.size); err != nil {
		r.header = nil
		return Buffer{}, c.fail(errors.Join(err, release(r, n, byDispose)))
	}
	if n.closed.Load() { // by another goroutine, just now
		n.unlock()
		n = &unscopedNodes[c.shard].node
		c.node = n
		n.lock()
	}
	if n.unscoped {
		r.loosen()
	}
	b := Buffer{r, r.gen.Add(1)}
	n.add(r)
	l := n.current()
	l.allocated++
	if reused {
		l.reused++
	}
	totals.commit(r, reused)
	if r.trace != nil {
		r.trace.place(b, n)
		n.emit(Allocated, r)
	}
	n.unlock()
	return b, nil
}

// release gives up the memory of a chain of records that n has retired.
func release(r *record, n *node, c cause) (err error) {
	var why *disposal
	var site []uintptr
	for r != nil {
		next := r.next
		if why == nil {
			why = newDisposal(c, n.name)
		}
		if r.block != nil {
			if freeErr := r.block.Free(); freeErr != nil {
				err = errors.Join(err, freeErr)
			}
		}
		pooled := r.pinned != nil && !r.guarded && !n.checked
		switch {
		case r.pinned == nil:
		case pooled && r.header != nil:
			r.empty(r.header, r.pinned, why, false)
		case !pooled:
			if site == nil {
				site = callers()
			}
			condemn(r, *why, site)
		}
		r.header, r.empty, r.next, r.block, r.trace, r.state = nil, nil, nil, nil, nil, false
		r.weakHeader = noHeader
		if pooled {
			recycle(r.shard, r)
		} else {
			dropRecord(r)
		}
		r = next
	}
	return err
}
