package gpu

import (
	"encoding/binary"
	"errors"
	"runtime"

	"github.com/tensortidy/tensortidy/cuda/internal/caching"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/cpu/host"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/tracker"
)

// runner is a backend.Compiled.
type runner struct {
	device *Device
	plan   *plan.Plan
	onHost []int

	legs       []*leg
	commit     batch
	recordings *recordings // nil if it does not replay

	resident  map[ir.ID]bool
	offsets   []int64 // in the arena, by value
	arenaSize int64

	status   ir.ID
	failures []failure

	// These last for one run.
	arena driver.Pointer
	code  [4]byte
}

func (r *runner) Plan() *plan.Plan { return r.plan }
func (r *runner) OnHost() []int    { return r.onHost }

func (r *runner) Run(fn func() error) error {
	d := r.device
	var buffer tracker.Buffer
	var anchor *tracker.Anchor
	err := d.WhileOpen(func() (err error) {
		if r.arenaSize == 0 {
			return nil
		}
		var block tracker.Block
		if buffer, anchor, block, err = tracker.AllocOn(d.Memory, r.arenaSize); err == nil {
			block.(*caching.Block).Buffer, r.arena = buffer, block.(*caching.Block).Pointer
		}
		return err
	})
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(anchor)
	defer buffer.Dispose() // its next user's work comes after what is queued
	began := false
	err = d.Context.Bind(func() error { began = true; return fn() })
	if !began {
		return d.Memory.Failed("make the context current", err)
	}
	return err
}

func (r *runner) address(memory []backend.Memory, id ir.ID) driver.Pointer {
	if r.resident[id] {
		return driver.Pointer(memory[id].Address)
	}
	return r.arena + driver.Pointer(r.offsets[id])
}

func (r *runner) Compute(memory []backend.Memory, blame func(step int)) error {
	r.code = [4]byte{}
	memory[r.status].Bytes = r.code[:]
	for _, l := range r.legs {
		blame(backend.NoStep)
		if err := r.device.WhileOpen(func() error { return r.travel(l, memory) }); err != nil {
			return err
		}
		if code := binary.LittleEndian.Uint32(r.code[:]); code != 0 {
			blame(r.failures[code-1].step)
			return r.failures[code-1].err
		}
		if l.kernel == nil {
			break
		}
		blame(l.step)
		if err := r.allocate(memory, l.out); err != nil {
			return err
		}
		if err := l.kernel.Run(memory); err != nil {
			return err
		}
		release(memory, l.down)
	}
	return nil
}

// travel takes a leg, up to its step on the host.
func (r *runner) travel(l *leg, memory []backend.Memory) (err error) {
	d := r.device
	if len(l.up)+len(l.down) == 0 {
		return d.queue(r, &l.batch, memory)
	}
	f, err := d.newFerry(max(r.bytesOf(l.up), r.bytesOf(l.down)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.close()) }()
	for _, id := range l.up {
		f.up(r.address(memory, id), memory[id].Bytes[:r.plan.Values[id].Bytes()])
	}
	if release(memory, l.up); f.turn() != nil {
		return nil // close has the error
	}
	if err := r.allocate(memory, l.down); err != nil {
		return err
	}
	if err := d.queue(r, &l.batch, memory); err != nil {
		return err
	}
	for _, id := range l.down {
		f.down(memory[id].Bytes, r.address(memory, id), !r.resident[id])
	}
	return nil
}

func (r *runner) bytesOf(ids []ir.ID) (total int64) {
	for _, id := range ids {
		total += over(r.plan.Values[id].Bytes(), word) * word
	}
	return total
}

// allocate gives values memory on the host.
func (r *runner) allocate(memory []backend.Memory, ids []ir.ID) error {
	for _, id := range ids {
		if id == r.status {
			continue
		}
		m, err := host.Backend{}.Alloc(r.plan.Values[id])
		if err != nil {
			return err
		}
		memory[id].Buffer, memory[id].Bytes = m.Buffer, m.Bytes
	}
	return nil
}

// release undoes allocate, for those of the values that it served.
func release(memory []backend.Memory, ids []ir.ID) {
	for _, id := range ids {
		if m := &memory[id]; m.Buffer != (tracker.Buffer{}) {
			m.Buffer.Dispose()
			m.Buffer, m.Bytes = tracker.Buffer{}, nil
		}
	}
}

func (r *runner) Commit(memory []backend.Memory) error {
	return r.device.WhileOpen(func() error { return r.device.queue(r, &r.commit, memory) })
}

func (r *runner) Close() error { return r.device.forget(r.recordings) }
