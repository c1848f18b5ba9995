package lower

import (
	"runtime"
	"sync"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/weakmap"
)

// notes are what the machines of one graph need to know of each other.
type notes struct {
	mu     sync.Mutex
	newest int64           // the greatest id that a machine has seen
	seeds  map[uint64]bool // those of the machines that draw

	// Every machine keeps the results of the others up to date. Those are the inner nodes that they give a value, other than by tracing.
	shown   map[int64]int  // by id: how many open machines have it for a result
	orphans map[int64]bool // the results of machines that were collected without being closed, which may still be read
	version int            // changes with either
}

var graphNotes weakmap.Map[G.ExprGraph, notes]

// claim is one machine's results, in its graph's notes.
type claim struct {
	*notes
	results []int64
	isOpen  bool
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
	if n.newest = max(n.newest, newest); n.shown == nil {
		n.shown, n.orphans = map[int64]int{}, map[int64]bool{}
	}
	n.mu.Unlock()
	c.Open()
	runtime.AddCleanup(c, (*claim).orphan, c.notes)
}

// Open has the graph's other machines keep this one's results up to date.
func (c *Graph) Open() { c.notes.set(true) }

// Close lets them stop.
func (c *Graph) Close() { c.notes.set(false) }

func (c *claim) set(isOpen bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setLocked(isOpen)
}

func (c *claim) setLocked(isOpen bool) {
	if c.isOpen == isOpen {
		return
	}
	c.isOpen = isOpen
	for _, id := range c.results {
		before := c.shown[id]
		switch {
		case isOpen:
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

func (c *claim) orphan() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range c.results {
		if c.isOpen {
			c.orphans[id] = true
		}
	}
	c.setLocked(false)
}

// ForgetOrphans gives up the results of the machines that were collected, and reports whether there were any.
func (c *Graph) ForgetOrphans() bool {
	n := c.notes
	n.mu.Lock()
	defer n.mu.Unlock()
	hadAny := len(n.orphans) > 0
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

func (n *notes) currentVersion() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.version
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
