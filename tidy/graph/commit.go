package graph

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
	"github.com/tensortidy/tensortidy/tracker"
)

// destination is where a delivery of this run goes.
type destination struct {
	value  G.Value
	isDone bool // the value is already what is delivered

	onGPU ir.ID // what the commit there calls the value
	isNew bool  // it is on a GPU, and nobody else has it yet

	// For a gradient that is added up, from one run to the next.
	adder  backend.Kernel
	layout bridge.Layout
}

// commit makes a finished run visible. Whatever can fail comes first, so that a
// failure changes nothing.
func (r *run) commit() (survivors []G.Value, err error) {
	for i := range r.Deliveries {
		d := &r.Deliveries[i]
		r.current = d.Source
		if err := r.find(d, &r.destinations[i]); err != nil {
			return nil, err
		}
	}
	if err := r.commitOnGPU(); err != nil {
		return nil, err
	}
	r.Unbind()
	for i := range r.Deliveries {
		d, to := &r.Deliveries[i], &r.destinations[i]
		r.current = d.Source
		if err := r.deliver(d, to); err != nil {
			return nil, err
		}
		if d.Purpose == lower.Fresh {
			survivors = append(survivors, to.value)
		}
	}
	return survivors, nil
}

// find chooses or makes the value that d will be written to.
func (r *run) find(d *lower.Delivery, to *destination) (err error) {
	to.isDone = true
	if d.Purpose == lower.Assign && bridge.Defect(d.Node.Value()) == nil {
		if err := r.usable(d.Node.Value()); err != nil {
			return fmt.Errorf("setting %q: %w", d.Node.Name(), err)
		}
	}
	switch {
	case d.Target.GPU != nil:
		if err := r.findOnGPU(d, to); err != nil {
			return fmt.Errorf("writing it to %q: %w", d.Node.Name(), err)
		}
		return nil
	case d.Known != nil:
		to.value, err = G.CloneValue(d.Known)
		return err
	case d.Purpose == lower.Accumulate:
		if err := r.findSum(d, to); err != nil {
			return fmt.Errorf("adding it to the gradient of %q: %w", d.Node.Name(), err)
		}
		return nil
	case d.From.Kind == bridge.Boxed && d.Purpose == lower.Fresh:
		to.value, err = bridge.Clone(r.boxes[d.From.View.Value], engine.Tracked)
		return err
	case d.From.Kind == bridge.Boxed:
		to.value, err = bridge.Clone(r.boxes[d.From.View.Value], engine.Stock)
		return err
	}
	to.value, to.isDone = nil, false
	switch d.Purpose {
	case lower.Fresh:
		to.value = engine.Over(d.From.Dtype, d.From.Shape, r.Memory[d.From.View.Value].Bytes, engine.Tracked)
	case lower.Hold:
		if old, ok := d.Node.Value().(*tensor.Dense); ok && engine.IsLasting(old) && takes(old, d.From.Form, slices.Equal) {
			to.value = old
		} else {
			to.value, err = bridge.Lasting("gradients", d.From.Form)
		}
		return err
	case lower.Store:
		if _, isDense := (*d.Into).(*tensor.Dense); isDense == (d.From.Kind == bridge.Dense) && takes(*d.Into, d.From.Form, slices.Equal) {
			to.value = *d.Into
		}
	case lower.Assign:
		if takes(d.Node.Value(), d.From.Form, ir.Congruent) {
			to.value = d.Node.Value()
		}
	default:
	}
	if to.value == nil {
		to.value = bridge.Untracked(d.From.Form)
	}
	return nil
}

// takes reports whether a result of the form f can be written over v.
func takes(v G.Value, f bridge.Form, sameShape func(a, b []int) bool) bool {
	return bridge.Defect(v) == nil && !bridge.IsBoxed(v) && v.Dtype() == f.Dtype && sameShape(v.Shape(), f.Shape)
}

func (r *run) findSum(d *lower.Delivery, to *destination) (err error) {
	switch own := r.graph.GradientFor(d); own.(type) {
	case nil:
		to.value, err = newSum(d)
	case G.Scalar:
		to.value, err = G.CloneValue(own) // somebody may be holding the last one
	default:
		if err = bridge.Check(own); err == nil {
			to.value, err = bridge.OnDevice("gradients", own, nil)
		}
	}
	if err != nil || d.From.Kind == bridge.Boxed || bridge.IsBoxed(to.value) {
		to.adder = nil
		return err
	}
	if to.adder != nil && to.layout.Fits(to.value) {
		return nil
	}
	to.adder, to.layout = nil, bridge.LayoutOf(to.value)
	term := d.From
	to.layout.View.Value, term.View.Value = 0, 1
	add, err := addition(to.layout, term)
	if err == nil {
		t := bridge.TypeOf(term.Dtype)
		to.adder, err = onHost.Prepare([]ir.Value{{Type: t, Len: to.layout.View.Span(), External: true}, {Type: t, Len: term.View.Span(), External: true}}, &add)
	}
	return err
}

// newSum returns zeros like the value of the node whose gradient d is.
func newSum(d *lower.Delivery) (G.Value, error) {
	like := d.From.Form
	if v := d.Node.Value(); d.Node.IsVar() && bridge.Defect(v) == nil {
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

func (r *run) deliver(d *lower.Delivery, to *destination) error {
	to.isNew = false
	switch {
	case d.Purpose == lower.Accumulate:
		r.graph.Delivered(d)
		if stock.BindGradient(d.Node, to.value); d.Target.GPU != nil {
			return nil
		}
		if d.Replaces {
			G.ZeroValue(to.value)
		}
		return r.add(d.From, to)
	case to.isDone:
	case d.Purpose == lower.Fresh:
		memory := &r.Memory[d.From.View.Value]
		engine.Adopt(memory.Buffer, to.value.(*tensor.Dense))
		memory.Buffer = tracker.Buffer{} // the run no longer owns it
	default:
		bridge.CopyOut(to.value, r.Memory, d.From.View)
	}
	if d.Purpose == lower.Store {
		*d.Into = to.value
	} else {
		stock.Bind(d.Node, to.value)
	}
	return nil
}

func (r *run) add(term bridge.Operand, to *destination) error {
	if to.adder != nil {
		r.pair = [...]backend.Memory{{Bytes: bridge.Bytes(to.value)}, r.Memory[term.View.Value]}
		return to.adder.Run(r.pair[:])
	}
	v, err := r.copyOf(term)
	if err == nil {
		_, err = tensor.Add(to.value, v, tensor.UseUnsafe())
	}
	return err
}

// copyOf returns an untracked copy of an operand.
func (r *run) copyOf(o bridge.Operand) (G.Value, error) {
	if o.Kind == bridge.Boxed {
		return bridge.Clone(r.boxes[o.View.Value], engine.Stock)
	}
	v := bridge.Untracked(o.Form)
	bridge.CopyOut(v, r.Memory, o.View)
	return v, nil
}

// box holds a value that lies in no memory of the run's.
func (r *run) box(id ir.ID, v G.Value) {
	if r.boxes == nil {
		r.boxes = map[ir.ID]G.Value{}
	}
	r.boxes[id] = v
}

// addition returns the instruction that carries out an Accumulate. The views of the sum and the term say which values those are.
func addition(sum bridge.Layout, term bridge.Operand) (ir.Instr, error) {
	t := bridge.TypeOf(sum.Dtype)
	if !t.IsFloat() || term.Kind == bridge.Boxed || term.Dtype != sum.Dtype || !ir.Congruent(term.Shape, sum.Shape) && len(term.Shape) > 0 {
		return ir.Instr{}, fmt.Errorf("cannot add a %v of shape %v to a %v of shape %v", term.Dtype, tensor.Shape(term.Shape), sum.Dtype, tensor.Shape(sum.Shape))
	}
	b := build.Builder{Program: new(ir.Program)}
	f := b.Formula(t, sum.Shape)
	f.Write(sum.View, f.Add(f.Read(sum.View), f.Read(term.View)))
	return b.Instrs[0], nil
}
