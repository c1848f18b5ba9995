package graph

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

// Plan is what a machine's next run will do.
type Plan struct {
	// PeakBytes is the most that the run holds at once in activations, scratch and
	// this run's gradients. If ThroughDo is empty, the run passes under
	// tidy.Limit(PeakBytes). Variables, accumulated gradients and solver state belong
	// to no scope, and do not count.
	PeakBytes int64

	// RecomputedBytes is the size of the values that the run computes again, to meet its [Budget].
	RecomputedBytes int64

	// ThroughDo names the nodes that run their own Do. PeakBytes counts their
	// results, and nothing else that they allocate.
	ThroughDo []string

	// OnHost names, for a machine on a GPU, the nodes that run on the host through a
	// copy: those of ThroughDo, and any that is past a kernel's limits.
	OnHost []string

	// Warnings describe what is probably a mistake of Gorgonia's builder, such as slices that it took
	// for one node. Each begins with its kind and a colon, and names the node and the remedy.
	Warnings []string

	plainBytes int64
	onHost     []int
	steps      []plan.Step  `tidy:"-"`
	values     []ir.Value   `tidy:"-"`
	graph      *lower.Graph `tidy:"-"`
	err        error
}

// Plan returns the plan for what is bound to the graph now. A variable that has
// no value yet is taken to have its node's shape.
func (m *Machine) Plan() Plan {
	if m.graph == nil {
		return Plan{}
	}
	r := &m.run
	var warnings []string
	for _, w := range r.graph.Warnings {
		warnings = append(warnings, w.Kind+": "+w.Text)
	}
	if m.running.CompareAndSwap(false, true) {
		defer m.running.Store(false)
		if err := r.replan(); err != nil {
			return Plan{Warnings: warnings, err: err}
		}
	}
	p := Plan{PeakBytes: r.Plan.PeakBytes, Warnings: warnings, plainBytes: r.Plan.PlainBytes, steps: r.Plan.Steps, values: r.Plan.Values, graph: r.graph, err: r.Err}
	for _, s := range p.steps {
		if s.Recomputed {
			for _, out := range s.Out {
				p.RecomputedBytes += int64(out.Size()) * int64(r.Plan.Values[out.Value].Type.Size)
			}
		} else if _, ok := s.Op.(ir.Call); ok {
			p.ThroughDo = append(p.ThroughDo, r.graph.Label(s.Source))
		}
	}
	if r.gpu != nil {
		p.OnHost, p.onHost = r.namesOnHost(), r.gpu.OnHost()
	}
	return p
}

// String lists the steps, each with the bytes that are live while it runs, the
// shape that it writes and the node that it is for. A step that
// does the work of several nodes names the last.
func (p Plan) String() string {
	var b strings.Builder
	noun := "steps"
	if len(p.steps) == 1 {
		noun = "step"
	}
	fmt.Fprintf(&b, "%d %s, %s at the peak\n", len(p.steps), noun, units.Bytes(p.PeakBytes))
	if p.plainBytes > p.PeakBytes {
		fmt.Fprintf(&b, "it would be %s with no budget; the steps marked \"again\" compute %s\n", units.Bytes(p.plainBytes), units.Bytes(p.RecomputedBytes))
	}
	const line = "%6v %10s  %-10s %-18s %s\n"
	if len(p.steps) > 0 {
		fmt.Fprintf(&b, line, "step", "live", "does", "writes", "for")
	}
	for i, s := range p.steps {
		does, writes := strings.ToLower(strings.TrimPrefix(fmt.Sprintf("%T", s.Op), "ir.")), "-"
		if len(s.Out) > 0 {
			writes = fmt.Sprintf("%v", tensor.Shape(s.Out[0].Shape))
		}
		label := labelOf(p.graph, p.values, &s)
		if _, ok := slices.BinarySearch(p.onHost, i); ok {
			label += ", on the host"
		}
		fmt.Fprintf(&b, line, i+1, units.Bytes(s.LiveBytes), does, writes, label)
	}
	if p.err != nil {
		fmt.Fprintf(&b, "and then it fails: %v\n", p.err)
	}
	for _, w := range p.Warnings {
		fmt.Fprintf(&b, "warning: %s\n", w)
	}
	return b.String()
}

func labelOf(g *lower.Graph, values []ir.Value, s *plan.Step) string {
	var label string
	if len(s.Out) > 0 {
		label = g.BufferLabel(s.Source, s.Out[0], values[s.Out[0].Value].Len)
	} else {
		label = g.Label(s.Source)
	}
	if s.Recomputed {
		return "again: " + label
	}
	return label
}

// checkBudget refuses a plan that is over it, which is then the lowest that there is. It holds so many results for other machines.
func (r *run) checkBudget(borrowed int) error {
	budget, p := r.graph.Budget, r.Plan
	if budget == 0 || p.PeakBytes <= budget {
		return nil
	}
	const mostNamed = 3
	var largest []string
	for i, h := range p.HeldAt(p.Busiest()) {
		if i < mostNamed {
			written := h.Step.Out[slices.IndexFunc(h.Step.Out, func(v ir.View) bool { return v.Value == h.Value })]
			largest = append(largest, fmt.Sprintf("%s for %s", units.Bytes(h.Bytes), r.graph.BufferLabel(h.Step.Source, written, p.Values[h.Value].Len)))
		}
	}
	var remedy string
	if borrowed > 0 {
		remedy = fmt.Sprintf(". It also holds %d of the results of the graph's other machines: Close those that you have finished with", borrowed)
	}
	return fmt.Errorf("%w: a Budget of %s cannot be met: the least that works is %d bytes (%s), and the largest values at that peak are %s%s",
		tracker.ErrOutOfMemory, units.Bytes(budget), p.PeakBytes, units.Bytes(p.PeakBytes), cmp.Or(strings.Join(largest, "; "), "the inputs"), remedy)
}
