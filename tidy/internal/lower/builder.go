package lower

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// rule lowers one node. It may return errors.ErrUnsupported, to have it go through Do.
type rule func(b *builder, args []*value) (value, error)

// builder is a Program that is being made.
type builder struct {
	*Program
	graph  *Graph  // the Program's, or a stage's
	owner  *vertex // with a stage, the node that it is for
	values []value // by vertex
	at     *vertex // the node that is being lowered

	formulas     []*formula // kept from node to node, since a machine may be made for each step
	formulasUsed int

	ownsProducts func() bool
	unfolded     map[ir.ID]unfolding  // the columns of images
	byChannel    map[windowed]bool    // how the images are stored, and so their gradient
	multiplied   map[ir.ID][2]ir.View // the factors of a product that adds in the order of k

	adjoints         map[ir.ID]func(*backward) // by the value whose instruction each differentiates
	differentiations map[*vertex]*backward     // by cost, for the gradients that G.Grad spoiled
	isBackward       bool                      // the instructions at hand are of a differentiation

	learned map[*vertex]value
	given   map[ir.ID]bool // the buffers that a node will be given
	winners map[*vertex]pooled
	norms   map[normKey]statistics
	running []*runningStatistics
}

// value is a node's value while the program is built.
type value struct {
	ir.View // in its node's shape, if it has that but for axes of length 1
	dtype   tensor.Dtype
	kind    Kind
	shown   []int // the shape that stock gives it
	lowered bool

	fixed  bool // it is number throughout, and lies in no memory
	number float64

	// What stock would hand to BLAS, whose order of addition depends on it.
	inPlace bool // a variable's memory, wherever that lies, and not a copy
	isView  bool // a header that a reshape copies
	flipped bool // a matrix that is stored transposed
}

func (x *value) operand() Operand { return Operand{x.View, Form{x.kind, x.dtype, x.shown}} }
func (x *value) isFloat() bool    { return x.dtype == tensor.Float32 || x.dtype == tensor.Float64 }

// seenAs returns other elements of x's memory, as a new tensor.
func (x *value) seenAs(v ir.View) value {
	return value{View: v, dtype: x.dtype, shown: v.Shape, fixed: x.fixed, number: x.number}
}

// asScalar makes x a G.Scalar if it has no axes.
func (x value) asScalar() value {
	if len(x.shown) == 0 && NewScalar(x.dtype) != nil {
		x.kind = Scalar
	}
	return x
}

func number(x float64, dt tensor.Dtype) value {
	return value{dtype: dt, kind: Scalar, fixed: true, number: x}
}

func (b *builder) assume(holds func() bool) { b.assumptions = append(b.assumptions, holds) }

func (b *builder) emit(op ir.Op, out []ir.View, in ...ir.View) {
	b.Instrs = append(b.Instrs, ir.Instr{Op: op, In: in, Out: out, Source: b.source()})
}

// source is the node that the instructions at hand are for.
func (b *builder) source() int32 {
	return b.Program.graph.sourceOf(cmp.Or(b.owner, b.at), b.isBackward)
}

func (b *builder) temp(dt tensor.Dtype, shape []int) value {
	return value{View: b.Temp(TypeOf(dt), shape), dtype: dt, shown: shape}
}

// zeros returns a temporary that its instruction need not fill.
func (b *builder) zeros(dt tensor.Dtype, shape []int) value {
	x := b.temp(dt, shape)
	b.Values[x.Value].Zeroed = true
	return x
}

// compute adds an instruction with one result.
func (b *builder) compute(op ir.Op, dt tensor.Dtype, shape []int, in ...ir.View) value {
	x := b.temp(dt, shape)
	b.emit(op, []ir.View{x.View}, in...)
	return x
}

// valueOf returns v's value. A leaf is lowered when it is first asked for.
func (b *builder) valueOf(v *vertex) (*value, error) {
	if !b.values[v.index].lowered {
		if len(v.operands) > 0 {
			return nil, errors.New("one of its operands was taken out of the graph, as gorgonia.Log does with 1+x and 1-x: use Log1p")
		}
		user := b.at
		if err := b.lower(v); err != nil {
			return nil, err
		}
		b.at = user
	}
	return &b.values[v.index], nil
}

func (b *builder) lower(v *vertex) (err error) {
	if b.values[v.index].lowered {
		return nil
	}
	b.at = v
	args := make([]*value, len(v.operands))
	for i, operand := range v.operands {
		if args[i], err = b.valueOf(operand); err != nil {
			return err
		}
	}
	var x value
	if v.isGiven() {
		x = b.leaf(v.node)
	} else if x, err = b.operate(v, args); err != nil {
		return err
	}
	if declared := v.node.Shape(); x.kind != Boxed && Congruent(x.Shape, declared) {
		x.View, _ = x.Reshape(declared)
	}
	if x.lowered = true; v.isLearned || v.isRederived {
		if !v.isGiven() && x.kind != Boxed { // so that its gradient is not that of what it is a view of
			x = b.copied(x)
		}
		b.learned[v] = x
	}
	if b.isSliver(&x) && b.isDelivered(v) {
		x = b.copied(x) // now, so that the rest of its buffer need not wait for the end of the run
	}
	b.values[v.index] = x
	if c := b.graph; (c.WatchNaN || c.WatchInf) && !v.isGiven() && x.isFloat() {
		if x.kind == Boxed {
			x = b.visible(&x)
		}
		b.emit(ir.Check{NaN: c.WatchNaN, Inf: c.WatchInf}, nil, b.stored(&x).View)
	}
	return nil
}

// isSliver reports whether x is a small part of a temporary.
func (b *builder) isSliver(x *value) bool {
	return !x.fixed && x.kind != Boxed && !b.Values[x.Value].External && x.Size() <= b.Values[x.Value].Len/4
}

func (b *builder) operate(v *vertex, args []*value) (value, error) {
	if v.rule == nil {
		return b.callOperation(args), nil
	}
	for i, x := range args {
		if x.kind != Boxed {
			continue
		}
		if !operations[typeName(v.node.Op())].hasState {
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

// leaf is the value of a variable or a constant.
func (b *builder) leaf(n *G.Node) value {
	switch s := n.Value().(type) {
	case *G.F32:
		if x := *s; IsConstant(n) && x == *s {
			b.assume(func() bool { return x == *s })
			return number(float64(x), tensor.Float32)
		}
	case *G.F64:
		if x := *s; IsConstant(n) && x == *s {
			b.assume(func() bool { return x == *s })
			return number(float64(x), tensor.Float64)
		}
	}
	in := Input{node: n, IsLearned: b.at.isLearned || n.IsVar() && n.Deriv() != nil}
	if v := n.Value(); Defect(v) == nil {
		in.Layout = LayoutOf(v)
	} else {
		in.Layout = declaredLayout(n)
	}
	return b.input(in)
}

func (b *builder) input(in Input) value {
	external := ir.Value{Type: ir.Type{Class: ir.Boxed}, External: true}
	if in.Kind != Boxed {
		external.Type, external.Len = TypeOf(in.Dtype), in.View.Span()
	}
	in.ID, in.Source = b.Add(external), b.source()
	in.View.Value = in.ID
	b.Inputs = append(b.Inputs, in)
	return value{View: in.View, dtype: in.Dtype, kind: in.Kind, shown: in.Shape, inPlace: true, isView: in.isView, flipped: in.flipped && len(in.Shape) == 2}
}

// Congruent reports whether two shapes differ in axes of length 1 alone.
func Congruent(a, b []int) bool {
	for {
		for len(a) > 0 && a[0] == 1 {
			a = a[1:]
		}
		for len(b) > 0 && b[0] == 1 {
			b = b[1:]
		}
		if len(a) == 0 || len(b) == 0 || a[0] != b[0] {
			return len(a)+len(b) == 0
		}
		a, b = a[1:], b[1:]
	}
}

// stored returns x as a view of memory.
func (b *builder) stored(x *value) value {
	if !x.fixed {
		return *x
	}
	dt := x.dtype
	if !x.isFloat() {
		dt = tensor.Float64
	}
	f := b.formula(dt, nil)
	one := f.value(f.Constant(x.number))
	one = b.converted(&one, x.dtype)
	return value{View: one.Broadcast(x.Shape), dtype: x.dtype, kind: x.kind, shown: x.shown}
}

// copied returns x in a buffer of its own, in row-major order.
func (b *builder) copied(x value) value {
	c := b.stored(&x)
	if !x.fixed || !b.Covers(c.View) {
		c = b.compute(ir.Copy{}, x.dtype, x.Shape, c.View)
	}
	c.kind, c.shown, c.lowered = x.kind, x.shown, x.lowered
	return c
}

// compacted returns a dense copy of x. Later users of x get that copy too, so that
// the memory behind x can go, unless that would hold more.
func (b *builder) compacted(x *value) value {
	c := b.copied(*x)
	if !x.fixed && !x.Repeats() && !x.flipped && !b.Values[x.Value].External {
		*x = c
	}
	return c
}

// dense returns x with its elements one after another, which may take a copy.
func (b *builder) dense(x *value) value {
	if !x.fixed && x.Dense() {
		return *x
	}
	return b.compacted(x)
}

// reshaped returns x in another shape of the same size, which may take a copy.
func (b *builder) reshaped(x *value, shape []int) value {
	if x.fixed {
		return x.seenAs(ir.View{}.Broadcast(shape))
	}
	if v, ok := x.Reshape(shape); ok {
		return x.seenAs(v)
	}
	return b.packed(x, shape...)
}

// packed is dense and reshaped at once.
func (b *builder) packed(x *value, shape ...int) value {
	d := b.dense(x)
	v, _ := d.Reshape(shape)
	return d.seenAs(v)
}

// floats returns an error unless the operands are floats of one type.
func floats(args ...*value) error {
	for _, x := range args {
		if x.dtype != args[0].dtype {
			return fmt.Errorf("its operands are a %v and a %v", args[0].dtype, x.dtype)
		}
	}
	if !args[0].isFloat() {
		return errors.ErrUnsupported
	}
	return nil
}

// alike is floats, for operands that must have one shape too.
func alike(args ...*value) error {
	for _, x := range args {
		if x.kind == Boxed {
			return errors.New("it takes only dense tensors")
		}
		if !Congruent(x.Shape, args[0].Shape) {
			return mismatch(args[0], x)
		}
	}
	return floats(args...)
}

func mismatch(x, y *value) error {
	return fmt.Errorf("its operands have the shapes %v and %v, which do not fit", tensor.Shape(x.Shape), tensor.Shape(y.Shape))
}

func hasAxis(x *value, axis int) error {
	if axis < 0 || axis >= len(x.Shape) {
		return fmt.Errorf("its operand, of shape %v, has no axis %d", tensor.Shape(x.Shape), axis)
	}
	return nil
}

// around returns a shape as three axes: those before one, that one, and those after it.
func around(shape []int, axis int) []int {
	return []int{ir.Size(shape[:axis]), shape[axis], ir.Size(shape[axis+1:])}
}

// with returns shape with another length on one axis.
func with(shape []int, axis, length int) []int {
	shape = slices.Clone(shape)
	shape[axis] = length
	return shape
}

func without(shape []int, axis int) []int { return slices.Delete(slices.Clone(shape), axis, axis+1) }
