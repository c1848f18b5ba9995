package lower

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file differentiates the program itself, from its last instruction to its first. The gradient of
// a value is a temporary of the same length, so any view of the one is a view of the other. Only that of an input with gaps is shorter.

// chooseBackprop marks the nodes that Backprop was given.
func (c *Graph) chooseBackprop(whole *G.ExprGraph) error {
	cost := c.byNode[c.Cost]
	if cost == nil {
		return notInGraph("Backprop", c.Cost)
	}
	if !isFloat(c.Cost) {
		return fmt.Errorf("graph: Backprop needs a cost that is one float, and %q is not of floats", title(c.Cost))
	}
	if c.Cost.Shape().TotalSize() > 1 {
		return fmt.Errorf("graph: Backprop needs a cost that is one float, and %q has the shape %v: take its Sum or Mean", title(c.Cost), c.Cost.Shape())
	}
	cost.fate = fresh
	for _, v := range c.all {
		if v.isLearned = len(c.Wrt) == 0 && v.role == variable && isFloat(v.node); v.isLearned {
			c.learned = append(c.learned, v.node)
		}
	}
	seen := make(map[*G.Node]bool, len(c.Wrt))
	for _, n := range c.Wrt {
		v := c.byNode[n]
		switch {
		case n == nil || n.Graph() != whole && !IsConstant(n) || v == nil && !n.IsVar():
			return notInGraph("Backprop", n)
		case !isFloat(n) || IsConstant(n):
			return fmt.Errorf("graph: Backprop was given %q, which has no gradient: it is a constant, or not of floats", title(n))
		case seen[n]:
			continue
		case v != nil:
			v.isLearned, v.fate = true, fresh
		}
		c.learned, seen[n] = append(c.learned, n), true
	}
	return nil
}

func isFloat(n *G.Node) bool {
	if r := roleOf(n); r == read || r == assign {
		return false
	}
	return n.Dtype() == tensor.Float32 || n.Dtype() == tensor.Float64
}

// backward is the state of a differentiation.
type backward struct {
	*builder
	active []bool     // by value of the forward program: it depends on a node that is learned
	sums   []gradient // likewise

	slope slope // the one at hand
	refs  []ir.Ref
}

// gradient is what has been found of a value's so far.
type gradient struct {
	sum    ir.ID
	hasSum bool
	packed *ir.View // if it leaves out an input's gaps: that input, with its axes in storage order

	// These are still to be added.
	parts  *parts
	picks  *picks
	outers *outers
}

// differentiateWith has a differentiation call adjoint, in place of the rule for the instruction that writes a value.
func (b *builder) differentiateWith(id ir.ID, adjoint func(*backward)) {
	if b.adjoints == nil {
		b.adjoints = map[ir.ID]func(*backward){}
	}
	b.adjoints[id] = adjoint
}

// differentiated takes the gradient of a cost back through the instructions so far, as far as they depend on the
// sources. seed is the gradient of the cost itself. The builder stays backward, for the caller to end.
func (b *builder) differentiated(cost, seed value, sources []value) (*backward, error) {
	d := &backward{builder: b, active: make([]bool, len(b.Values)), sums: make([]gradient, len(b.Values))}
	for _, x := range sources {
		if x.lowered {
			d.active[x.Value] = true
			d.pack(x.View)
		}
	}
	forward := b.Instrs[:len(b.Instrs):len(b.Instrs)]
	for i := range forward {
		d.spread(&forward[i])
	}
	b.isBackward = true
	if !cost.fixed {
		d.addValue(cost.View, seed)
	}
	for i := len(forward) - 1; i >= 0; i-- {
		in := &forward[i]
		b.formulasUsed, b.at = 0, b.graph.vertexOf(in.Source)
		if !slices.ContainsFunc(in.Out, d.isReached) {
			continue
		}
		if adjoint := b.adjoints[in.Out[0].Value]; adjoint != nil {
			adjoint(d)
		} else if err := d.differentiate(in); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// backprop adds the instructions for the gradients, and their deliveries.
func (b *builder) backprop() error {
	c := b.graph
	cost, err := b.valueOf(c.byNode[c.Cost])
	if err != nil {
		return err
	}
	if b.at = c.byNode[c.Cost]; cost.kind == Boxed || cost.Size() != 1 {
		return errors.New("as Backprop's cost, it must be one float")
	}
	learned := make([]value, len(c.learned)) // as they are now, since a later use may replace one with its copy
	for i, n := range c.learned {
		if v := c.byNode[n]; v != nil && b.values[v.index].lowered {
			if learned[i] = b.learned[v]; learned[i].kind == Boxed {
				b.at = v
				return errors.New("it has no gradient, since it is no dense tensor")
			}
		}
	}
	defer func() { b.isBackward = false }()
	d, err := b.differentiated(*cost, number(1, cost.dtype), learned)
	if err != nil {
		return fmt.Errorf("Backprop cannot differentiate it: %w", err) //nolint:staticcheck // it is a name
	}
	for i, n := range c.learned {
		d.deliver(n, learned[i])
	}
	return nil
}

// deliver gives a node that the cost does not depend on zeros, so that a solver can step it with the rest.
func (d *backward) deliver(n *G.Node, x value) {
	c, term := d.graph, number(0, n.Dtype())
	if d.at = c.byNode[n]; d.at == nil {
		d.at = c.byNode[c.Cost]
	}
	switch {
	case x.lowered && d.isReached(x.View):
		term = d.gradientAt(x.View)
		if term.kind, term.shown = x.kind, x.shown; c.WatchNaN || c.WatchInf {
			d.emit(ir.Check{NaN: c.WatchNaN, Inf: c.WatchInf}, nil, term.View)
		}
	case !n.IsVar() && x.lowered:
		term = d.reshaped(&term, x.Shape)
	case !n.IsScalar() && (!n.IsVar() || Defect(n.Value()) != nil): // no value gives the zeros a shape
		term = d.reshaped(&term, n.Shape())
	}
	d.send(Delivery{Purpose: Accumulate, Node: n, Target: d.moved(n)}, &term)
}

// spread marks the results of an instruction that depend on what is active.
func (d *backward) spread(in *ir.Instr) {
	if !slices.ContainsFunc(in.In, d.isActive) {
		return
	}
	var terms []bool
	op, maps := in.Op.(ir.Map)
	if maps {
		terms = d.activeTerms(op.Expr, in.In)
	}
	for i, out := range in.Out {
		if class := d.TypeOf(out).Class; (class == ir.Float || class == ir.Boxed) && (!maps || terms[op.Results[i]]) {
			d.active[out.Value] = true
		}
	}
}

func (d *backward) isActive(v ir.View) bool { return int(v.Value) < len(d.active) && d.active[v.Value] }

// isReached reports whether the cost depends on v's value.
func (d *backward) isReached(v ir.View) bool {
	g := &d.sums[v.Value]
	return g.hasSum || g.parts != nil || g.picks != nil || g.outers != nil
}

func (d *backward) dtypeOf(v ir.View) tensor.Dtype {
	if d.TypeOf(v) == ir.Float32 {
		return tensor.Float32
	}
	return tensor.Float64
}

// floats returns a view of floats as a value.
func (d *backward) floats(v ir.View) value {
	return value{View: v, dtype: d.dtypeOf(v), shown: v.Shape}
}

// over starts a formula in a view's type and shape.
func (d *backward) over(v ir.View) *formula { return d.formula(d.dtypeOf(v), v.Shape) }

// gradientAt returns the same view of the gradient of v's value, which must be reached.
func (d *backward) gradientAt(v ir.View) value {
	d.gatherOuters(&d.sums[v.Value])
	d.gatherPicks(&d.sums[v.Value])
	d.gatherParts(v.Value)
	place := d.placeOf(v)
	place.Value = d.sums[v.Value].sum
	return d.floats(place)
}

// addValue adds x, which has as many elements in the same order, to the gradient at v.
func (d *backward) addValue(v ir.View, x value) {
	if d.isActive(v) {
		f := d.over(v)
		d.add(v, f, f.of(d.reshaped(&x, v.Shape)))
	}
}

// add adds a term of a formula, which has v's shape, to the gradient at v.
func (d *backward) add(v ir.View, f *formula, term ir.Ref) {
	if !d.isActive(v) {
		return
	}
	if v.Repeats() {
		var axes []int
		for axis, length := range v.Shape {
			if length > 1 && v.Strides[axis] == 0 {
				axes = append(axes, axis)
			}
		}
		sums := f.fold(ir.SumFromZero, term, axes...)
		v.Shape = sums.Shape
		d.addValue(v, sums)
		return
	}
	if v.Size() < d.lengthOf(v.Value) {
		d.addPart(d.placeOf(v), f, term)
	} else {
		d.addWhole(d.placeOf(v), f, term)
	}
}

// addWhole is add, for a view of all of the gradient in its own layout.
func (d *backward) addWhole(v ir.View, f *formula, term ir.Ref) {
	g, length := &d.sums[v.Value], v.Size()
	if x, ok := f.bare(term); ok && !g.hasSum && d.Values[x.Value].Len == length {
		if from := x.Value; x.Equal(ir.View{Value: from, Shape: v.Shape, Strides: v.Strides}) {
			g.sum, g.hasSum = from, true
			return
		}
	}
	if g.hasSum {
		term = f.add(f.of(value{View: ir.View{Value: g.sum, Shape: v.Shape, Strides: v.Strides}}), term)
	}
	if !v.Dense() {
		order := v.StorageOrder()
		for i := range f.inputs {
			f.inputs[i] = f.inputs[i].Permute(order)
		}
		v = v.Permute(order)
	}
	v.Value = d.Add(ir.Value{Type: d.TypeOf(v), Len: length})
	f.write(v, term)
	g.sum, g.hasSum = v.Value, true
}

// bare returns the view that a term is, if it is nothing more.
func (f *formula) bare(term ir.Ref) (ir.View, bool) {
	if t := f.Terms[term]; t.Func == ir.Input {
		return f.inputs[t.Args[0]], true
	}
	return ir.View{}, false
}
