package tracker

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensortidy/tensortidy/internal/pool"
	"github.com/tensortidy/tensortidy/internal/units"
)

// node is the part of a scope that owns buffers. Records point at it, and so it
// must not point back at its Scope: that would keep an abandoned one reachable.
//
// All the nodes of a tree share their root's lock. The lock of an unscoped node
// may be taken while a tree's is held, never the other way round.
type node struct {
	mu           sync.Mutex
	root, parent *node
	newest       *record
	arrivals     int64
	rare         *rare

	// These cover the nodes below this one too.
	buffers, bytes, peak, looseBytes       int64
	allocated, reused, disposed, collected int64

	name  string
	limit int64 // negative if none

	closing, closed           atomic.Bool
	limited, checked, watched bool // by this node or one above
	unscoped                  bool
}

// rare holds what few nodes need.
type rare struct {
	watch  func(Event)
	opened time.Time
	trace  *Trace
	op     string
	failed []error
}

// unscopedNodes own the buffers of no scope. They keep no list and never close.
var unscopedNodes [pool.Shards]struct {
	node
	_ [64]byte
}

func init() {
	for i := range unscopedNodes {
		n := &unscopedNodes[i].node
		n.root, n.limit, n.unscoped, n.checked = n, -1, true, checkAll
	}
}

func newNode(parent *node) *node {
	n := &node{limit: -1, checked: checkAll}
	n.root = n
	if parent != nil {
		n.parent, n.root = parent, parent.root
		n.limited, n.checked, n.watched = parent.limited, parent.checked, parent.watched
	}
	return n
}

func (n *node) lock()   { n.root.mu.Lock() }
func (n *node) unlock() { n.root.mu.Unlock() }

func (n *node) extra() *rare {
	if n.rare == nil {
		n.rare = new(rare)
	}
	return n.rare
}

// path names the node by the named scopes from the root down to it.
func (n *node) path() string {
	if n.unscoped {
		return "(unscoped)"
	}
	var names []string
	for a := n; a != nil; a = a.parent {
		if a.name != "" {
			names = append(names, a.name)
		}
	}
	if len(names) == 0 {
		return "(unnamed)"
	}
	slices.Reverse(names)
	return strings.Join(names, "/")
}

// add makes n the owner of r.
func (n *node) add(r *record) {
	if !n.unscoped {
		n.arrivals++
		r.serial, r.prev, r.next = n.arrivals, nil, n.newest
		if r.next != nil {
			r.next.prev = r
		}
		n.newest = r
	}
	n.count(r, 1)
	r.owner.Store(n)
}

// remove undoes add, but for r's pointer to its owner.
func (n *node) remove(r *record) {
	if r.prev != nil {
		r.prev.next = r.next
	} else if n.newest == r {
		n.newest = r.next
	}
	if r.next != nil {
		r.next.prev = r.prev
	}
	r.prev, r.next = nil, nil
	n.count(r, -1)
}

func (n *node) count(r *record, sign int64) {
	size := sign * r.size
	for a := n; a != nil; a = a.parent {
		a.buffers += sign
		a.bytes += size
		a.peak = max(a.peak, a.bytes)
		if r.pinned == nil {
			a.looseBytes += size
		}
	}
}

// hand gives r, weakly held, to another node of the tree, or to no scope if to is nil.
func (n *node) hand(r *record, to *node) {
	n.remove(r)
	r.loosen()
	if to == nil {
		to = &unscopedNodes[r.shard].node
		to.lock()
		defer to.unlock()
	}
	to.add(r)
}

// retire ends the buffer that r is. The caller unlocks and then calls release.
func (n *node) retire(r *record, c cause) {
	n.remove(r)
	collected := c == byCollector || !r.tighten()
	for a := n; a != nil; a = a.parent {
		if collected {
			a.collected++
		} else {
			a.disposed++
		}
	}
	if collected {
		n.emit(Collected, r)
	} else {
		n.emit(Disposed, r)
	}
	totals.retire(r, collected)
	r.gen.Add(1)
	r.owner.Store(nil)
}

// admit returns an error if size more bytes would pass a limit, and whether a
// collection could make enough room.
func (n *node) admit(size int64) (collect bool, err error) {
	for a := n; a != nil && a.limited; a = a.parent {
		if a.limit >= 0 && size > a.limit-a.bytes {
			return size <= a.limit-a.bytes+a.looseBytes, fmt.Errorf("%w: scope %q asked for %s with %s of its %s limit in use",
				ErrOutOfMemory, a.path(), units.Bytes(size), units.Bytes(a.bytes), units.Bytes(a.limit))
		}
	}
	return false, nil
}

func (n *node) stats() Stats {
	n.lock()
	defer n.unlock()
	return Stats{
		Buffers: int(n.buffers), Bytes: n.bytes, PeakBytes: n.peak,
		Allocated: n.allocated, Reused: n.reused, Disposed: n.disposed, Collected: n.collected,
	}
}
