package graph

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
	"github.com/tensortidy/tensortidy/tracker"
)

// This file is what a run does differently on a GPU. The results that go to the
// host are downloaded into its memory, and are then committed as ever.

// usable is isCurrent, for a value that the run itself is to read or write.
func (r *run) usable(v G.Value) error {
	if err := bridge.Check(v); err != nil {
		return err
	}
	switch gpu, own := offload.Where(v), r.graph.GPU; {
	case gpu == nil || gpu == own:
		return nil
	case own == nil:
		return fmt.Errorf("its value is on %s, and the machine on the host: give NewMachine graph.On, or Move it back", gpu.Name())
	default:
		return fmt.Errorf("its value is on %s, and the machine on another Device, %s: Move it there", gpu.Name(), own.Name())
	}
}

func (r *run) compileForGPU(p *lower.Program, host backend.Backend, calls func(*ir.Instr) backend.Kernel) (err error) {
	job := backend.Job{Program: &p.Program, Budget: r.graph.Budget, Fast: r.graph.Fast, Host: host, Call: calls}
	for _, in := range p.Inputs {
		if in.GPU != nil {
			job.Resident = append(job.Resident, in.ID)
		} else if in.IsLearned && in.Kind == bridge.Dense {
			gc.Hint("weights-on-host", "a weight crosses to the GPU and its gradient back on every run: give the weights to graph.Move", "node", r.graph.Label(in.Source))
		}
	}
	for i := range p.Deliveries {
		switch d := &p.Deliveries[i]; {
		case d.Known != nil:
		case d.Target.GPU == nil:
			job.Download = append(job.Download, d.From.View.Value)
		default:
			to := d.Target
			to.View.Value = p.Add(ir.Value{Type: bridge.TypeOf(to.Dtype), Len: to.View.Size(), External: true})
			if in, err := commitOf(d, to); err != nil && p.Err == nil {
				p.Err = r.graph.Failure(d.Source, fmt.Errorf("writing it to %q: %w", d.Node.Name(), err))
			} else if err == nil {
				job.Commit = append(job.Commit, in)
			}
			r.destinations[i].onGPU, job.Resident = to.View.Value, append(job.Resident, to.View.Value)
		}
	}
	if r.gpu, err = r.graph.GPU.Compile(job); err != nil {
		return err
	}
	r.Runner = &backend.Runner{Plan: r.gpu.Plan(), Memory: make([]backend.Memory, len(r.gpu.Plan().Values))}
	if names := r.namesOnHost(); names != nil {
		gc.Hint("runs-on-host", "some nodes run on the host, and the GPU waits for each: see Plan().OnHost", "count", len(names), "first", names[0])
	}
	return nil
}

// commitOf returns the instruction that carries out a delivery on a GPU.
func commitOf(d *lower.Delivery, to bridge.Layout) (ir.Instr, error) {
	if d.Purpose == lower.Accumulate && !d.Replaces {
		return addition(to, d.From)
	}
	if d.From.Kind == bridge.Boxed || d.From.Dtype != to.Dtype || !ir.Congruent(d.From.View.Shape, to.Shape) {
		return ir.Instr{}, fmt.Errorf("a %v of shape %v does not fit its value, a %v of shape %v", d.From.Dtype, tensor.Shape(d.From.Shape), to.Dtype, tensor.Shape(to.Shape))
	}
	return ir.Instr{Op: ir.Copy{}, In: []ir.View{d.From.View}, Out: []ir.View{ir.Whole(to.View.Value, d.From.View.Shape)}}, nil
}

func (r *run) namesOnHost() (names []string) {
	for _, step := range r.gpu.OnHost() {
		if s := &r.Plan.Steps[step]; !s.Recomputed {
			names = append(names, r.graph.Label(s.Source))
		}
	}
	return slices.Compact(names)
}

func (r *run) closeGPU() error {
	if r.gpu == nil {
		return nil
	}
	return r.gpu.Close()
}

// onGPU runs the steps, and gives their error to finish while the results are still on the GPU.
func (r *run) onGPU(s *tracker.Scope, finish func(error) error) error {
	if s.Watched() {
		defer s.Op("the run on " + r.graph.GPU.Name())()
	}
	r.current = nobody
	return r.gpu.Run(func() error {
		return finish(r.gpu.Compute(r.Memory, func(step int) {
			if r.current = nobody; step != backend.NoStep {
				r.current = r.Plan.Steps[step].Source
			}
		}))
	})
}

// findOnGPU is find, for a delivery to a GPU.
func (r *run) findOnGPU(d *lower.Delivery, to *destination) (err error) {
	old := d.Node.Value()
	if d.Purpose != lower.Hold {
		if err := r.usable(old); err != nil {
			return err
		}
	}
	if d.Purpose == lower.Accumulate {
		old = r.graph.GradientFor(d)
	}
	switch {
	case old == nil, d.Purpose == lower.Hold && (bridge.Defect(old) != nil || !d.Target.Fits(old)):
		to.value, err = r.graph.GPU.Lasting("gradients", d.Target.Dtype, d.Target.Shape)
	case old.Dtype() != d.Target.Dtype || !ir.Congruent(old.Shape(), d.Target.Shape):
		err = fmt.Errorf("its gradient is a %v of shape %v, and its value a %v of shape %v", old.Dtype(), old.Shape(), d.Target.Dtype, tensor.Shape(d.Target.Shape))
	default:
		if err = bridge.Check(old); err == nil {
			to.value, err = bridge.OnDevice("gradients", old, r.graph.GPU)
		}
	}
	if err == nil {
		to.isNew, r.Memory[to.onGPU].Address = to.value != old, offload.ArrayOf(to.value).Address()
	}
	return err
}

func (r *run) commitOnGPU() error {
	if r.gpu == nil {
		return nil
	}
	r.current = nobody
	err := r.gpu.Commit(r.Memory)
	for i := 0; err != nil && i < len(r.destinations); i++ {
		if r.Deliveries[i].Target.GPU != nil {
			_ = bridge.Invalidate(err, "written", r.destinations[i].value)
		}
	}
	return err
}
