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

	// Err is why the program ends early. It is worth running up to there, since a
	// call may give another shape than was assumed.
	Err error

	graph       *Graph
	assumptions []func() bool
	hidden      []*vertex // they are computed, and get no value
	unbound     []*vertex // likewise, whatever other machines show
	borrowed    []*vertex // they get a value only because another machine shows them
	version     int       // of the graph's notes, when those lists were last right
}

// Input is a value that the program reads from outside.
type Input struct {
	ID     ir.ID
	Source ir.Source
	bridge.Layout
	IsLearned bool // it is a variable that has a gradient

	node  *G.Node
	state G.Value // if it is an operation's own, not a node's
}

// Value returns the input's present value.
func (in *Input) Value() G.Value {
	if in.node != nil {
		return in.node.Value()
	}
	return in.state
}

// Purpose says what a Delivery does.
type Purpose uint8

// The purposes, in the order in which they are to be carried out.
const (
	Fresh      Purpose = iota // bind From's own buffer to Node
	Snapshot                  // bind a new untracked copy to Node
	Hold                      // bind a copy to Node, over the last one
	Store                     // copy to Into, over what is there if that fits
	Accumulate                // add to Node's own gradient
	Assign                    // copy to Node's value
)

// Delivery is one effect of a run that has succeeded. From lies in no input.
type Delivery struct {
	Purpose Purpose
	Source  ir.Source
	From    bridge.Operand
	Node    *G.Node
	Into    *G.Value

	// Replaces says that an Accumulate starts from zero on each run.
	Replaces bool

	Known G.Value // if set, a scalar that stands for From

	// If Target has a GPU, the delivery is to a tensor of that layout there.
	Target bridge.Layout
}

// Holds reports whether everything that the program assumed is still so. It passes
// over an input that is not usable, which is the run's to report.
func (p *Program) Holds() bool {
	for i := range p.Inputs {
		in := &p.Inputs[i]
		if v := in.Value(); bridge.Defect(v) == nil && !in.Fits(v) {
			return false
		}
	}
	for _, holds := range p.assumptions {
		if !holds() {
			return false
		}
	}
	if version := p.graph.notes.currentVersion(len(p.borrowed) > 0); version != p.version {
		if slices.ContainsFunc(p.hidden, p.graph.isWatched) || slices.ContainsFunc(p.borrowed, func(v *vertex) bool { return !p.graph.isWatched(v) }) {
			return false
		}
		p.version = version
	}
	return true
}

// Borrowed returns how many values the program holds only because other machines show them.
func (p *Program) Borrowed() int { return len(p.borrowed) }

// isWatched reports whether another machine gives v a value that its user reads.
func (c *Graph) isWatched(v *vertex) bool { return c.notes.shows(v.node) }

// Unbind takes from the nodes that a run gives no value any that they have from an earlier one.
func (p *Program) Unbind() {
	for _, list := range [...][]*vertex{p.hidden, p.unbound} {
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
	p := &Program{graph: c}
	b := &builder{
		Builder: &build.Builder{Program: &p.Program, Target: target()}, program: p, fast: c.Fast, graph: c, values: make([]value, len(c.all)),
		differentiable: map[*vertex]value{}, customGradients: map[ir.ID]func(*grad.Pass){}, passes: map[*vertex]*grad.Pass{},
		winners: map[*vertex]poolWinners{}, norms: map[normKey]statistics{}, handedOver: map[ir.ID]bool{},
	}
	b.Rewriter = rewrite.Convolutions(b.Builder)
	assumed := b.Target
	b.assume(func() bool { return target() == assumed })
	room := len(c.all)
	if c.Backprop {
		room += 3 * room / 2
	}
	b.Values, b.Instrs = make([]ir.Value, 0, room), make([]ir.Instr, 0, room)
	if err := b.build(); err != nil {
		p.Err, p.Deliveries, p.Results = c.Failure(b.Source, err), nil, nil
	}
	return p
}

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
	b.program.Deliveries = make([]Delivery, 0, b.graph.deliveries())
	if b.graph.Backprop {
		if err := b.backprop(); err != nil {
			return err
		}
	}
	for _, v := range b.graph.all {
		if v.isAmbiguous {
			b.program.unbound = append(b.program.unbound, v)
		}
		b.RecycleFormulas()
		if v.needed {
			if err := b.deliver(v); err != nil {
				return err
			}
		}
	}
	b.deliverStatistics()
	slices.SortStableFunc(b.program.Deliveries, func(x, y Delivery) int { return cmp.Compare(x.Purpose, y.Purpose) })
	return nil
}
