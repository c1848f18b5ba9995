package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
)

// executable is a plan with a kernel for each step. It implements backend.Executable.
type executable struct {
	plan    *plan.Plan
	kernels []backend.Kernel // by step; nil for a call
	commit  []backend.Kernel
	arena   arena // if the job has Arena
}

// Compile implements backend.Backend. All memory is the host's, so the job's Resident and Download do not matter.
func (b Backend) Compile(job backend.Job) (_ backend.Executable, err error) {
	b.Fast = b.Fast || job.Fast
	options := plan.Options{Target: b.Capabilities(), Budget: job.Budget}
	if job.Arena {
		options.Peak = func(p *plan.Plan) int64 { return layOut(p).peakBytes() }
	}
	p := plan.Make(job.Program, options)
	e := &executable{plan: p, kernels: make([]backend.Kernel, len(p.Steps)), commit: make([]backend.Kernel, len(job.Commit))}
	if job.Arena {
		e.arena = layOut(p)
		p.PeakBytes = e.arena.peakBytes()
	}
	for i := 0; i < len(p.Steps) && err == nil; i++ {
		if in := &p.Steps[i].Instr; in.Op.Kind() != ir.KindCall {
			e.kernels[i], err = b.Prepare(p.Values, in)
		}
	}
	for i := 0; i < len(job.Commit) && err == nil; i++ {
		e.commit[i], err = b.Prepare(p.Values, &job.Commit[i])
	}
	if err != nil {
		return nil, err
	}
	e.joinEpilogues()
	return e, nil
}

func (e *executable) Plan() *plan.Plan     { return e.plan }
func (e *executable) FallbackSteps() []int { return nil }
func (e *executable) ArenaBytes() int64    { return e.arena.size }

func (e *executable) Execute(r *backend.Runner) error {
	var block []byte
	if r.Arena != nil && e.arena.size > 0 {
		buffer, bytes, err := r.Arena(e.arena.size)
		if err != nil {
			return err
		}
		defer buffer.Dispose()
		block = bytes
	}
	r.Started = true
	for i := range e.kernels {
		r.Step = i
		end, err := r.Hooks.Begin(i)
		if err != nil {
			return err
		}
		err = e.runStep(r, i, block)
		end()
		if err != nil {
			return err
		}
	}
	r.Step = backend.NoStep
	err := r.Hooks.BeforeCommit()
	for i := 0; i < len(e.commit) && err == nil; i++ {
		err = e.commit[i].Run(r.Memory)
	}
	return err
}

// runStep allocates a step's outputs, runs it, and frees the values that it is the last to read. block is the arena, or nil.
func (e *executable) runStep(r *backend.Runner, i int, block []byte) error {
	s, memory := &e.plan.Steps[i], r.Memory
	for _, id := range s.Alloc {
		v := e.plan.Values[id]
		if block == nil || e.arena.offsets[id] == outside {
			if err := memory[id].Alloc(v); err != nil {
				return err
			}
			continue
		}
		memory[id].Bytes = block[e.arena.offsets[id]:][:v.Bytes():v.Bytes()]
		if v.Zeroed {
			clear(memory[id].Bytes)
		}
	}
	for _, reuse := range s.Reuses {
		memory[reuse.To] = memory[reuse.From]
	}
	if err := r.RunOnHost(i, e.kernels[i]); err != nil {
		return err
	}
	for _, reuse := range s.Reuses {
		memory[reuse.From] = backend.Memory{}
	}
	for _, id := range s.Free {
		memory[id].Free()
	}
	return nil
}
