package lower

import (
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Call is an instruction that Gorgonia's or a user's code carries out.
type Call struct {
	Do       func(...G.Value) (G.Value, error)
	Operands []bridge.Operand
	Result   bridge.Operand // with the form that the rest of the program assumes

	// Foreign says that Do may keep or overwrite its operands, keep what it
	// allocates, and give another answer when it is called again.
	Foreign bool
	// Fills are the operands in which Do may leave a second result.
	Fills []Fill

	op     G.Op // the operation whose derivative is the call's, or nil if it has none
	vertex *vertex
	graph  *Graph

	key CallKey
}

// CallKey identifies a call across lowerings of one graph.
type CallKey struct {
	source ir.Source
	inner  int32 // within the gradient of another call: 1 plus its own vertex, or -1 for DoDiff
}

// Key returns the call's key.
func (c *Call) Key() CallKey { return c.key }

// Fill is an operand that a call writes a further result to. A user's backward operation does that to a G.Iop, and DoDiff to its operands' gradients.
type Fill struct {
	Operand int
	To      ir.View
	Node    *G.Node
}

// WithViewsOf returns the call with the views of an instruction for it, whose values a plan may have replaced.
func (c Call) WithViewsOf(in *ir.Instr) *Call {
	c.Operands, c.Fills, c.Result.View = slices.Clone(c.Operands), slices.Clone(c.Fills), in.Out[0]
	for i := range c.Operands {
		c.Operands[i].View = in.In[i]
	}
	for i := range c.Fills {
		c.Fills[i].To = in.Out[1+i]
	}
	return &c
}

// AssumeResult has the next Lower assume that the call's result has the form f. It
// reports false for a call of our own code, whose form is fixed.
//
// Later operations of the same kind are expected to do likewise, or else a chain
// of them would be lowered once for each.
func (c *Call) AssumeResult(f bridge.Form) bool {
	v := c.vertex
	if v == nil {
		return false
	}
	c.graph.forms.Lock()
	defer c.graph.forms.Unlock()
	kind, declared := reflect.TypeOf(v.node.Op()), bridge.DeclaredForm(v.node)
	for _, later := range c.graph.all[v.index:] {
		if reflect.TypeOf(later.node.Op()) == kind && later.form().Equal(c.Result.Form) && bridge.DeclaredForm(later.node).Equal(declared) {
			later.actualForm = &f
		}
	}
	v.actualForm = &f
	return true
}

// ForgetForms has the next Lower assume again that each call gives what it declared.
func (c *Graph) ForgetForms() {
	for _, v := range c.all {
		v.actualForm, v.gradientGraph = nil, nil
	}
}

// form is what v's Do is expected to return.
func (v *vertex) form() bridge.Form {
	if v.actualForm != nil {
		return *v.actualForm
	}
	return bridge.DeclaredForm(v.node)
}

// ReadOnlyLeaf returns the value of operand i itself, if it is a variable or a constant that
// a user's operation does not say it overwrites. Otherwise it returns nil.
func (c *Call) ReadOnlyLeaf(i int) G.Value {
	v := c.vertex
	if v == nil || stock.OpType(v.node) != "" || !v.operands[i].isLeaf() || v.node.Op().OverwritesInput() == i {
		return nil
	}
	return v.operands[i].node.Value()
}

// callOperation runs the node's own Do.
func (b *builder) callOperation(args []*value) value {
	v := b.at
	form := v.form()
	if v.actualForm == nil && !v.foreign && slices.ContainsFunc(args, func(x *value) bool { return x.kind == bridge.Boxed }) {
		form.Kind = bridge.Boxed
	}
	do := func(args ...G.Value) (G.Value, error) { return v.node.Op().Do(args...) }
	return b.call(Call{Do: do, Foreign: v.foreign, op: v.node.Op(), vertex: v, graph: b.graph}, form, args...)
}

// call adds c as an instruction on args, whose result is assumed to have the given form.
func (b *builder) call(c Call, result bridge.Form, args ...*value) value {
	var in []ir.View
	for _, x := range args {
		operand := x.operand()
		if c.Foreign || x.kind == bridge.Boxed {
			operand.View = b.stored(x).View
		} else {
			operand.View = b.dense(x)
		}
		in, c.Operands = append(in, operand.View), append(c.Operands, operand)
	}
	y := value{View: ir.Whole(0, result.Shape), dtype: result.Dtype, stockShape: result.Shape}
	if result.Kind == bridge.Boxed {
		y.Value = b.Add(ir.Value{Type: ir.Type{Class: ir.Boxed}})
	} else {
		y.View = b.Temp(bridge.TypeOf(result.Dtype), result.Shape)
	}
	y.kind = result.Kind
	c.Result = y.operand()
	out := []ir.View{y.View}
	for _, fill := range c.Fills {
		out = append(out, fill.To)
	}
	c.key.source = b.Source
	if b.owner != nil {
		c.key.inner = 1 + b.at.index
	}
	for i, x := range args {
		if c.vertex == nil || x.kind == bridge.Boxed || !slices.Contains(c.vertex.operands[i].filledBy, c.vertex) {
			continue
		}
		*x = tensorOf(b.Temp(bridge.TypeOf(x.dtype), x.Shape), x.dtype).inFormOf(x)
		x.lowered = true
		out, c.Fills = append(out, x.View), append(c.Fills, Fill{i, x.View, c.vertex.operands[i].node})
	}
	b.Emit(ir.Call{Index: len(b.program.Calls), Pure: c.vertex != nil && isPure(c.vertex.node)}, out, in...)
	b.program.Calls = append(b.program.Calls, c)
	return y
}

// unmasked returns the numbers of a masked tensor, for an operation that ignores masks.
func (b *builder) unmasked(x *value) *value {
	y := b.call(Call{Do: func(args ...G.Value) (G.Value, error) {
		d, ok := args[0].(*tensor.Dense)
		if !ok {
			return args[0], nil
		}
		d = engine.Private(d, engine.Stock)
		d.SetMask(nil)
		return d, nil
	}}, bridge.Form{Kind: bridge.Dense, Dtype: x.dtype, Shape: x.Shape}, x)
	return &y
}

// unmaskedBounds returns the least and the greatest of a masked tensor's floats that are
// not masked, or NaNs if one of those is. For anything else it returns zeros.
func (b *builder) unmaskedBounds(x value) value {
	return b.call(Call{Do: func(args ...G.Value) (G.Value, error) {
		bounds := make([]float64, 2)
		if d, ok := args[0].(*tensor.Dense); ok && d.Size() > 0 {
			it := d.Iterator()
			for i, valid, err := it.NextValidity(); err == nil; i, valid, err = it.NextValidity() {
				if x := reflect.ValueOf(d.Get(i)); valid && x.CanFloat() {
					bounds[0], bounds[1] = min(bounds[0], x.Float()), max(bounds[1], x.Float())
				}
			}
		}
		return tensor.New(tensor.WithBacking(bounds)), nil
	}}, bridge.Form{Kind: bridge.Dense, Dtype: tensor.Float64, Shape: []int{2}}, &x)
}
