package executor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

// Compile lowers and compiles the graph for what is bound to it now, unless the last program's assumptions still hold.
// It must succeed once before any other method is called.
func (e *Executor) Compile() error {
	if e.program != nil && e.program.IsCurrent() {
		return nil
	}
	e.program = nil
	if err := e.Close(); err != nil {
		return err
	}
	b := offload.BackendOf(e.Graph.GPU)
	p := e.Graph.Lower(b.Capabilities)
	e.destinations, e.labels = make([]destination, len(p.Deliveries)), nil
	executable, err := b.Compile(e.jobFor(p))
	p.Recycle() // from here on, the plan has the values and the instructions
	if err != nil {
		return fmt.Errorf("graph: %w", err)
	}
	e.runner = backend.NewRunner(executable, hooks{e})
	e.calls = callsOf(p, executable.Plan())
	if names := e.namesOnHost(); names != nil {
		gc.Hint("runs-on-host", "some nodes run on the host, and the GPU waits for each: see Plan().OnHost", "count", len(names), "first", names[0])
	}
	if err := e.checkBudget(p.KeptForOthers()); err != nil {
		if p.KeptForOthers() > 0 && e.Graph.ForgetFinished() {
			return e.Compile()
		}
		e.Graph.ForgetForms() // otherwise no call would run again, to show that its result has shrunk
		return fmt.Errorf("graph: %w", err)
	}
	e.program = p
	return nil
}

// Draws reports whether the compiled program draws random numbers.
func (e *Executor) Draws() bool { return e.program.Draws }

// jobFor says where each input of p lies, and where each result goes. Results for the host are
// downloaded, and are delivered after the run. Those for a GPU are written by the job's commit.
func (e *Executor) jobFor(p *lower.Program) backend.Job {
	job := backend.Job{Program: &p.Program, Budget: e.Graph.Budget, Fast: e.Graph.Fast, HostFallback: true}
	e.writesInPlace = false
	for i := range p.Inputs {
		in := &p.Inputs[i]
		e.writesInPlace = e.writesInPlace || in.IsWritten
		switch {
		case in.GPU != nil:
			job.Resident = append(job.Resident, in.ID)
		case in.IsWritten:
			job.Download = append(job.Download, in.ID)
			if e.Graph.GPU != nil {
				gc.Hint("cache-on-host", "a cache crosses to the GPU and back on every run: give it to graph.Move", "node", e.Graph.Label(in.Source))
			}
		case e.Graph.GPU != nil && in.IsLearned && in.Kind == bridge.Dense:
			gc.Hint("weights-on-host", "a weight crosses to the GPU and its gradient back on every run: give the weights to graph.Move", "node", e.Graph.Label(in.Source))
		}
	}
	for i := range p.Deliveries {
		switch d := &p.Deliveries[i]; {
		case d.Known != nil:
		case d.IsInPlace:
			e.writesInPlace, e.destinations[i].resident, job.Resident = true, d.From.View.Value, append(job.Resident, d.From.View.Value)
		case d.Target.GPU == nil:
			job.Download = append(job.Download, d.From.View.Value)
			for _, r := range d.Rows {
				job.Download = append(job.Download, r.Terms.Value, r.Indices.Value)
				e.destinations[i].rowAdders = append(e.destinations[i].rowAdders, newRowAdder(&p.Program, d.Node, r))
			}
		default:
			to := d.Target
			to.View.Value = p.Add(ir.Value{Type: bridge.TypeOf(to.Dtype), Len: to.View.Size(), External: true})
			e.destinations[i].resident, job.Resident = to.View.Value, append(job.Resident, to.View.Value)
			in, err := commitInstr(d, to)
			if err != nil {
				p.Err = cmp.Or(p.Err, e.Graph.Failure(d.Source, fmt.Errorf("writing it to %q: %w", d.Node.Name(), err)))
			} else if !d.HasOnlyRows {
				job.Commit = append(job.Commit, in)
			}
			for _, r := range d.Rows {
				job.Commit = append(job.Commit, rowsInstr(&p.Program, to.View.Value, d.Node, r))
			}
		}
	}
	return job
}

// commitInstr returns the instruction that carries out a delivery to a resident value.
func commitInstr(d *lower.Delivery, to bridge.Layout) (ir.Instr, error) {
	if d.Action == lower.AddToGradient && !d.Replaces {
		return addInstr(to, d.From)
	}
	if d.From.Kind == bridge.Boxed || d.From.Dtype != to.Dtype || !ir.Congruent(d.From.View.Shape, to.Shape) {
		return ir.Instr{}, fmt.Errorf("a %v of shape %v does not fit its value, a %v of shape %v", d.From.Dtype, tensor.Shape(d.From.Shape), to.Dtype, tensor.Shape(to.Shape))
	}
	return ir.Instr{Op: ir.Copy{}, In: []ir.View{d.From.View}, Out: []ir.View{ir.Whole(to.View.Value, d.From.View.Shape)}}, nil
}

// callsOf finds the call of p that each ir.Call of its plan stands for, by step. The executable
// knows them only by number, since it may be shared with other graphs.
func callsOf(p *lower.Program, planned *plan.Plan) map[int]*lower.Call {
	calls := make(map[int]*lower.Call, len(p.Calls))
	for i := range planned.Steps {
		if op, ok := planned.Steps[i].Op.(ir.Call); ok {
			calls[i] = p.Calls[op.Index].WithViewsOf(&planned.Steps[i].Instr)
		}
	}
	return calls
}

// checkBudget refuses a plan whose peak is over the budget, and is then the lowest that the planner can reach.
// forOthers is how many results the plan keeps only for the graph's other machines.
func (e *Executor) checkBudget(forOthers int) error {
	budget, p := e.Graph.Budget, e.runner.Plan()
	if budget == 0 || p.PeakBytes <= budget {
		return nil
	}
	const mostNamed = 3
	var largest []string
	for i, h := range p.HeldAt(p.Busiest()) {
		if i < mostNamed {
			written := h.Step.Out[slices.IndexFunc(h.Step.Out, func(v ir.View) bool { return v.Value == h.Value })]
			largest = append(largest, fmt.Sprintf("%s for %s", units.Bytes(h.Bytes), e.Graph.BufferLabel(h.Step.Source, written, p.Values[h.Value].Len)))
		}
	}
	var remedy string
	if forOthers > 0 {
		remedy = fmt.Sprintf(". It also holds %d of the results of the graph's other machines: Close those that you have finished with", forOthers)
	}
	return fmt.Errorf("%w: a Budget of %s cannot be met: the least that works is %d bytes (%s), and the largest values at that peak are %s%s",
		tracker.ErrOutOfMemory, units.Bytes(budget), p.PeakBytes, units.Bytes(p.PeakBytes), cmp.Or(strings.Join(largest, "; "), "the inputs"), remedy)
}
