// Package plan turns a program into the steps of a run. Its passes are pure: they
// decide what runs, in what order, and in which memory, and change no result.
package plan

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/rewrite"
)

// Plan is a program whose every buffer has a known life.
type Plan struct {
	Values  []ir.Value
	Steps   []Step
	Results []ir.ID // their buffers are live when the last step ends

	// PeakBytes is the most that the temporaries take at once.
	PeakBytes int64
	// PlainBytes is what that would be with no budget, if there is one.
	PlainBytes int64
}

// Step is an instruction and what becomes of memory around it.
type Step struct {
	ir.Instr
	Alloc     []ir.ID // values that get a buffer first
	Reuses    []Reuse // values that are written over an input instead
	Free      []ir.ID // values whose buffers end with the step
	LiveBytes int64   // while it runs
}

// Reuse passes the buffer of a value that is read for the last time to a new one.
type Reuse struct{ From, To ir.ID }

// Options say what a back end needs of a plan.
type Options struct {
	Target ir.Capabilities

	// Fits, if set, reports whether it can run a fused instruction.
	Fits func(values []ir.Value, in *ir.Instr) bool

	// Budget, unless it is zero, is what PeakBytes is to be at most. If no plan is within it, Make gives the lowest.
	Budget int64
	// Peak, if set, returns the back end's own PeakBytes for a plan, which the budget is then for.
	Peak func(*Plan) int64
}

// Make plans p, which it may change.
func Make(p *ir.Program, o Options) *Plan {
	rewrite.Decompose(p, o.Target)
	prune(p)
	spare := p.Instrs
	order(p)
	spare = remake(p, spare)
	fuse(p, o.Fits, spare)
	narrow(p)
	if o.Budget > 0 {
		return o.fit(p)
	}
	return place(p, nil)
}

// eachTemp calls visit once for each temporary that views lie in.
func eachTemp(p *ir.Program, views []ir.View, visit func(ir.ID)) {
	var seen map[ir.ID]bool
	if len(views) > 64 {
		seen = make(map[ir.ID]bool, len(views))
	}
	least, most := ir.ID(math.MaxInt32), ir.ID(-1) // a long list is in order as a rule, and then needs no search
next:
	for i := range views {
		id := views[i].Value
		if p.Values[id].External || seen != nil && seen[id] {
			continue
		}
		if seen != nil {
			seen[id] = true
		} else if least <= id && id <= most {
			for j := range views[:i] {
				if views[j].Value == id {
					continue next
				}
			}
		}
		least, most = min(least, id), max(most, id)
		visit(id)
	}
}

// readers counts the instructions that read each temporary, and the caller too for a result.
func readers(p *ir.Program) []int32 {
	counts := make([]int32, len(p.Values))
	for i := range p.Instrs {
		eachTemp(p, p.Instrs[i].In, func(id ir.ID) { counts[id]++ })
	}
	for _, id := range p.Results {
		counts[id]++
	}
	return counts
}

// caller stands for the reader of a result, after every instruction.
const caller = math.MaxInt32

// uses lists the readers of each temporary, in order.
type uses struct{ start, users []int32 }

func (u uses) of(id ir.ID) []int32 { return u.users[u.start[id]:u.start[id+1]] }

func usesOf(p *ir.Program) uses {
	start := make([]int32, len(p.Values)+2)
	for id, n := range readers(p) {
		start[id+2] = start[id+1] + n
	}
	users := make([]int32, start[len(start)-1])
	note := func(id ir.ID, reader int32) {
		users[start[id+1]] = reader
		start[id+1]++
	}
	for i := range p.Instrs {
		eachTemp(p, p.Instrs[i].In, func(id ir.ID) { note(id, int32(i)) })
	}
	for _, id := range p.Results {
		note(id, caller)
	}
	return uses{start, users}
}
