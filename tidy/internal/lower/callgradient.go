package lower

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/grad"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file differentiates a call by its operation's own SymDiff or DoDiff. Those work on nodes, so
// they are given the nodes of a small separate graph, and the user's graph gains none.

// gradientGraph is that graph, for operands of certain forms.
type gradientGraph struct {
	forms []bridge.Form
	wants []bool // by operand: its gradient

	inputs    G.Nodes
	out, grad *G.Node
	gradients G.Nodes // by operand, or nil for none; with DoDiff, all are
	*Graph            // nil with DoDiff
}

func (b *builder) callGradient(p *grad.Pass, c Call, in *ir.Instr) error {
	if c.op == nil || c.Result.Kind == bridge.Boxed || len(c.Fills) > 0 {
		return errors.New("it has no derivative: it is a gradient itself, or its values are not dense tensors")
	}
	forms, wants := []bridge.Form{c.Result.Form}, make([]bool, len(c.Operands))
	for i, o := range c.Operands {
		if forms, wants[i] = append(forms, o.Form), p.IsActive(o.View); wants[i] && o.Kind == bridge.Boxed {
			return errors.New("it has no derivative for an operand that is no dense tensor")
		}
	}
	// It lasts from one lowering to the next, since it learns what its operations return.
	s := b.at.gradientGraph
	if s == nil || !slices.EqualFunc(s.forms, forms, bridge.Form.Equal) || !slices.Equal(s.wants, wants) {
		s = &gradientGraph{forms: forms, wants: wants}
		if err := s.build(c.op, b.graph.Settings); err != nil {
			return err
		}
		b.at.gradientGraph = s
	}
	given := func(o bridge.Operand) value {
		return value{View: o.View, dtype: o.Dtype, kind: o.Kind, stockShape: o.Shape, lowered: true}
	}
	var args []value
	for _, o := range c.Operands {
		args = append(args, given(o))
	}
	out, g := given(c.Result), given(c.Result)
	g.View = p.Of(in.Out[0])
	if s.Graph == nil {
		b.doDiff(p, s, c.op.(G.ADOp), args, out, g)
		return nil
	}
	return b.symDiff(p, s, args, out, g)
}

func (s *gradientGraph) build(op G.Op, settings Settings) error {
	g := G.NewGraph()
	standIn := func(name string, f bridge.Form) *G.Node {
		if len(f.Shape) == 0 {
			return G.NewScalar(g, f.Dtype, G.WithName(name))
		}
		return G.NewTensor(g, f.Dtype, len(f.Shape), G.WithShape(f.Shape...), G.WithName(name))
	}
	for i, f := range s.forms[1:] {
		s.inputs = append(s.inputs, standIn(fmt.Sprint("operand ", i), f))
	}
	s.grad = standIn("gradient", s.forms[0])
	var err error
	if s.out, err = G.ApplyOp(op, s.inputs...); err != nil {
		return err
	}
	err = errors.New("it has neither SymDiff nor DoDiff")
	if symbolic, ok := op.(G.SDOp); ok {
		err = s.symbolic(symbolic, settings)
	}
	if _, ok := op.(G.ADOp); ok && err != nil {
		s.Graph, err = nil, nil
	}
	return err
}

func (s *gradientGraph) symbolic(op G.SDOp, settings Settings) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("its SymDiff panics: %v", p)
		}
	}()
	var wrt G.Nodes
	for i, has := range op.DiffWRT(len(s.inputs)) {
		if has && s.wants[i] {
			wrt = append(wrt, s.inputs[i])
		}
	}
	if wrt != nil {
		if _, err := G.Backpropagate(G.Nodes{s.out}, G.Nodes{s.grad}, wrt); err != nil {
			return err
		}
	}
	s.gradients = make(G.Nodes, len(s.inputs))
	for _, n := range wrt {
		s.gradients[slices.Index(s.inputs, n)] = n.Deriv()
	}
	s.Graph = &Graph{Settings: Settings{Eval: settings.Eval}}
	s.collect(s.out.Graph().AllNodes())
	for _, n := range s.gradients {
		if n != nil {
			s.byNode[n].keep = keptUnscoped
		}
	}
	s.markNeeded()
	s.byNode[s.out].rule = identity // it has its value, and its mode is the user's graph's
	return s.chooseRules()
}

// symDiff lowers the nodes that SymDiff built.
func (b *builder) symDiff(p *grad.Pass, s *gradientGraph, args []value, out, g value) error {
	inner := *b
	inner.values, inner.owner = make([]value, len(s.all)), b.at
	inner.values[s.byNode[s.out].index], inner.values[s.byNode[s.grad].index] = out, g
	for i, n := range s.inputs {
		inner.values[s.byNode[n].index] = args[i]
	}
	inner.graph = s.Graph
	for _, v := range s.all {
		if v.needed && v.role == computed {
			if err := inner.lower(v); err != nil {
				return err
			}
		}
	}
	for i, n := range s.gradients {
		if n == nil {
			continue
		}
		x, err := inner.valueOf(s.byNode[n])
		if err != nil {
			return err
		}
		if x.kind == bridge.Boxed {
			return errors.New("its gradient is no dense tensor")
		}
		if x.retype(args[i].dtype); x.dtype != args[i].dtype || x.Size() != args[i].Size() && x.Size() > 1 {
			return fmt.Errorf("its SymDiff gives a %v of shape %v for a %v of shape %v", x.dtype, x.Shape, args[i].dtype, args[i].Shape)
		}
		if x.Size() == 1 {
			x.View = ir.View{Value: x.Value, Offset: x.Offset}.Broadcast(args[i].Shape)
		}
		p.Add(args[i].View, b.stored(x).View)
	}
	return nil
}

// doDiff calls DoDiff with zeros for the operands' gradients, which it adds to.
func (b *builder) doDiff(p *grad.Pass, s *gradientGraph, op G.ADOp, args []value, out, g value) {
	nodes, operands := append(slices.Clone(s.inputs), s.out), []*value{}
	for _, x := range append(slices.Clone(args), out) {
		zero := number(0, x.dtype)
		sum := b.reshaped(&zero, x.Shape)
		sum.kind, sum.stockShape = x.kind, x.stockShape
		if !x.isFloat() {
			sum = x // only so that it has one
		}
		operands = append(operands, &x, &sum)
	}
	operands[len(operands)-1] = &g
	c := Call{Foreign: true, key: CallKey{inner: -1}, Do: func(values ...G.Value) (G.Value, error) {
		for i, n := range nodes {
			stock.Bind(n, values[2*i])
			stock.BindGradient(n, values[2*i+1])
			defer stock.Unbind(n)
		}
		err := op.DoDiff(G.ExecutionContext{Device: G.CPU}, s.inputs, s.out)
		for i, n := range s.inputs {
			if err == nil && s.wants[i] {
				err = copyRebound(values[2*i+1], stock.OwnGradient(n))
			}
		}
		return new(G.F64), err
	}}
	for i, x := range args {
		if s.wants[i] {
			c.Fills = append(c.Fills, Fill{2*i + 1, b.Temp(bridge.TypeOf(x.dtype), x.Shape), s.inputs[i]})
		}
	}
	b.call(c, bridge.Form{Kind: bridge.Scalar, Dtype: G.Float64}, operands...)
	for _, fill := range c.Fills {
		p.Add(args[fill.Operand/2].View, fill.To)
	}
}

// copyRebound copies a gradient that DoDiff has bound with G.WithGrad to the one that it was given.
func copyRebound(given, bound G.Value) error {
	if bound == given {
		return nil
	}
	if bridge.Err(bound) != nil || bridge.IsBoxed(bound) || bound.Dtype() != given.Dtype() || !ir.Congruent(bound.Shape(), given.Shape()) {
		return errors.New("its DoDiff bound a gradient that is not like its operand")
	}
	form, from := bridge.FormOf(bound)
	kernel.Copy(int(form.Dtype.Size()), bridge.Bytes(given), ir.Whole(0, from.Shape), bridge.Bytes(bound), from)
	return nil
}
