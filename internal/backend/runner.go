package backend

import (
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
)

// Runner takes one plan through a back end, any number of times. Its user binds
// the external values in Memory, calls Step for each step in order, reads the
// results and calls Release.
type Runner struct {
	Plan   *plan.Plan
	Memory []Memory // by value

	backend Backend
	kernels []Kernel
}

// NewRunner prepares every step of p. call supplies the kernel of an ir.Call.
func NewRunner(b Backend, p *plan.Plan, call func(*ir.Instr) Kernel) (*Runner, error) {
	r := &Runner{Plan: p, Memory: make([]Memory, len(p.Values)), backend: b, kernels: make([]Kernel, len(p.Steps))}
	for i := range p.Steps {
		in := &p.Steps[i].Instr
		if _, ok := in.Op.(ir.Call); ok {
			r.kernels[i] = call(in)
			continue
		}
		var err error
		if r.kernels[i], err = b.Prepare(p.Values, in); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Step runs step i, with the buffers that it takes and those that it frees.
func (r *Runner) Step(i int) (err error) {
	s := &r.Plan.Steps[i]
	for _, id := range s.Alloc {
		if v := r.Plan.Values[id]; v.Bytes() > 0 {
			if r.Memory[id], err = r.backend.Alloc(v); err != nil {
				return err
			}
		}
	}
	for _, l := range s.Reuses {
		r.Memory[l.To] = r.Memory[l.From]
	}
	if err := r.kernels[i].Run(r.Memory); err != nil {
		return err
	}
	for _, l := range s.Reuses {
		r.Memory[l.From] = Memory{}
	}
	for _, id := range s.Free {
		r.Memory[id].Buffer.Dispose()
		r.Memory[id] = Memory{}
	}
	return nil
}

// Release disposes every buffer that is still in Memory, and forgets the external values.
func (r *Runner) Release() {
	for i := range r.Memory {
		r.Memory[i].Buffer.Dispose()
	}
	clear(r.Memory)
}
