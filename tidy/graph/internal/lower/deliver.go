package lower

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/ir"
)

// deliver adds what a successful run does with v.
func (b *builder) deliver(v *vertex) error {
	source := v
	if v.isStatement() {
		source = v.operands[0]
	}
	x, err := b.valueOf(source)
	if err != nil {
		return err
	}
	b.at = v
	for _, n := range v.addsTo {
		b.send(Delivery{Purpose: Accumulate, Node: n}, x)
	}
	switch {
	case v.role == read:
		into := pointer[G.Value](fieldsOf(v.node.Op()), "into")
		if into == nil {
			return errors.New("gorgonia.Read was given a nil pointer")
		}
		b.send(Delivery{Purpose: Store, Into: into}, x)
	case v.role == assign:
		return b.deliverAssignment((*childrenOf(v.node))[0], x)
	case v.isGiven():
	case v.fate == dropped && v.role != random && !v.node.IsScalar() && !b.graph.isWatched(v):
		b.hidden = append(b.hidden, v)
	case x.fixed && x.kind == Scalar && x.isFloat(): // a size, of which there are many
		known := G.Value(G.NewF64(x.number))
		if x.dtype == tensor.Float32 {
			known = G.NewF32(float32(x.number))
		}
		b.Deliveries = append(b.Deliveries, Delivery{Purpose: Snapshot, Source: v.index, Node: v.node, Known: known})
	case v.role == random || v.node.IsScalar() || len(x.shown) == 0:
		b.send(Delivery{Purpose: Snapshot, Node: v.node}, x)
	case v.fate == held:
		b.send(Delivery{Purpose: Hold, Node: v.node}, x)
	default:
		b.send(Delivery{Purpose: Fresh, Node: v.node}, x)
	}
	return nil
}

func (b *builder) deliverAssignment(target *G.Node, x *value) error {
	switch {
	case IsConstant(target):
		return errors.New("cannot set a constant")
	case !target.Shape().Eq(x.Shape) || target.Dtype() != x.dtype:
		return fmt.Errorf("cannot set %q, a %v of shape %v, to a %v of shape %v", title(target), target.Dtype(), target.Shape(), x.dtype, tensor.Shape(x.Shape))
	}
	b.send(Delivery{Purpose: Assign, Node: target}, x)
	return nil
}

// send adds a delivery of x. One delivery may write to an input, so none reads one.
func (b *builder) send(d Delivery, x *value) {
	if b.given == nil {
		b.given = map[ir.ID]bool{}
	}
	from := *x
	switch {
	case x.kind == Boxed:
	case x.fixed || b.Values[x.Value].External:
		*x = b.copied(*x)
		from = *x
	case d.Purpose == Fresh && (!b.Covers(x.View) || b.given[x.Value]):
		from = b.copied(*x)
	}
	if d.Purpose == Fresh {
		b.given[from.Value] = true
	}
	d.Source, d.From = b.at.index, from.operand()
	b.Deliveries = append(b.Deliveries, d)
	b.Results = append(b.Results, from.Value)
}

// Addition returns the instruction that carries out an Accumulate. Its values are the sum and the term.
func Addition(sum Layout, term Operand) (*ir.Program, error) {
	t := TypeOf(sum.Dtype)
	if t.Class != ir.Float || term.Dtype != sum.Dtype || !Congruent(term.Shape, sum.Shape) && len(term.Shape) > 0 {
		return nil, fmt.Errorf("cannot add a %v of shape %v to a %v of shape %v", term.Dtype, tensor.Shape(term.Shape), sum.Dtype, tensor.Shape(sum.Shape))
	}
	p := new(ir.Program)
	sum.View.Value = p.Add(ir.Value{Type: t, Len: sum.View.Span(), External: true})
	term.View.Value = p.Add(ir.Value{Type: t, Len: term.View.Span(), External: true})
	f := formula{shape: sum.Shape}
	f.Results = []ir.Ref{f.add(f.of(value{View: sum.View}), f.of(value{View: term.View}))}
	p.Instrs = []ir.Instr{{Op: ir.Map{Expr: f.Expr}, In: f.inputs, Out: []ir.View{sum.View}}}
	return p, nil
}
