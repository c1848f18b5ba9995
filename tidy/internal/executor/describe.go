package executor

import (
	"fmt"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/units"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
)

// Description is a plan in terms of the graph's nodes. Package graph's Plan documents the fields that it shares.
type Description struct {
	PeakBytes, RecomputedBytes  int64
	ThroughDo, OnHost, Warnings []string
	Err                         error // why there is no plan, or why the run fails after its last step

	graph         *lower.Graph
	plan          plan.Plan
	fallbackSteps []int
}

// Holder keeps a Description in the graph.Plan that embeds it, and exports nothing through that.
type Holder struct {
	description Description `tidy:"-"`
}

func (h *Holder) holder() *Holder { return h }

// Attach gives a plan its description.
func Attach(p interface{ holder() *Holder }, d Description) { p.holder().description = d }

// Attached returns what Attach was given.
func Attached(h Holder) Description { return h.description }

// WarningsOf returns the texts of a graph's warnings, each after its kind.
func WarningsOf(g *lower.Graph) (texts []string) {
	for _, w := range g.Warnings {
		texts = append(texts, w.Kind+": "+w.Text)
	}
	return texts
}

// Describe returns the present plan.
func (e *Executor) Describe() Description {
	p := e.runner.Plan()
	d := Description{PeakBytes: p.PeakBytes, OnHost: e.namesOnHost(), Err: e.program.Err, graph: e.Graph, plan: *p, fallbackSteps: e.runner.FallbackSteps()}
	d.Warnings = WarningsOf(e.Graph)
	for i := range p.Steps {
		if s := &p.Steps[i]; s.Recomputed {
			for _, out := range s.Out {
				d.RecomputedBytes += int64(out.Size()) * int64(p.Values[out.Value].Type.Size)
			}
		} else if s.Op.Kind() == ir.KindCall {
			d.ThroughDo = append(d.ThroughDo, e.Graph.Label(s.Source))
		}
	}
	return d
}

// namesOnHost names the nodes that a GPU leaves to the host.
func (e *Executor) namesOnHost() (names []string) {
	for _, step := range e.runner.FallbackSteps() {
		if s := &e.runner.Plan().Steps[step]; !s.Recomputed {
			names = append(names, e.Graph.Label(s.Source))
		}
	}
	return slices.Compact(names)
}

// Table lists the steps, a line for each. peak and recomputed are the totals to print above them.
func (d Description) Table(peak, recomputed int64) string {
	var b strings.Builder
	steps, noun := d.plan.Steps, "steps"
	if len(steps) == 1 {
		noun = "step"
	}
	fmt.Fprintf(&b, "%d %s, %s at the peak\n", len(steps), noun, units.Bytes(peak))
	if d.plan.PlainBytes > peak {
		fmt.Fprintf(&b, "it would be %s with no budget; the steps marked \"again\" compute %s\n", units.Bytes(d.plan.PlainBytes), units.Bytes(recomputed))
	}
	width := 10
	for i := range steps {
		width = max(width, len(steps[i].Op.Kind().String()))
	}
	line := fmt.Sprintf("%%6v %%10s  %%-%ds %%-18s %%s\n", width)
	if len(steps) > 0 {
		fmt.Fprintf(&b, line, "step", "live", "does", "writes", "for")
	}
	for i, s := range steps {
		writes, label := "-", labelOf(d.graph, &d.plan, i)
		if len(s.Out) > 0 {
			writes = fmt.Sprintf("%v", tensor.Shape(s.Out[0].Shape))
		}
		if _, ok := slices.BinarySearch(d.fallbackSteps, i); ok {
			label += ", on the host"
		}
		fmt.Fprintf(&b, line, i+1, units.Bytes(s.LiveBytes), s.Op.Kind(), writes, label)
	}
	if d.Err != nil {
		fmt.Fprintf(&b, "and then it fails: %v\n", d.Err)
	}
	return b.String()
}

// labelOf names a step for listings and profiles, by its node and what it writes.
func labelOf(g *lower.Graph, p *plan.Plan, step int) (label string) {
	s := &p.Steps[step]
	if len(s.Out) > 0 {
		label = g.BufferLabel(s.Source, s.Out[0], p.Values[s.Out[0].Value].Len)
	} else {
		label = g.Label(s.Source)
	}
	if s.Recomputed {
		return "again: " + label
	}
	return label
}
