package executor

import (
	"cmp"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
	"github.com/tensortidy/tensortidy/tracker"
)

// A commit makes a finished run visible, in three parts. First the destination of every delivery is found or made, which
// is all that can fail, so that a failure changes nothing. Then the back end writes to those on a GPU. Last, the
// host's are written, and all are bound to their nodes.

// destination is the value that a delivery of this run goes to.
type destination struct {
	value     G.Value
	isWritten bool // the value needs only to be bound

	// These are for one on a GPU.
	resident ir.ID // what the job's commit calls it
	isNew    bool  // this run made it, and must free it unless it is delivered

	// These are for a gradient that is accumulated on the host. They last from one run to the next.
	adder     backend.Kernel
	layout    bridge.Layout    // that the adder is for
	rowAdders []backend.Kernel // for each of the delivery's Rows
}

// BeforeCommit finds every destination.
func (e hooks) BeforeCommit() error {
	if err := cmp.Or(e.checkContext(), e.program.Err); err != nil {
		return err
	}
	for i := range e.program.Deliveries {
		d := &e.program.Deliveries[i]
		if d.IsInPlace { // bindGradients has found it
			continue
		}
		e.source = d.Source
		if err := e.find(d, &e.destinations[i]); err != nil {
			return err
		}
	}
	e.source, e.isCommitting = ir.NoSource, true
	return nil
}

// invalidateDestinations marks the destinations on a GPU as unknown, if the run failed while it was writing to them.
func (e *Executor) invalidateDestinations(err error) {
	for i := 0; e.isCommitting && i < len(e.destinations); i++ {
		if e.program.Deliveries[i].Target.GPU != nil {
			_ = bridge.Invalidate(err, "written", e.destinations[i].value)
		}
	}
}

// deliverAll ends the commit, and returns the results that are to survive the scope.
func (e *Executor) deliverAll() (survivors []G.Value, err error) {
	e.program.Unbind()
	for i := range e.program.Deliveries {
		d, to := &e.program.Deliveries[i], &e.destinations[i]
		e.source = d.Source
		if err := e.deliver(d, to); err != nil {
			return nil, err
		}
		if d.Action == lower.BindBuffer {
			survivors = append(survivors, to.value)
		}
	}
	return survivors, nil
}

// find chooses or makes the value that d will be written to.
func (e *Executor) find(d *lower.Delivery, to *destination) (err error) {
	to.isWritten = true
	if d.Action == lower.SetVariable && bridge.Err(d.Node.Value()) == nil {
		if err := e.checkValue(d.Node.Value()); err != nil {
			return fmt.Errorf("setting %q: %w", d.Node.Name(), err)
		}
	}
	switch {
	case d.Target.GPU != nil:
		if err := e.findOnGPU(d, to); err != nil {
			return fmt.Errorf("writing it to %q: %w", d.Node.Name(), err)
		}
		return nil
	case d.Known != nil:
		to.value, err = G.CloneValue(d.Known)
		return err
	case d.Action == lower.AddToGradient:
		if err := e.findSum(d, to); err != nil {
			return fmt.Errorf("adding it to the gradient of %q: %w", d.Node.Name(), err)
		}
		return nil
	case d.From.Kind == bridge.Boxed && d.Action == lower.BindBuffer:
		to.value, err = bridge.Clone(e.boxes[d.From.View.Value], engine.Tracked)
		return err
	case d.From.Kind == bridge.Boxed:
		to.value, err = bridge.Clone(e.boxes[d.From.View.Value], engine.Stock)
		return err
	}
	to.value, to.isWritten = nil, false
	switch d.Action {
	case lower.BindBuffer:
		to.value = engine.Over(d.From.Dtype, d.From.Shape, e.runner.Memory[d.From.View.Value].Bytes, engine.Tracked)
	case lower.BindReusedCopy:
		if old, ok := d.Node.Value().(*tensor.Dense); ok && engine.IsLasting(old) && bridge.CanHold(old, d.From.Form, slices.Equal) {
			to.value = old
		} else {
			to.value, err = bridge.Lasting("gradients", d.From.Form)
		}
		return err
	case lower.WriteInto:
		if _, isDense := (*d.Into).(*tensor.Dense); isDense == (d.From.Kind == bridge.Dense) && bridge.CanHold(*d.Into, d.From.Form, slices.Equal) {
			to.value = *d.Into
		}
	case lower.SetVariable:
		if bridge.CanHold(d.Node.Value(), d.From.Form, ir.Congruent) {
			to.value = d.Node.Value()
		}
	default:
	}
	if to.value == nil {
		to.value = bridge.Untracked(d.From.Form)
	}
	return nil
}

// gradientFor returns the gradient that d is to write to, or nil for a new one. If an earlier
// attempt has added d's term in place, this one adds it to a new gradient that is then dropped.
func (e *Executor) gradientFor(d *lower.Delivery) G.Value {
	if e.added[d.Node] {
		return nil
	}
	return e.Graph.GradientToWrite(d.Node, d.Replaces)
}

// findOnGPU is find for a delivery to a GPU. It also binds the destination for the job's commit.
func (e *Executor) findOnGPU(d *lower.Delivery, to *destination) (err error) {
	old := d.Node.Value()
	if d.Action != lower.BindReusedCopy {
		if err := e.checkValue(old); err != nil {
			return err
		}
	}
	if d.Action == lower.AddToGradient {
		old = e.gradientFor(d)
	}
	switch {
	case old == nil, d.Action == lower.BindReusedCopy && (bridge.Err(old) != nil || !d.Target.Fits(old)):
		to.value, err = e.Graph.GPU.Lasting("gradients", d.Target.Dtype, d.Target.Shape)
	case old.Dtype() != d.Target.Dtype || !ir.Congruent(old.Shape(), d.Target.Shape):
		err = fmt.Errorf("its gradient is a %v of shape %v, and its value a %v of shape %v", old.Dtype(), old.Shape(), d.Target.Dtype, tensor.Shape(d.Target.Shape))
	default:
		if err = bridge.CheckCurrent(old); err == nil {
			to.value, err = bridge.OnDevice("gradients", old, e.Graph.GPU)
		}
	}
	if err == nil {
		to.isNew, e.runner.Memory[to.resident] = to.value != old, bridge.MemoryOf(to.value)
	}
	return err
}

// findSum is find for a gradient that is accumulated on the host. It also prepares the adder, unless the last run's fits.
func (e *Executor) findSum(d *lower.Delivery, to *destination) (err error) {
	switch own := e.gradientFor(d); own.(type) {
	case nil:
		to.value, err = newSum(d)
	case G.Scalar:
		to.value, err = G.CloneValue(own) // the user may be holding the last one
	default:
		if err = bridge.CheckCurrent(own); err == nil {
			to.value, err = bridge.OnDevice("gradients", own, nil)
		}
	}
	if err != nil || d.IsInPlace || d.From.Kind == bridge.Boxed || bridge.IsBoxed(to.value) {
		to.adder = nil
		return err
	}
	if to.adder != nil && to.layout.Fits(to.value) {
		return nil
	}
	to.adder, to.layout = nil, bridge.LayoutOf(to.value)
	term := d.From
	to.layout.View.Value, term.View.Value = 0, 1
	add, err := addInstr(to.layout, term)
	if err == nil {
		t := bridge.TypeOf(term.Dtype)
		to.adder, err = offload.Host.Prepare([]ir.Value{{Type: t, Len: to.layout.View.Span(), External: true}, {Type: t, Len: term.View.Span(), External: true}}, &add)
	}
	return err
}

// newSum returns zeros in which to accumulate d, with the form of its node's value.
func newSum(d *lower.Delivery) (G.Value, error) {
	like := d.From.Form
	if v := d.Node.Value(); d.Node.IsVar() && bridge.Err(v) == nil {
		if like, _ = bridge.FormOf(v); like.Kind == bridge.Boxed {
			zero, err := bridge.Clone(v, engine.Stock)
			if err != nil {
				return nil, err
			}
			return G.ZeroValue(zero), nil
		}
	} else if like.Kind == bridge.Boxed {
		like.Kind = bridge.Dense
	}
	return bridge.Lasting("gradients", like)
}

// deliver writes a result to its destination on the host, and binds the destination where the user finds it.
func (e *Executor) deliver(d *lower.Delivery, to *destination) error {
	if d.Action == lower.AddToGradient && e.added[d.Node] {
		return nil
	}
	to.isNew = false
	switch {
	case d.Action == lower.AddToGradient:
		e.Graph.NoteGradient(d.Node, d.Replaces)
		if stock.BindGradient(d.Node, to.value); d.Target.GPU != nil || d.IsInPlace {
			return nil
		}
		if d.Replaces {
			G.ZeroValue(to.value)
		}
		if err := e.addRows(d, to); err != nil || d.HasOnlyRows {
			return err
		}
		return e.add(d.From, to)
	case to.isWritten:
	case d.Action == lower.BindBuffer:
		memory := &e.runner.Memory[d.From.View.Value]
		engine.Adopt(memory.Buffer, to.value.(*tensor.Dense))
		memory.Buffer = tracker.Buffer{} // the run no longer owns it
	default:
		bridge.CopyOut(to.value, e.runner.Memory, d.From.View)
	}
	if d.Action == lower.WriteInto {
		*d.Into = to.value
	} else {
		stock.Bind(d.Node, to.value)
	}
	return nil
}

// add adds a term to an accumulated gradient on the host.
func (e *Executor) add(term bridge.Operand, to *destination) error {
	if to.adder != nil {
		e.addends = [3]backend.Memory{{Bytes: bridge.Bytes(to.value)}, e.runner.Memory[term.View.Value]}
		return to.adder.Run(e.addends[:])
	}
	v, err := e.copyOf(term)
	if err == nil {
		_, err = tensor.Add(to.value, v, tensor.UseUnsafe())
	}
	return err
}

// copyOf returns an untracked copy of an operand.
func (e *Executor) copyOf(o bridge.Operand) (G.Value, error) {
	if o.Kind == bridge.Boxed {
		return bridge.Clone(e.boxes[o.View.Value], engine.Stock)
	}
	v := bridge.Untracked(o.Form)
	bridge.CopyOut(v, e.runner.Memory, o.View)
	return v, nil
}

// addInstr returns the instruction that adds a term to a sum in place, which carries out an AddToGradient.
func addInstr(sum bridge.Layout, term bridge.Operand) (ir.Instr, error) {
	t := bridge.TypeOf(sum.Dtype)
	if !t.IsFloat() || term.Kind == bridge.Boxed || term.Dtype != sum.Dtype || !ir.Congruent(term.Shape, sum.Shape) && len(term.Shape) > 0 {
		return ir.Instr{}, fmt.Errorf("cannot add a %v of shape %v to a %v of shape %v", term.Dtype, tensor.Shape(term.Shape), sum.Dtype, tensor.Shape(sum.Shape))
	}
	b := build.Builder{Program: new(ir.Program)}
	f := b.Formula(t, sum.Shape)
	f.Write(sum.View, f.Add(f.Read(sum.View), f.Read(term.View)))
	return b.Instrs[0], nil
}
