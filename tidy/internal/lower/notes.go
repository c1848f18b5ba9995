package lower

import (
	"runtime"
	"sync"
	"weak"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/weakmap"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// notes are what the machines of one graph need to know of each other.
type notes struct {
	mu     sync.Mutex
	newest int64           // the greatest id that a machine has seen
	seeds  map[uint64]bool // those of the machines that draw

	// Every machine keeps the results of the others up to date. Those are the inner nodes that they give a value, other
	// than by tracing. A machine's results count until it is both closed and collected. Once it is one of the two, a budget may drop them.
	shown   map[int64]int                  // by id: how many claims have it
	closed  map[*claim]weak.Pointer[Graph] // of the machines that are closed
	orphans map[int64]bool                 // the results of the machines that were collected without being closed
	version int                            // changes with shown and orphans

	// A node whose gradient has no node of its own is given each run's, unless some machine adds its gradients up there.
	isSum map[int64]bool // by id, if a run has written the node's own gradient: whether that was added to
}

var graphNotes weakmap.Map[G.ExprGraph, notes]

// claim is one machine's results, in its graph's notes.
type claim struct {
	*notes
	results   []int64
	isCounted bool
}

func (c *Graph) takeNotes(whole *G.ExprGraph) {
	n := new(notes)
	if whole != nil {
		n = graphNotes.Get(whole)
	}
	c.notes = &claim{notes: n}
	var newest int64
	for _, v := range c.all {
		if v.role == constant {
			continue
		}
		newest = max(newest, v.node.ID())
		if v.role == computed && v.fate != dropped {
			c.notes.results = append(c.notes.results, v.node.ID())
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.newest = max(n.newest, newest); n.shown == nil {
		n.shown, n.orphans, n.closed = map[int64]int{}, map[int64]bool{}, map[*claim]weak.Pointer[Graph]{}
		n.isSum = map[int64]bool{}
	}
	c.notes.count(true)
	runtime.AddCleanup(c, (*claim).collected, c.notes)
}

// Open has the graph's other machines keep this one's results up to date.
func (c *Graph) Open() {
	c.notes.mu.Lock()
	defer c.notes.mu.Unlock()
	delete(c.notes.closed, c.notes)
	c.notes.count(true)
}

// Close lets them stop, once the machine is collected or a budget needs the room.
func (c *Graph) Close() {
	c.notes.mu.Lock()
	defer c.notes.mu.Unlock()
	if c.notes.isCounted {
		c.notes.closed[c.notes] = weak.Make(c)
	}
}

// Abandon has them stop now, for a machine that could not be made.
func (c *Graph) Abandon() {
	c.notes.mu.Lock()
	defer c.notes.mu.Unlock()
	c.notes.count(false)
}

// count adds the results to those that are shown, or takes them out. The caller holds the lock.
func (c *claim) count(isCounted bool) {
	if c.isCounted == isCounted {
		return
	}
	c.isCounted = isCounted
	delete(c.closed, c)
	for _, id := range c.results {
		before := c.shown[id]
		switch {
		case isCounted:
			c.shown[id]++
		case before > 1:
			c.shown[id]--
		default:
			delete(c.shown, id)
		}
		if before == 0 || c.shown[id] == 0 {
			c.version++
		}
	}
}

func (c *claim) collected() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, isClosed := c.closed[c]; c.isCounted && !isClosed {
		for _, id := range c.results {
			c.orphans[id] = true
		}
	}
	c.count(false)
}

// ForgetFinished gives up the results of the machines that are closed or collected, and reports whether there were any.
func (c *Graph) ForgetFinished() bool {
	n := c.notes
	n.mu.Lock()
	defer n.mu.Unlock()
	hadAny := len(n.orphans)+len(n.closed) > 0
	for finished := range n.closed {
		finished.count(false)
	}
	if clear(n.orphans); hadAny {
		n.version++
	}
	return hadAny
}

func (n *notes) shows(node *G.Node) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.shown[node.ID()] > 0 || n.orphans[node.ID()]
}

// currentVersion returns the version. With sweep, it first forgets the machines that are closed and collected, whose cleanups may be yet to run.
func (n *notes) currentVersion(sweep bool) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	if sweep {
		for finished, machine := range n.closed {
			if machine.Value() == nil {
				finished.count(false)
			}
		}
	}
	return n.version
}

// Delivered notes that an Accumulate has been carried out.
func (c *Graph) Delivered(d *Delivery) {
	c.notes.mu.Lock()
	defer c.notes.mu.Unlock()
	c.notes.isSum[d.Node.ID()] = !d.Replaces
}

// GradientFor returns the gradient that an Accumulate is to write to, or nil for a new one. A sum does not start from what a stand-in has left.
func (c *Graph) GradientFor(d *Delivery) G.Value {
	c.notes.mu.Lock()
	defer c.notes.mu.Unlock()
	if isSum, isWritten := c.notes.isSum[d.Node.ID()]; isWritten && !isSum && !d.Replaces {
		return nil
	}
	return stock.OwnGradient(d.Node)
}

// mayStandIn reports whether a run may write over a node's own gradient.
func (n *notes) mayStandIn(node *G.Node) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return !n.isSum[node.ID()] || stock.OwnGradient(node) == nil
}

// NoteSeed warns if another machine that draws on the graph has had this one's seed.
func (c *Graph) NoteSeed() {
	n := c.notes
	n.mu.Lock()
	if n.seeds == nil {
		n.seeds = map[uint64]bool{}
	}
	repeats := n.seeds[*c.Seed]
	n.seeds[*c.Seed] = true
	if n.mu.Unlock(); repeats {
		gc.Hint("seed-repeats", "a new machine has the seed of an earlier one on its graph, so it draws the same masks again: keep the machine, or vary the seed", "seed", *c.Seed)
	}
}

// IsLate reports whether n's graph has machines, and n is newer than all their nodes.
func IsLate(n *G.Node) bool {
	notes := graphNotes.Find(n.Graph())
	if notes == nil {
		return false
	}
	notes.mu.Lock()
	defer notes.mu.Unlock()
	return n.ID() > notes.newest
}
