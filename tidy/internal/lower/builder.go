package lower

import (
	"errors"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/grad"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/rewrite"
	"github.com/tensortidy/tensortidy/internal/spare"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// rule adds the instructions for one node, given the values of its operands, and returns the node's value.
// It may return errors.ErrUnsupported, to have the operation's own Do called instead.
type rule func(b *builder, args []*value) (value, error)

// builder lowers the vertices of a graph, one after another, to the instructions of a program.
type builder struct {
	*build.Builder
	program *Program

	graph  *Graph  // the program's, or for the gradient of a call the graph that its operation built
	owner  *vertex // in that case, the call's vertex
	values []value // by vertex of graph
	at     *vertex // the one that is being lowered

	built ir.Program // the program as it was lowered, whose memory the next one takes

	// These are for differentiation.
	differentiable  map[*vertex]value          // the values whose gradients are wanted, as they were first lowered
	customGradients map[ir.ID]func(*grad.Pass) // by result: what stands for the derivative of its instruction
	passes          map[*vertex]*grad.Pass     // by cost, for the gradients that G.Grad spoiled

	// These are what an operation leaves for its gradient's rule, or for its next use.
	winners map[*vertex]poolWinners
	norms   map[normKey]statistics
	running []*runningStatistics

	// These are for the nodes of package nn.
	layers     map[*vertex]*loweredLayer
	statistics map[*vertex]nextStatistic // by variable

	// These are for gradients.go.
	isInBackprop bool
	rows         map[*G.Node][]Rows // by table
	sums         []rewrite.Sum

	handedOver map[ir.ID]bool // the buffers that a delivery gives to a node
}

// idleBuilder keeps the memory of a program that has been compiled, since a program of the LispMachine makes a machine for every step.
var idleBuilder spare.Slot[builder]

// enter makes v the vertex that instructions and errors are attributed to.
func (b *builder) enter(v *vertex) {
	b.at = v
	if b.owner == nil {
		b.Source = v.source()
	}
}

// enterBackward is enter, for the instructions of v's gradient.
func (b *builder) enterBackward(v *vertex) { b.at, b.Source = v, v.source().Backward() }

// assume records a condition under which the program stays valid.
func (b *builder) assume(holds func() bool) {
	b.program.assumptions = append(b.program.assumptions, holds)
}

// valueOf returns v's value. A leaf is lowered when it is first asked for.
func (b *builder) valueOf(v *vertex) (*value, error) {
	if !b.values[v.index].lowered {
		if len(v.operands) > 0 {
			return nil, errors.New("one of its operands was taken out of the graph, as gorgonia.Log does with 1+x and 1-x: use Log1p")
		}
		user, source := b.at, b.Source
		if err := b.lower(v); err != nil {
			return nil, err
		}
		b.at, b.Source = user, source
	}
	return &b.values[v.index], nil
}

// lower computes v's value, unless it has one.
func (b *builder) lower(v *vertex) (err error) {
	if b.values[v.index].lowered {
		return nil
	}
	b.enter(v)
	args := make([]*value, len(v.operands))
	for i, operand := range v.operands {
		if args[i], err = b.valueOf(operand); err != nil {
			return err
		}
	}
	var x value
	if v.isLeaf() {
		x = b.leaf(v.node)
	} else if x, err = b.operate(v, args); err != nil {
		return err
	}
	if declared := stock.Shape(v.node); x.kind != bridge.Boxed && !slices.Equal(x.Shape, declared) && ir.Congruent(x.Shape, declared) {
		x.View, _ = x.Reshape(slices.Clone(declared))
	}
	x.lowered = true
	if v.isWrt || v.isRederived {
		if !v.isLeaf() && x.kind != bridge.Boxed { // a view would share its gradient with what it is a view of
			x = b.copied(x)
		}
		b.differentiable[v] = x
	}
	if b.isSmallPart(&x) && b.isDelivered(v) {
		x = b.copied(x) // now, so that the rest of its buffer need not wait for the end of the run
	}
	b.values[v.index] = x
	if !v.isLeaf() && x.isFloat() {
		b.watch(&x)
	}
	return nil
}

// watch has the run check x for NaNs or infinities, if the machine watches for those.
func (b *builder) watch(x *value) {
	check := ir.Check{NaN: b.graph.WatchNaN, Inf: b.graph.WatchInf}
	switch {
	case check == ir.Check{}:
	case x.kind == bridge.Boxed:
		b.Emit(check, nil, b.unmaskedBounds(*x).View)
	default:
		b.Emit(check, nil, b.stored(x).View)
	}
}

// isSmallPart reports whether x is a small part of a temporary.
func (b *builder) isSmallPart(x *value) bool {
	return !x.isConstant && x.kind != bridge.Boxed && !b.Values[x.Value].External && x.Size() <= b.Values[x.Value].Len/4
}

// operate applies v's rule, or falls back on its Do.
func (b *builder) operate(v *vertex, args []*value) (value, error) {
	if v.rule == nil {
		return b.callOperation(args), nil
	}
	for i, x := range args {
		if x.kind != bridge.Boxed || operationOf(v.node).takesBoxed {
			continue
		}
		if !operationOf(v.node).hasState {
			return b.callOperation(args), nil
		}
		args[i] = b.unmasked(x)
	}
	x, err := v.rule(b, args)
	if errors.Is(err, errors.ErrUnsupported) {
		return b.callOperation(args), nil
	}
	return x, err
}

// leaf returns the value of a variable or a constant. A constant scalar other than NaN is compiled into the expressions that use it.
func (b *builder) leaf(n *G.Node) value {
	switch s := n.Value().(type) {
	case *G.F32:
		if x := *s; stock.IsConstant(n) && x == *s {
			b.assume(func() bool { return x == *s })
			return number(float64(x), tensor.Float32)
		}
	case *G.F64:
		if x := *s; stock.IsConstant(n) && x == *s {
			b.assume(func() bool { return x == *s })
			return number(float64(x), tensor.Float64)
		}
	}
	in := Input{node: n, IsLearned: b.at.isWrt || n.IsVar() && n.Deriv() != nil}
	if slot, ok := b.graph.Slots[n]; ok {
		in.Slot, in.Layout = &slot, slotLayout(n, slot)
	} else if v := n.Value(); bridge.Err(v) == nil {
		in.Layout = bridge.LayoutOf(v)
	} else {
		in.Layout = bridge.DeclaredLayout(n)
	}
	return b.input(in)
}

// input adds an external value, which each run binds.
func (b *builder) input(in Input) value {
	external := ir.Value{Type: ir.Type{Class: ir.Boxed}, External: true}
	if in.Kind != bridge.Boxed {
		external.Type, external.Len = bridge.TypeOf(in.Dtype), in.View.Span()
	}
	in.ID, in.Source = b.Add(external), b.Source
	in.View.Value = in.ID
	b.program.Inputs = append(b.program.Inputs, in)
	return value{View: in.View, dtype: in.Dtype, kind: in.Kind, stockShape: in.Shape, inPlace: true, isView: in.IsView, flipped: in.Flipped && len(in.Shape) == 2}
}
