package tracker

import (
	"fmt"

	"github.com/tensortidy/tensortidy/internal/units"
)

// limit caps the bytes of a node and those below it. The tree's lock guards it.
type limit struct {
	node  *node
	above *limit

	most, used int64
	loose      int64 // the part of used that is held weakly
	collected  int64 // the bytes that the collector has ever given back
}

func (n *node) hasLimit() bool { return n.limit != nil && n.limit.node == n }

// exceeded returns a limit that size more bytes in n would pass, or nil.
func (n *node) exceeded(size int64) *limit {
	for l := n.limit; l != nil; l = l.above {
		if size > l.most-l.used {
			return l
		}
	}
	return nil
}

// lockWithRoom locks n at a moment when size more bytes fit in it, or returns an error.
//
// Forgotten survivors may be in the way, so it collects before it refuses. Other workers
// can take the room that this makes, so it goes on for as long as a collection frees enough.
func (n *node) lockWithRoom(size int64) error {
	const mostCollections = 100
	var last *limit
	var enough int64 // what last.collected had to reach
	for tries := 0; ; tries++ {
		n.lock()
		l := n.exceeded(size)
		if l == nil {
			return nil
		}
		short := size - (l.most - l.used)
		if short > l.loose || l == last && l.collected < enough || tries == mostCollections {
			defer n.unlock()
			return fmt.Errorf("%w: scope %q asked for %s with %s of its %s limit in use",
				ErrOutOfMemory, l.node.path(), units.Bytes(size), units.Bytes(l.used), units.Bytes(l.most))
		}
		last, enough = l, l.collected+short
		n.unlock()
		Collect()
	}
}
