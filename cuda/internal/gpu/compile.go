package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
)

// leg is a part of a run for which the host waits once: copies up, commands, and copies down.
type leg struct {
	up, down []ir.ID
	batch

	// Every leg but the last ends in a step on the host.
	step   int
	kernel backend.Kernel
	out    []ir.ID
}

func (d *Device) compile(job backend.Job, means Means) (*runner, error) {
	r, err := d.assemble(job, means, plan.Make(job.Program, plan.Options{Target: d.Capabilities(), Fits: fits, Budget: job.Budget, Peak: func(p *plan.Plan) int64 {
		r, err := d.assemble(job, means, p)
		if err != nil {
			return 0 // so that this plan is chosen, and fails again
		}
		return r.plan.PeakBytes
	}}))
	if err == nil && means.Replay {
		r.recordings = new(recordings)
		r.eachBatch(func(b *batch) { b.prepareReplay(r) })
		runtime.AddCleanup(r, d.forgetLater, r.recordings)
	}
	return r, err
}

// assemble gives the runner a copy of the plan, with the scratch among its values and its own peak.
func (d *Device) assemble(job backend.Job, means Means, p *plan.Plan) (*runner, error) {
	planned := new(*p)
	e := &emitter{Program: &ir.Program{Values: slices.Clip(planned.Values)}, useBLAS: means.BLAS, fast: job.Fast}
	e.status = e.Add(ir.Value{Type: ir.Int32, Len: 1, External: true})
	r := &runner{device: d, plan: planned, status: e.status, resident: make(map[ir.ID]bool, len(job.Resident)), legs: []*leg{{}}}
	for _, id := range job.Resident {
		r.resident[id] = true
	}
	for i := range planned.Steps {
		in := &planned.Steps[i].Instr
		err := e.emit(i, in)
		if errors.Is(err, errors.ErrUnsupported) && job.Host != nil {
			r.legs[len(r.legs)-1].commands, e.commands = e.commands, nil
			err = r.leaveToHost(job, i, in)
		}
		if err != nil {
			return nil, fmt.Errorf("cuda: %s: %w", d.Memory.Name(), err)
		}
	}
	last := r.legs[len(r.legs)-1]
	last.commands, e.commands = e.commands, nil
	last.down = r.stored(job.Download)
	for i := range job.Commit {
		if err := e.emit(backend.NoStep, &job.Commit[i]); err != nil {
			return nil, fmt.Errorf("cuda: %s: %w", d.Memory.Name(), err)
		}
	}
	r.commit.commands, r.failures, planned.Values = e.commands, e.failures, e.Values
	r.findUploads()
	r.layOut()
	return r, nil
}

func (r *runner) eachBatch(visit func(*batch)) {
	for _, l := range r.legs {
		visit(&l.batch)
	}
	visit(&r.commit)
}

// stored returns each of the values that take memory, once.
func (r *runner) stored(ids []ir.ID) []ir.ID {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id ir.ID) bool { return r.plan.Values[id].Bytes() == 0 })
}

// comesFromHost reports whether id is an external value that lies there.
func (r *runner) comesFromHost(id ir.ID) bool { return r.plan.Values[id].External && !r.resident[id] }

func valuesOf(views []ir.View) (ids []ir.ID) {
	for _, v := range views {
		ids = append(ids, v.Value)
	}
	return ids
}

// leaveToHost ends the last leg with a step, and begins the next.
func (r *runner) leaveToHost(job backend.Job, step int, in *ir.Instr) (err error) {
	l := r.legs[len(r.legs)-1]
	l.step, l.down, l.out = step, slices.DeleteFunc(r.stored(valuesOf(in.In)), r.comesFromHost), r.stored(valuesOf(in.Out))
	if _, calls := in.Op.(ir.Call); calls {
		l.kernel = job.Call(in)
	} else if l.kernel, err = job.Host.Prepare(r.plan.Values, in); err != nil {
		return err
	}
	r.legs, r.onHost = append(r.legs, &leg{up: slices.Clone(l.out)}), append(r.onHost, step)
	return nil
}

// findUploads has the first leg take up the host's values that a command reads. The status
// goes up as zero, and comes down with each leg that may write to it.
func (r *runner) findUploads() {
	first := r.legs[0]
	for _, l := range r.legs {
		for _, c := range l.commands {
			for _, link := range c.links {
				if r.comesFromHost(link.value) {
					first.up = append(first.up, link.value)
				}
				if link.value == r.status {
					l.down = append(l.down, r.status)
				}
			}
		}
		l.down = r.stored(l.down)
	}
	first.up = r.stored(first.up)
}

// layOut places every value that is not resident in the arena.
func (r *runner) layOut() {
	rooms, forBLAS := r.lives()

	// Tiny values that the host writes or reads lie side by side for the whole run, so that one copy takes them all.
	const tiny = 128
	var front int64
	placed := map[*room]bool{nil: true}
	for _, id := range slices.Concat(r.legs[0].up, r.legs[len(r.legs)-1].down) {
		if room := rooms[id]; !placed[room] && room.size <= tiny && !forBLAS[room] {
			room.offset, front, placed[room] = front, front+over(room.size, word)*word, true
		}
	}
	var rest []*room
	for _, room := range rooms {
		if !placed[room] {
			rest, placed[room] = append(rest, room), true
		}
	}
	r.arenaSize = pack(rest, front)
	r.offsets = make([]int64, len(rooms))
	for id, room := range rooms {
		if room != nil {
			r.offsets[id] = room.offset
		}
	}

	var onHost int64
	for _, l := range r.legs {
		var bytes int64
		for _, id := range slices.Concat(l.down, l.out) {
			if id != r.status {
				bytes += r.plan.Values[id].Bytes()
			}
		}
		onHost = max(onHost, bytes)
		for _, ids := range [][]ir.ID{l.up, l.down} {
			slices.SortFunc(ids, func(a, b ir.ID) int { return cmp.Compare(r.offsets[a], r.offsets[b]) })
		}
	}
	r.plan.PeakBytes = r.arenaSize + onHost
}

// lives returns each value's room, or nil if it needs none. One that is written over another shares that one's.
func (r *runner) lives() (rooms []*room, forBLAS map[*room]bool) {
	rooms, forBLAS = make([]*room, len(r.plan.Values)), map[*room]bool{}
	heirOf := map[ir.ID]ir.ID{}
	for _, s := range r.plan.Steps {
		for _, l := range s.Reuses {
			heirOf[l.To] = l.From
		}
	}
	now := 0
	use := func(ids ...ir.ID) {
		for _, id := range ids {
			if r.resident[id] {
				continue
			}
			if from, inherits := heirOf[id]; inherits && rooms[id] == nil {
				rooms[id] = rooms[from]
			}
			if rooms[id] == nil {
				rooms[id] = &room{size: r.plan.Values[id].Bytes(), first: now}
			}
			rooms[id].last = now
		}
	}
	for _, l := range r.legs {
		use(l.up...)
		for _, c := range l.commands {
			now++
			for _, link := range c.links {
				if use(link.value); c.gemm != nil {
					forBLAS[rooms[link.value]] = true
				}
			}
		}
		use(l.down...)
		now++
	}
	now = math.MaxInt
	use(r.stored(r.plan.Results)...)
	return rooms, forBLAS
}
