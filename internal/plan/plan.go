// Package plan turns a program into the steps of a run. Its passes are pure: they
// decide what runs, in what order, and in which memory, and change no result.
package plan

import "github.com/tensortidy/tensortidy/internal/ir"

// Plan is a program whose every buffer has a known life.
type Plan struct {
	Values  []ir.Value
	Steps   []Step
	Results []ir.ID // their buffers are live when the last step ends

	// PeakBytes is the most that the temporaries take at once.
	PeakBytes int64
}

// Step is an instruction and what becomes of memory around it.
type Step struct {
	ir.Instr
	Alloc     []ir.ID  // values that get a buffer first
	Inherit   []Legacy // values that are written over an input instead
	Free      []ir.ID  // values whose buffers end with the step
	LiveBytes int64    // while it runs
}

// Legacy passes the buffer of a value that is read for the last time to a new one.
type Legacy struct{ From, To ir.ID }

// Make plans p, which it may change.
func Make(p *ir.Program) *Plan {
	prune(p)
	order(p)
	return place(p)
}

// eachTemp calls visit once for each temporary that views lie in.
func eachTemp(p *ir.Program, views []ir.View, visit func(ir.ID)) {
	var seen map[ir.ID]bool
	if len(views) > 8 {
		seen = make(map[ir.ID]bool, len(views))
	}
next:
	for i, v := range views {
		if p.Values[v.Value].External || seen[v.Value] {
			continue
		}
		if seen != nil {
			seen[v.Value] = true
		} else {
			for _, earlier := range views[:i] {
				if earlier.Value == v.Value {
					continue next
				}
			}
		}
		visit(v.Value)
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
