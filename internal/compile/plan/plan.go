// Package plan turns a program into the steps of a run. It decides which instructions run, in what
// order and in which buffers, so that the run takes little memory. No decision changes a bit of any result.
//
// [Make] runs the passes that passes.go lists. They share one analysis of who writes and reads each value, which is in dataflow.go.
//
// The environment variable TIDY_DUMP_PASSES=1 prints each program on standard error, before the first pass and after
// every one, and verifies it. A list such as TIDY_DUMP_PASSES=input,fuse prints it only as it comes in and after fusion.
package plan

import (
	"cmp"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Plan is a program in its final order, with the step at which each temporary gets its buffer and the one at which it loses it.
// Nothing may write to a Plan or to what it points to, so any number of goroutines can run it.
type Plan struct {
	Values  []ir.Value // those of the program, under the same IDs, and then those that passes added
	Steps   []Step
	Results []ir.ID // their buffers are live when the last step ends

	// PeakBytes is the most that the temporaries take at once.
	PeakBytes int64
	// PlainBytes is what the peak would be without Options.Budget. It is zero if there is no budget.
	PlainBytes int64
}

// Step is an instruction, with the buffers to allocate before it and to free after it.
type Step struct {
	ir.Instr
	Alloc     []ir.ID // the outputs that get a new buffer
	Reuses    []Reuse // the outputs that are written over an input instead
	Free      []ir.ID // the values that no later step reads
	LiveBytes int64   // the size of all the temporaries' buffers while it runs
}

// Reuse passes the buffer of an input that is read for the last time to an output.
type Reuse struct{ From, To ir.ID }

// Options say what a back end needs of a plan. The functions must neither change nor keep their arguments.
type Options struct {
	Target ir.Capabilities

	// Fits, if set, reports whether the back end can run a fused instruction. If it cannot, the parts run one by one.
	Fits func(values []ir.Value, in *ir.Instr) bool

	// Budget, unless it is zero, is the highest peak that the caller accepts. If no plan is within it, Make gives the one with the lowest peak.
	Budget int64
	// Peak, if set, returns the most memory that the back end would take to run a plan. The budget and PlainBytes are then for that, and not for PeakBytes.
	Peak func(*Plan) int64
}

// Make plans a valid program, which it does not change. The plan shares only the Shape
// and Strides of views with the program, so the caller may reuse the rest of the program's memory.
func Make(program *ir.Program, o Options) *Plan {
	p := newPlanner(program, o)
	p.inspect(inputStage)
	for _, pass := range passes {
		p.run(pass)
		p.inspect(pass.name)
	}
	plan := p.detachPlan()
	p.release()
	return plan
}

// Busiest returns the first step with the most live bytes.
func (p *Plan) Busiest() (step int) {
	for i := range p.Steps {
		if p.Steps[i].LiveBytes > p.Steps[step].LiveBytes {
			step = i
		}
	}
	return step
}

// Held is a value that is live, and the step that wrote it.
type Held struct {
	Step  *Step
	Value ir.ID
	Bytes int64
}

// HeldAt returns the values that are live during a step, largest first.
func (p *Plan) HeldAt(step int) []Held {
	live := make([]Held, len(p.Values))
	for i := range min(step+1, len(p.Steps)) {
		s := &p.Steps[i]
		for _, id := range s.Alloc {
			live[id] = Held{s, id, p.Values[id].Bytes()}
		}
		for _, r := range s.Reuses {
			live[r.From], live[r.To] = Held{}, Held{s, r.To, p.Values[r.To].Bytes()}
		}
		for _, id := range s.Free {
			if i < step {
				live[id] = Held{}
			}
		}
	}
	live = slices.DeleteFunc(live, func(h Held) bool { return h.Bytes == 0 })
	slices.SortStableFunc(live, func(a, b Held) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return live
}
