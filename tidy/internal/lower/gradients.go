package lower

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/rewrite"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file has the two ways in which a variable's gradient grows without the run holding a term as large as
// the variable until its end: the run adds to it in place, or the commit adds only some rows.

// Rows are a term of the gradient of an embedding's table, which is zero but for the rows that Indices lists.
type Rows struct {
	Terms   ir.View // dense (1, indices, width)
	Indices ir.View // dense integers, all in range
}

// addToGradient has a run add x to n's own gradient.
func (b *builder) addToGradient(n *G.Node, x *value) {
	d := Delivery{Action: AddToGradient, Node: n, Target: b.layoutOnGPU(n)}
	isZero := x.isConstant && x.number == 0
	fits := x.kind != bridge.Boxed && x.dtype == n.Dtype() && (isZero || ir.Congruent(x.Shape, stock.Shape(n)))
	switch rows := b.rows[n]; {
	case fits && b.graph.InPlace && d.Target.GPU == b.graph.GPU && b.hasDenseGradient(n):
		d.Source, d.From.Form = b.at.source(), bridge.DeclaredForm(n)
		d.IsInPlace, d.From.View = true, ir.Whole(b.Add(ir.Value{Type: bridge.TypeOf(x.dtype), Len: ir.Size(d.From.Shape), External: true}), d.From.Shape)
		b.program.Deliveries = append(b.program.Deliveries, d)
		if !isZero {
			b.sums = append(b.sums, rewrite.Sum{To: d.From.View, Term: b.stored(x).View, Source: b.Source})
		}
	case rows != nil:
		for _, r := range rows {
			b.Results = append(b.Results, r.Terms.Value, r.Indices.Value)
		}
		d.Rows, d.HasOnlyRows = rows, isZero
		b.send(d, x)
	default:
		b.send(d, x)
	}
}

// hasDenseGradient reports whether n is a tensor of floats whose own gradient is dense, and of its
// type and size, or is yet to be made. It has the program assume that.
func (b *builder) hasDenseGradient(n *G.Node) bool {
	if _, hasSlot := b.graph.Slots[n]; hasSlot {
		return true
	}
	if !n.IsVar() || !isFloat(n) {
		return false
	}
	form := bridge.DeclaredForm(n)
	if form.Kind != bridge.Dense {
		return false
	}
	isDense := func() bool {
		g := stock.OwnGradient(n)
		return bridge.Err(g) != nil || g.Dtype() == form.Dtype && ir.Congruent(g.Shape(), form.Shape) && (offload.Where(g) != nil || bridge.IsContiguous(g))
	}
	was := isDense()
	b.assume(func() bool { return isDense() == was })
	return was
}

// deferRows leaves the gradient of an embedding for the commit to add to its table's, if it can, and reports whether it has.
func (b *builder) deferRows(table *vertex, dy, ids ir.View) bool {
	if !b.isInBackprop || !table.isWrt || b.graph.InPlace && b.layoutOnGPU(table.node).GPU == b.graph.GPU || !b.hasDenseGradient(table.node) {
		return false
	}
	width := dy.Shape[len(dy.Shape)-1]
	own := func(v ir.View) ir.View { // a delivery may write to an input
		if b.Values[v.Value].External || !b.Covers(v) {
			return b.Copy(v)
		}
		return v
	}
	r := Rows{Terms: own(b.Reshape(&dy, []int{1, ids.Size(), width})), Indices: own(ids)}
	b.watch(new(tensorOf(r.Terms, table.node.Dtype())))
	b.rows[table.node] = append(b.rows[table.node], r)
	return true
}

// addInPlace adds the instructions that add to gradients in place. After a call, a run may have to begin
// again, and to skip the gradients that it has added to already. So with calls, each is added to all at once.
func (b *builder) addInPlace() {
	if b.sums != nil {
		rewrite.Accumulate(b.Builder, b.sums, len(b.program.Calls) == 0)
	}
}
