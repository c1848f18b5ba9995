package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
)

// executable is a plan as commands, with a place in the arena for every temporary. It implements backend.Executable.
//
// Nothing in it changes once it is compiled, but for the addresses in its commands' parameters. Every
// launch fills those in and hands them to the driver while it holds the device's queuing lock.
type executable struct {
	device  *Device
	plan    *plan.Plan // with the kernels' scratch among its values, and the arena in its peak
	replays bool       // its batches are captured as CUDA graphs

	stages        []*stage
	commit        batch
	fallbackSteps []int

	resident  map[ir.ID]bool
	offsets   []int64 // in the arena, by value
	arenaSize int64

	status   ir.ID // an Int32 in which a kernel reports bad data, as a position in failures counted from 1
	failures []failure
}

// stage is a part of a run for which the host waits once: uploads, then commands, then downloads.
// Every stage but the last is followed by a step on the host.
type stage struct {
	uploads, downloads []ir.ID
	batch

	hostStep    int
	hostKernel  backend.Kernel // nil for a call
	hostOutputs []ir.ID
}

// batch is a list of commands that are queued together, and can be replayed as one CUDA graph.
type batch struct {
	commands  []command
	residents []ir.ID // the resident values that the commands use
}

func (e *executable) Plan() *plan.Plan     { return e.plan }
func (e *executable) FallbackSteps() []int { return e.fallbackSteps }
func (e *executable) ArenaBytes() int64    { return e.arenaSize }

// compile plans and assembles a job. A Convolve that is too large for the kernels falls back on the host, which may lack it too.
// The job is then planned again with its convolutions decomposed, since every host can run their parts.
func (d *Device) compile(job backend.Job, features Features) (*executable, error) {
	peak := func(p *plan.Plan) int64 {
		e, err := d.assemble(job, features, p)
		if err != nil {
			return 0 // so that this plan is chosen, and the error is met again below
		}
		return e.plan.PeakBytes
	}
	options := plan.Options{Target: d.Capabilities(), Fits: fits, Budget: job.Budget, Peak: peak}
	e, err := d.assemble(job, features, plan.Make(job.Program, options))
	if errors.Is(err, errors.ErrUnsupported) && job.HostFallback {
		options.Target.Lacks[ir.KindConvolve] = true
		return d.assemble(job, features, plan.Make(job.Program, options))
	}
	return e, err
}

// assemble turns a plan, which it does not change, into an executable.
func (d *Device) assemble(job backend.Job, features Features, p *plan.Plan) (*executable, error) {
	e := &executable{device: d, plan: new(*p), replays: features.Replay, resident: setOf(job.Resident), stages: []*stage{{}}}
	out := &emitter{Program: &ir.Program{Values: slices.Clip(p.Values)}, useBLAS: features.BLAS, fast: job.Fast}
	out.status = out.Add(ir.Value{Type: ir.Int32, Len: 1, External: true})
	newer := map[ir.ID]bool{} // the values that the device has written since the host last had them
	var err error
	for i := 0; i < len(p.Steps) && err == nil; i++ {
		err = out.emit(i, &p.Steps[i].Instr)
		if errors.Is(err, errors.ErrUnsupported) && job.HostFallback {
			e.lastStage().batch = e.takeBatch(out)
			err = e.addHostStep(i, job.Fast, newer)
			continue
		}
		for _, v := range p.Steps[i].Out {
			newer[v.Value] = true
		}
	}
	e.lastStage().batch, e.lastStage().downloads = e.takeBatch(out), e.lackedByHost(job.Download, newer)
	for i := 0; i < len(job.Commit) && err == nil; i++ {
		err = out.emit(backend.NoStep, &job.Commit[i])
	}
	if err != nil {
		return nil, fmt.Errorf("cuda: %s: %w", d.Memory.Name(), err)
	}
	e.commit = e.takeBatch(out)
	e.status, e.failures, e.plan.Values = out.status, out.failures, out.Values
	e.addTransfers()
	e.layOutArena()
	e.sortTransfers()
	e.plan.PeakBytes = e.arenaSize + e.peakOnHost()
	return e, nil
}

func (e *executable) lastStage() *stage { return e.stages[len(e.stages)-1] }

// takeBatch moves the commands that have been emitted so far to a batch.
func (e *executable) takeBatch(out *emitter) batch {
	b := batch{commands: out.commands}
	out.commands = nil
	for _, c := range b.commands {
		for _, link := range c.links {
			if e.replays && e.resident[link.value] {
				b.residents = append(b.residents, link.value)
			}
		}
	}
	b.residents = e.stored(b.residents)
	return b
}

// addHostStep ends the last stage with a step on the host, and begins the next, which uploads that step's outputs.
// The step may keep a part of an external output, or add to it, so it needs that as it does an input.
func (e *executable) addHostStep(step int, fast bool, newer map[ir.ID]bool) (err error) {
	s, in := e.lastStage(), &e.plan.Steps[step].Instr
	s.hostStep, s.hostOutputs = step, e.stored(valuesOf(in.Out))
	updated := slices.DeleteFunc(valuesOf(in.Out), func(id ir.ID) bool { return !e.plan.Values[id].External })
	s.downloads = e.lackedByHost(append(updated, valuesOf(in.In)...), newer)
	for _, id := range s.downloads {
		delete(newer, id)
	}
	e.stages = append(e.stages, &stage{uploads: slices.Clone(s.hostOutputs)})
	e.fallbackSteps = append(e.fallbackSteps, step)
	if in.Op.Kind() != ir.KindCall {
		host := e.device.Host
		host.Fast = fast
		s.hostKernel, err = host.Prepare(e.plan.Values, in)
	}
	return err
}

// lackedByHost returns those of the values that the host must download before it reads them: all but its own that are up to date.
func (e *executable) lackedByHost(ids []ir.ID, newer map[ir.ID]bool) []ir.ID {
	return slices.DeleteFunc(e.stored(ids), func(id ir.ID) bool { return e.isBoundOnHost(id) && !newer[id] })
}

// addTransfers has the first stage upload the external values of the host that commands use. That includes outputs, which may be
// read or written only in part. The status is uploaded as zero, and is downloaded by each stage that may write to it.
func (e *executable) addTransfers() {
	first := e.stages[0]
	for _, s := range e.stages {
		for _, c := range s.commands {
			for _, link := range c.links {
				if e.isBoundOnHost(link.value) {
					first.uploads = append(first.uploads, link.value)
				}
				if link.value == e.status {
					s.downloads = append(s.downloads, e.status)
				}
			}
		}
		s.downloads = e.stored(s.downloads)
	}
	for _, c := range e.commit.commands {
		for _, link := range c.links {
			if e.isBoundOnHost(link.value) {
				first.uploads = append(first.uploads, link.value)
			}
		}
	}
	first.uploads = e.stored(first.uploads)
}

// sortTransfers puts each stage's uploads and downloads in the arena's order, so that neighbours can share a copy.
func (e *executable) sortTransfers() {
	byOffset := func(a, b ir.ID) int { return cmp.Compare(e.offsets[a], e.offsets[b]) }
	for _, s := range e.stages {
		slices.SortFunc(s.uploads, byOffset)
		slices.SortFunc(s.downloads, byOffset)
	}
}

// peakOnHost returns the most that a run allocates on the host at once.
func (e *executable) peakOnHost() (peak int64) {
	for _, s := range e.stages {
		var bytes int64
		for _, id := range e.stored(slices.Concat(s.downloads, s.hostOutputs)) {
			if !e.isBoundOnHost(id) {
				bytes += e.plan.Values[id].Bytes()
			}
		}
		peak = max(peak, bytes)
	}
	return peak
}

// isBoundOnHost reports whether id is an external value that lies in the host's memory.
func (e *executable) isBoundOnHost(id ir.ID) bool {
	return e.plan.Values[id].External && !e.resident[id]
}

// stored returns those of the values that take memory, in order and each once.
func (e *executable) stored(ids []ir.ID) []ir.ID {
	isEmpty := func(id ir.ID) bool { return e.plan.Values[id].Bytes() == 0 }
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), isEmpty)
}

func valuesOf(views []ir.View) (ids []ir.ID) {
	for _, v := range views {
		ids = append(ids, v.Value)
	}
	return ids
}

func setOf(ids []ir.ID) map[ir.ID]bool {
	set := make(map[ir.ID]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}
