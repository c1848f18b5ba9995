package lower

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Action says what a Delivery does with its result.
type Action uint8

// The actions.
const (
	BindBuffer     Action = iota // bind the result's own buffer to Node
	BindCopy                     // bind a new untracked copy to Node
	BindReusedCopy               // bind a copy to Node, in the memory of the last run's
	WriteInto                    // copy to Into, over what is there if that fits
	AddToGradient                // add to Node's own gradient
	SetVariable                  // copy to Node's value
)

// actionOrder is the order in which a run carries out its deliveries. Nodes get their values before
// their gradients, and variables are set last, so that nothing overwrites a new value.
var actionOrder = []Action{BindBuffer, BindCopy, BindReusedCopy, WriteInto, AddToGradient, SetVariable}

func compareDeliveries(x, y Delivery) int {
	return cmp.Compare(slices.Index(actionOrder, x.Action), slices.Index(actionOrder, y.Action))
}

// Delivery is one effect of a run that has succeeded. From lies in no input.
type Delivery struct {
	Action Action
	Source ir.Source
	From   bridge.Operand
	Node   *G.Node
	Into   *G.Value

	// Replaces says that an AddToGradient starts from zero on each run.
	Replaces bool

	// IsInPlace says that the run itself carries out an AddToGradient. From is then the external value to bind the gradient to.
	IsInPlace bool
	// Rows are further terms of an AddToGradient. With HasOnlyRows, From is zero and need not be added.
	Rows        []Rows
	HasOnlyRows bool

	Known G.Value // if set, a scalar that stands for From

	// If Target has a GPU, the delivery is to a tensor of that layout there.
	Target bridge.Layout
}

// deliverNodes adds what a successful run does with each node.
func (b *builder) deliverNodes() error {
	for _, v := range b.graph.all {
		if v.isAmbiguous {
			b.program.neverBound = append(b.program.neverBound, v)
		}
		b.RecycleFormulas()
		if v.needed {
			if err := b.deliver(v); err != nil {
				return err
			}
		}
	}
	return nil
}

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
	b.enter(v)
	for _, n := range v.addsTo {
		b.addToGradient(n, x)
	}
	if of := v.ownGradientOf; of != nil && v.addsTo == nil && !of.isWrt && b.mayReplaceGradient(of.node) {
		b.send(Delivery{Action: AddToGradient, Replaces: true, Node: of.node, Target: b.layoutOnGPU(of.node)}, x)
	}
	if v.isDuplicate {
		return nil
	}
	stays := b.staysOnGPU(v)
	isDiscarded := v.keep == notKept && v.role == computed && !v.node.IsScalar()
	if isDiscarded && b.graph.isAnOutput(v) {
		b.program.forOthers, isDiscarded = append(b.program.forOthers, v), false
	}
	switch {
	case v.role == read:
		into := stock.Pointer[G.Value](stock.FieldsOf(v.node.Op()), "into")
		if into == nil {
			return errors.New("gorgonia.Read was given a nil pointer")
		}
		b.send(Delivery{Action: WriteInto, Into: into}, x)
	case v.role == assign:
		return b.deliverAssignment(stock.Children(v.node)[0], x)
	case v.isLeaf():
	case v.keep == onlyAdded, stays != nil && v.keep == keptUnscoped: // a second copy would cost the GPU as much as the weight does
		b.program.neverBound = append(b.program.neverBound, v)
	case stays != nil && x.kind != bridge.Boxed:
		b.send(Delivery{Action: BindReusedCopy, Node: v.node, Target: bridge.Layout{Form: bridge.Form{Kind: bridge.Dense, Dtype: x.dtype, Shape: x.stockShape}, View: ir.Whole(0, x.stockShape), GPU: stays}}, x)
	case isDiscarded:
		b.program.discarded = append(b.program.discarded, v)
	case x.isConstant && x.kind == bridge.Scalar && x.isFloat(): // such as a size: there are many, and they need no instruction
		known := G.Value(G.NewF64(x.number))
		if x.dtype == tensor.Float32 {
			known = G.NewF32(float32(x.number))
		}
		b.program.Deliveries = append(b.program.Deliveries, Delivery{Action: BindCopy, Source: v.source(), Node: v.node, Known: known})
	case v.role == random || v.node.IsScalar() || len(x.stockShape) == 0:
		b.send(Delivery{Action: BindCopy, Node: v.node}, x)
	case v.keep == keptUnscoped:
		b.send(Delivery{Action: BindReusedCopy, Node: v.node}, x)
	default:
		b.send(Delivery{Action: BindBuffer, Node: v.node}, x)
	}
	return nil
}

// mayReplaceGradient reports whether a run may write over n's own gradient, and has the program assume that.
func (b *builder) mayReplaceGradient(n *G.Node) bool {
	member := b.graph.Member
	may := member.MayReplaceGradient(n)
	b.assume(func() bool { return member.MayReplaceGradient(n) == may })
	return may
}

// isDelivered reports whether a successful run does anything with v's value.
func (b *builder) isDelivered(v *vertex) bool {
	return b.owner == nil && !v.isDuplicate && (v.keep != notKept || v.node.IsScalar() || v.usedByStatement || b.graph.isAnOutput(v))
}

// layoutOnGPU returns the layout of a variable's value if that is on a GPU, and has the program assume that.
func (b *builder) layoutOnGPU(n *G.Node) (l bridge.Layout) {
	if slot, ok := b.graph.Slots[n]; ok {
		return slotLayout(n, slot)
	}
	if !n.IsVar() {
		return l
	}
	if v := n.Value(); offload.Where(v) != nil {
		l = bridge.LayoutOf(v)
		b.assume(func() bool { return n.Value() != nil && l.Fits(n.Value()) })
	} else {
		b.assume(func() bool { return offload.Where(n.Value()) == nil })
	}
	return l
}

// staysOnGPU returns the GPU on which v's value is to stay, or nil. The gradient of a variable stays with it, unless the user has asked for v itself.
func (b *builder) staysOnGPU(v *vertex) offload.GPU {
	if c := b.graph; c.GPU == nil || v.keep == notKept || c.Trace || len(v.node.DerivOf()) == 0 || slices.Contains(c.Outputs, v.node) {
		return nil
	}
	var gpu offload.GPU
	for _, n := range v.node.DerivOf() {
		own := b.layoutOnGPU(n).GPU
		if gpu = cmp.Or(gpu, own); own == nil && slices.Contains(b.graph.Outputs, n) {
			return nil
		}
	}
	return gpu
}

func (b *builder) deliverAssignment(target *G.Node, x *value) error {
	switch {
	case stock.IsConstant(target):
		return errors.New("cannot set a constant")
	case isView(target):
		return fmt.Errorf("cannot set a %s of another node: set the whole variable, to a Concat of its parts", operationName(target))
	case !target.Shape().Eq(x.Shape) || target.Dtype() != x.dtype:
		return fmt.Errorf("cannot set %q, a %v of shape %v, to a %v of shape %v", title(target), target.Dtype(), target.Shape(), x.dtype, tensor.Shape(x.Shape))
	}
	b.send(Delivery{Action: SetVariable, Node: target, Target: b.layoutOnGPU(target)}, x)
	return nil
}

// send adds a delivery of x. It copies x first if that lies in an input, which another delivery may write to,
// or if the node is to get the buffer itself and x is not all of an unclaimed one.
func (b *builder) send(d Delivery, x *value) {
	from := *x
	switch {
	case x.kind == bridge.Boxed:
	case x.isConstant || b.Values[x.Value].External:
		*x = b.copied(*x)
		from = *x
	case d.Action == BindBuffer && (!b.Covers(x.View) || b.handedOver[x.Value]),
		d.Target.GPU != nil && len(x.Shape) > 4 && !x.Dense(): // a kernel takes only so many axes, and a commit cannot fall back on the host
		from = b.copied(*x)
	}
	if d.Action == BindBuffer {
		b.handedOver[from.Value] = true
	}
	d.Source, d.From = b.at.source(), from.operand()
	b.program.Deliveries = append(b.program.Deliveries, d)
	b.Results = append(b.Results, from.Value)
}

// estimateDeliveries returns about how many deliveries a program of c has.
func (c *Graph) estimateDeliveries() int {
	count := len(c.wrt)
	for _, v := range c.all {
		if v.needed && !v.isLeaf() && (v.keep != notKept || v.node.IsScalar()) {
			count += 1 + len(v.addsTo)
		}
	}
	return count
}
