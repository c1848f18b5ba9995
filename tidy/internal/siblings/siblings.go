// Package siblings coordinates the machines of one graph, which all write to the same nodes.
//
// A run takes the value away from each inner node that it does not keep, so that nobody reads a stale one. But a node that one machine
// discards may be another's output. So each machine registers its outputs, and the others keep those up to date too.
//
// A machine's outputs count until it has been both closed and collected. Once it is one of the two, a machine that needs the
// memory for its budget may drop them.
//
// The set of outputs changes only in a call that some machine makes, and never in a cleanup. So it holds still while a machine plans.
package siblings

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"weak"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/weakmap"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// family is what the machines of one graph share. It names nodes by id, so that it keeps no graph alive.
type family struct {
	mu     sync.Mutex
	newest int64           // the greatest id that a machine has seen
	seeds  map[uint64]bool // of the machines that draw random numbers

	outputs map[int64]int                          // how many counted registrations have each node
	closed  map[*registration]weak.Pointer[Member] // of the machines that are closed
	orphans map[int64]bool                         // the outputs of machines that were collected without being closed
	version int                                    // changes whenever the set of outputs and orphans does

	cycles  [1]metrics.Sample // scratch for reading how many collections have ended
	sweptAt uint64            // that count, at the last sweep

	// accumulates has an entry for each node whose own gradient a run has written: true if it was added to, and false if it was replaced.
	accumulates map[int64]bool
}

var families weakmap.Map[G.ExprGraph, family]

// registration is one machine's outputs. It outlives the machine, for its cleanup.
type registration struct {
	*family
	ids       []int64
	isCounted bool
}

// Member is one machine's place among those of its graph. Only that machine may hold it.
type Member struct{ *registration }

// Join registers a machine of g, which may be nil. outputs are the ids of the inner nodes that its
// user reads, and newest is the greatest id among its nodes.
func Join(g *G.ExprGraph, outputs []int64, newest int64) *Member {
	f := new(family)
	if g != nil {
		f = families.Get(g)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.outputs == nil {
		f.outputs, f.orphans, f.closed = map[int64]int{}, map[int64]bool{}, map[*registration]weak.Pointer[Member]{}
		f.seeds, f.accumulates = map[uint64]bool{}, map[int64]bool{}
	}
	f.newest = max(f.newest, newest)
	m := &Member{&registration{family: f, ids: outputs}}
	m.setCounted(true)
	runtime.AddCleanup(m, (*registration).collected, m.registration)
	return m
}

// Open has the other machines keep this one's outputs up to date.
func (m *Member) Open() {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.closed, m.registration)
	m.setCounted(true)
}

// Close lets them stop, once the machine is collected or a budget needs the memory.
func (m *Member) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isCounted {
		m.closed[m.registration] = weak.Make(m)
	}
}

// Abandon has them stop now, for a machine that could not be made.
func (m *Member) Abandon() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setCounted(false)
}

// setCounted adds r's outputs to the family's, or takes them out. The caller holds the lock.
func (r *registration) setCounted(isCounted bool) {
	if r.isCounted == isCounted {
		return
	}
	r.isCounted = isCounted
	delete(r.closed, r)
	for _, id := range r.ids {
		before := r.outputs[id]
		switch {
		case isCounted:
			r.outputs[id]++
		case before > 1:
			r.outputs[id]--
		default:
			delete(r.outputs, id)
		}
		if before == 0 || r.outputs[id] == 0 {
			r.version++
		}
	}
}

// collected is the cleanup of a Member. It makes orphans of an open machine's outputs, and leaves a closed machine to sweep.
func (r *registration) collected() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, isClosed := r.closed[r]; isClosed || !r.isCounted {
		return
	}
	for _, id := range r.ids {
		r.orphans[id] = true
	}
	r.setCounted(false)
}

// ForgetFinished drops the outputs of the machines that are closed or collected, and reports whether there were any.
func (m *Member) ForgetFinished() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.orphans)+len(m.closed) == 0 {
		return false
	}
	for r := range m.closed {
		r.setCounted(false)
	}
	clear(m.orphans)
	m.version++
	return true
}

// IsOutput reports whether the user of some machine reads n's value.
func (m *Member) IsOutput(n *G.Node) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.outputs[n.ID()] > 0 || m.orphans[n.ID()]
}

// Version drops the machines that are closed and collected, and then returns a number that changes whenever an answer of IsOutput does.
func (m *Member) Version() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sweep()
	return m.version
}

// sweep drops the machines that are closed and collected. The caller holds the lock.
//
// It looks only once after each collection. Reading a weak pointer while the collector marks keeps
// its target alive, so a loop of short runs that looked every time would never let a machine go.
func (f *family) sweep() {
	if len(f.closed) == 0 {
		return
	}
	f.cycles[0].Name = "/gc/cycles/total:gc-cycles"
	metrics.Read(f.cycles[:])
	cycles := f.cycles[0].Value.Uint64()
	if cycles == f.sweptAt {
		return
	}
	f.sweptAt = cycles
	for r, member := range f.closed {
		if member.Value() == nil {
			r.setCounted(false)
		}
	}
}

// NoteGradient records that a run has written n's own gradient, by replacing it or by adding to it.
func (m *Member) NoteGradient(n *G.Node, replaced bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.accumulates[n.ID()] = !replaced
}

// GradientToWrite returns n's own gradient, or nil if the run needs a new one. A sum never starts from a gradient that a run replaced.
func (m *Member) GradientToWrite(n *G.Node, replaces bool) G.Value {
	m.mu.Lock()
	defer m.mu.Unlock()
	if isSum, isWritten := m.accumulates[n.ID()]; isWritten && !isSum && !replaces {
		return nil
	}
	return stock.OwnGradient(n)
}

// MayReplaceGradient reports whether a run may write over n's own gradient, which it may not if some machine adds to that.
func (m *Member) MayReplaceGradient(n *G.Node) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.accumulates[n.ID()] || stock.OwnGradient(n) == nil
}

// UseSeed records the seed of a machine that draws random numbers, and hints if an earlier one had it too.
func (m *Member) UseSeed(seed uint64) {
	m.mu.Lock()
	repeats := m.seeds[seed]
	m.seeds[seed] = true
	m.mu.Unlock()
	if repeats {
		gc.Hint("seed-repeats", "a new machine has the seed of an earlier one on its graph, so it draws the same masks again: keep the machine, or vary the seed", "seed", seed)
	}
}

// IsNewerThanEveryMachine reports whether n's graph has machines, and n was made after all their nodes.
func IsNewerThanEveryMachine(n *G.Node) bool {
	f := families.Find(n.Graph())
	if f == nil {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return n.ID() > f.newest
}
