package lower

import (
	"cmp"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/grad"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/rewrite"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Program is a graph as instructions, with what joins them to Gorgonia's values.
type Program struct {
	ir.Program
	Inputs     []Input
	Calls      []Call
	Deliveries []Delivery

	// Key is the Int64 that the random numbers of a run depend on, if Draws is set.
	Key   ir.ID
	Draws bool

	// Err is set if a node could not be lowered, and the program then ends before that node. It is still
	// worth running, since a call may give another shape than was assumed, with which the node does lower.
	Err error

	graph       *Graph
	builder     *builder // until Recycle
	assumptions []func() bool
	discarded   []*vertex // they get no value, unless another machine comes to have them as outputs
	neverBound  []*vertex // they get no value in any case
	forOthers   []*vertex // they get a value only because they are outputs of another machine
	version     int       // of the machines' outputs, when those lists were last found right
}

// Input is a value that the program reads from outside.
type Input struct {
	ID     ir.ID
	Source ir.Source
	bridge.Layout
	IsLearned bool  // it is a variable that has a gradient
	IsWritten bool  // it is a cache, which the run writes in place
	Slot      *Slot // if the caller of a function gives its memory

	node  *G.Node
	state G.Value // in place of a node, for an operation's own tensor, such as a running mean
}

// Value returns the input's present value.
func (in *Input) Value() G.Value {
	if in.node != nil {
		return in.node.Value()
	}
	return in.state
}

// AssumptionsHold reports whether all that the program assumed of its graph's values is still so. It skips
// an input that is not usable, which is the run's to report.
func (p *Program) AssumptionsHold() bool {
	for i := range p.Inputs {
		in := &p.Inputs[i]
		if v := in.Value(); in.Slot == nil && bridge.Err(v) == nil && !in.Fits(v) {
			return false
		}
	}
	return !slices.ContainsFunc(p.assumptions, func(holds func() bool) bool { return !holds() })
}

// IsCurrent reports whether the program's assumptions hold, and it still gives the graph's other machines what they need.
func (p *Program) IsCurrent() bool {
	if !p.AssumptionsHold() {
		return false
	}
	if version := p.graph.Version(); version != p.version {
		if slices.ContainsFunc(p.discarded, p.graph.isAnOutput) || slices.ContainsFunc(p.forOthers, func(v *vertex) bool { return !p.graph.isAnOutput(v) }) {
			return false
		}
		p.version = version
	}
	return true
}

// KeptForOthers returns how many values the program keeps only because they are outputs of other machines.
func (p *Program) KeptForOthers() int { return len(p.forOthers) }

// isAnOutput reports whether v is an output of some machine of its graph.
func (c *Graph) isAnOutput(v *vertex) bool { return c.IsOutput(v.node) }

// Unbind clears the nodes that a run gives no value, so that nobody reads one from an earlier run.
func (p *Program) Unbind() {
	for _, list := range [...][]*vertex{p.discarded, p.neverBound} {
		for _, v := range list {
			stock.Unbind(v.node)
		}
	}
}

// Lower builds the program for the graph's present inputs, slices and modes. An
// input with no value is taken to have its node's shape.
//
// target returns the capabilities of the back end, which the program then assumes.
func (c *Graph) Lower(target func() ir.Capabilities) *Program {
	c.forms.Lock()
	defer c.forms.Unlock()
	b, size := idleBuilder.Take(), len(c.all)
	*b = builder{
		Builder: cmp.Or(b.Builder, new(build.Builder)), graph: c, values: slices.Grow(b.values, size)[:size], program: &Program{Program: b.built, graph: c, builder: b},
		differentiable: map[*vertex]value{}, customGradients: map[ir.ID]func(*grad.Pass){}, passes: map[*vertex]*grad.Pass{},
		winners: map[*vertex]poolWinners{}, norms: map[normKey]statistics{}, handedOver: map[ir.ID]bool{},
		layers: map[*vertex]*loweredLayer{}, statistics: map[*vertex]nextStatistic{}, rows: map[*G.Node][]Rows{},
	}
	p := b.program
	p.version = c.Version()
	b.Program, b.Target, b.Fast = &p.Program, target(), c.Fast
	b.Rewriter = rewrite.Convolutions(b.Builder)
	assumed := b.Target
	b.assume(func() bool { return target() == assumed })
	if c.Backprop {
		size += 3 * size / 2
	}
	p.Values, p.Instrs = slices.Grow(p.Values, size), slices.Grow(p.Instrs, size)
	if err := b.build(); err != nil {
		p.Err, p.Deliveries, p.Results = c.Failure(b.Source, err), nil, nil
	}
	b.widenNarrowSlots()
	b.built = p.Program
	return p
}

// Recycle empties p's ir.Program, and lets a later Lower reuse its memory. Nothing may hold a part of that. The rest of p stays valid.
func (p *Program) Recycle() {
	b := p.builder
	p.Program, p.builder = ir.Program{}, nil
	if cap(b.built.Values) > ir.SmallProgram {
		return
	}
	b.Reset()
	clear(b.values)
	clear(b.built.Instrs)
	*b = builder{Builder: b.Builder, values: b.values[:0], built: ir.Program{Values: b.built.Values[:0], Instrs: b.built.Instrs[:0]}}
	idleBuilder.Put(b)
}

// build lowers the needed nodes, then Backprop's gradients, and then says what becomes of each value.
func (b *builder) build() (err error) {
	defer func() {
		if p := recover(); p != nil { // Gorgonia's own accessors panic on a malformed node
			err = fmt.Errorf("it cannot be lowered: %v", p)
		}
	}()
	for _, v := range b.graph.all {
		b.RecycleFormulas()
		if v.needed && v.role == computed {
			if err := b.lower(v); err != nil {
				return err
			}
		}
	}
	b.program.Deliveries = make([]Delivery, 0, b.graph.estimateDeliveries())
	if b.graph.Backprop {
		if err := b.backprop(); err != nil {
			return err
		}
	}
	deliver := b.deliverNodes
	if b.graph.Slots != nil {
		deliver = b.deliverFunction
	}
	if err := deliver(); err != nil {
		return err
	}
	b.deliverStatistics()
	if err := b.deliverLayerStatistics(); err != nil {
		return err
	}
	b.addInPlace()
	slices.SortStableFunc(b.program.Deliveries, compareDeliveries)
	return nil
}
