package lower

import (
	"sync"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/weakmap"
)

// notes are what the machines of one graph need to know of each other.
type notes struct {
	mu     sync.Mutex
	newest int64           // the greatest id that a machine has seen
	shown  map[int64]bool  // the inner nodes that some machine gives a value, other than by tracing
	seeds  map[uint64]bool // those of the machines that draw
}

var graphNotes weakmap.Map[G.ExprGraph, notes]

func takeNotes(g *G.ExprGraph, all []*vertex) *notes {
	n := new(notes)
	if g != nil {
		n = graphNotes.Get(g)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.shown == nil {
		n.shown = map[int64]bool{}
	}
	for _, v := range all {
		if v.role == constant {
			continue
		}
		n.newest = max(n.newest, v.node.ID())
		if v.role == computed && v.fate != dropped {
			n.shown[v.node.ID()] = true
		}
	}
	return n
}

func (n *notes) shows(node *G.Node) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.shown[node.ID()]
}

func (n *notes) count() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.shown)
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

// hintAtTwins warns of two unnamed variables that Gorgonia took for one. It is no
// error, since twins that hold the same numbers give the right result.
func (c *Graph) hintAtTwins(whole *G.ExprGraph) {
	made := map[*G.Node]int{}
	for _, v := range c.all {
		if v.needed && v.isInput() && *nameOf(v.node) == "" {
			made[v.node] = 0
		}
	}
	if len(made) == 0 || len(*leavesOf(whole)) > 16*len(c.all) { // a subgraph must not cost as much as all that is around it
		return
	}
	for _, n := range *leavesOf(whole) {
		if times, unnamed := made[n]; unnamed && times > 0 {
			gc.Hint("unnamed-twins", "Gorgonia took two unnamed variables or random nodes of one shape for one node: give each a name", "shape", n.Shape())
			return
		} else if unnamed {
			made[n]++
		}
	}
}
