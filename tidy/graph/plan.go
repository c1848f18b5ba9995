package graph

import "github.com/tensortidy/tensortidy/tidy/internal/executor"

// Plan describes what a machine's next run will do.
type Plan struct {
	// PeakBytes is the most that the run holds at once in activations, scratch and
	// this run's gradients. If ThroughDo is empty, the run passes under
	// tidy.Limit(PeakBytes). Variables, accumulated gradients and solver state belong
	// to no scope, and do not count. Nor does a gradient that [InPlace] adds straight to its variable's.
	PeakBytes int64

	// RecomputedBytes is the size of the values that the run computes again, to meet its [Budget].
	RecomputedBytes int64

	// ThroughDo names the nodes that run their own Do. PeakBytes counts their
	// results, and nothing else that they allocate.
	ThroughDo []string

	// OnHost names, for a machine on a GPU, the nodes that run on the host, with their operands and
	// results copied: those of ThroughDo, and any that exceeds the limits of the GPU's kernels.
	OnHost []string

	// Warnings describe what is probably a mistake of Gorgonia's builder, such as different slices that it
	// merged into one node. Each begins with its kind and a colon, and names the node and the remedy.
	Warnings []string

	description
}

// description gives the embedded field a name that is not exported.
type description = executor.Holder

// Plan returns the plan for what is bound to the graph now. A variable that has
// no value yet is taken to have its node's shape.
func (m *Machine) Plan() (p Plan) {
	if m.graph == nil {
		return p
	}
	p.Warnings = executor.WarningsOf(m.executor.Graph)
	var d executor.Description
	if m.running.CompareAndSwap(false, true) {
		defer m.running.Store(false)
		d.Err = m.executor.Compile()
	}
	if d.Err == nil {
		d = m.executor.Describe()
	}
	p.PeakBytes, p.RecomputedBytes, p.ThroughDo, p.OnHost = d.PeakBytes, d.RecomputedBytes, d.ThroughDo, d.OnHost
	executor.Attach(&p, d)
	return p
}

// String lists the steps, each with the bytes that are live while it runs, the
// shape that it writes and the node that it is for. A step that
// does the work of several nodes names the last.
func (p Plan) String() string {
	text := executor.Attached(p.description).Table(p.PeakBytes, p.RecomputedBytes)
	for _, w := range p.Warnings {
		text += "warning: " + w + "\n"
	}
	return text
}
