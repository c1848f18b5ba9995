package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// order schedules the instructions to lower the peak. It hoists one to the point where its inputs are ready, if it frees at
// least as much there as it allocates. Everything else keeps its place. The gain is greatest where the
// gradients of a shared weight would otherwise all be stored, and added up last.
func order(p *planner) bool {
	const done = -1
	d := p.dataflow()
	p.unread = filled(p.unread, len(p.Values), 0)   // by value: its readers that are not scheduled yet
	p.blocked = filled(p.blocked, len(p.Instrs), 0) // by instruction: its inputs and hazards that are not scheduled yet, or done
	for id := range ir.ID(len(p.Values)) {
		p.unread[id] = int32(len(d.readers.of(id)))
	}
	for i := range int32(len(p.Instrs)) {
		p.blocked[i] += int32(len(d.reads.of(i)))
		for _, successor := range d.successors[i] {
			p.blocked[successor]++
		}
	}

	ordered := p.spareInstrs
	var ready []int32 // a stack, so that a chain is followed to its end
	unblock := func(instrs []int32) {
		for _, i := range slices.Backward(instrs) {
			if i == atEnd {
				continue
			}
			p.blocked[i]--
			if p.blocked[i] == 0 {
				ready = append(ready, i)
			}
		}
	}
	schedule := func(i int32) {
		ordered, p.blocked[i] = append(ordered, p.Instrs[i]), done
		for _, id := range d.reads.of(i) {
			p.unread[id]--
		}
		unblock(d.successors[i])
		for _, id := range d.writes.of(i) {
			unblock(d.readers.of(id))
		}
	}
	for i := range int32(len(p.Instrs)) {
		if p.blocked[i] != done {
			schedule(i)
		}
		for len(ready) > 0 {
			next := ready[len(ready)-1]
			ready = ready[:len(ready)-1]
			if shouldHoist(d, next, p.unread) {
				schedule(next)
			}
		}
	}
	p.setInstrs(ordered)
	return true
}

// shouldHoist reports whether running instruction i now would leave no more memory in use. A Call runs the user's code, so it keeps its place.
func shouldHoist(d *dataflow, i int32, unread []int32) bool {
	var growth int64
	for _, id := range d.writes.of(i) {
		growth += d.Values[id].Bytes()
	}
	for _, id := range d.reads.of(i) {
		if unread[id] == 1 {
			growth -= d.Values[id].Bytes()
		}
	}
	return growth <= 0 && d.Instrs[i].Op.Kind() != ir.KindCall
}
