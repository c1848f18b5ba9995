package gpu

import (
	"errors"
	"slices"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// batch is commands that are queued together.
type batch struct {
	commands []command

	// These are for replay.
	residents []ir.ID // those that the commands use
	key       []driver.Pointer
	seen      *history
}

// history is the addresses that a batch has lately run at, newest first. The device's queuing guards it.
type history []*recording

// mostRecordings allows for an arena that moves between a few places, as other tensors come and go.
const mostRecordings = 4

// recording is a batch at one set of addresses: the arena's, and then each resident value's.
// Nothing else in a command ever changes, so its graph is right whenever those are the same.
type recording struct {
	key         []driver.Pointer
	graph       driver.Graph
	runs, after int  // it is captured once it has run so often
	wasBusy     bool // its last capture could not begin
}

// recordings are all of a runner's. They do not reach it, so that its cleanup can have them.
type recordings []*history

func (b *batch) prepareReplay(r *runner) {
	for _, c := range b.commands {
		for _, l := range c.links {
			if r.resident[l.value] {
				b.residents = append(b.residents, l.value)
			}
		}
	}
	b.residents, b.seen = r.stored(b.residents), new(history)
	*r.recordings = append(*r.recordings, b.seen)
}

// queue replays a batch if it can, and otherwise launches its commands one by one.
func (d *Device) queue(r *runner, b *batch, memory []backend.Memory) error {
	if len(b.commands) == 0 {
		return nil
	}
	var ruined error
	defer func() { // without the lock, since a log's handler may do anything
		if ruined != nil {
			gc.Hint("capture-ruined", "a run could not be recorded for replay, so it launches its kernels one by one and tries again later", "error", ruined)
		}
	}()
	d.queuing.Lock()
	defer d.queuing.Unlock()
	launch := func(s driver.Stream) error { return d.launch(r, b, memory, s) }
	if b.seen != nil {
		rec := d.find(r, b, memory)
		if rec.runs++; rec.graph == 0 && rec.runs > rec.after {
			ruined = d.capture(rec, launch)
		}
		if rec.graph != 0 {
			return d.Memory.Failed("replay its kernels", d.compute.Replay(rec.graph, d.Stream))
		}
	}
	return d.Memory.Failed("launch a kernel", launch(d.Stream))
}

func (d *Device) launch(r *runner, b *batch, memory []backend.Memory, s driver.Stream) (err error) {
	for i := 0; i < len(b.commands) && err == nil; i++ {
		c := &b.commands[i]
		for _, l := range c.links {
			*l.field = r.address(memory, l.value) + driver.Pointer(l.offset)
		}
		if c.gemm != nil {
			err = d.blas.Gemm(c.gemm, s)
		} else {
			err = d.compute.Start(int(c.kernel), c.blocks, c.params, s)
		}
	}
	return err
}

// find returns the recording for the present addresses. A new one is not captured until they come again.
func (d *Device) find(r *runner, b *batch, memory []backend.Memory) *recording {
	b.key = append(b.key[:0], r.arena)
	for _, id := range b.residents {
		b.key = append(b.key, driver.Pointer(memory[id].Address))
	}
	seen := *b.seen
	i := slices.IndexFunc(seen, func(rec *recording) bool { return slices.Equal(rec.key, b.key) })
	if i < 0 {
		if len(seen) == mostRecordings {
			_ = d.destroy(seen[mostRecordings-1]) // if that fails, the device still has it for its Close
			seen = seen[:mostRecordings-1]
		}
		i, seen = len(seen), append(seen, &recording{key: slices.Clone(b.key), after: 1})
	}
	rec := seen[i]
	copy(seen[1:], seen[:i])
	seen[0], *b.seen = rec, seen
	return rec
}

// capture waits twice as long after each failure.
func (d *Device) capture(rec *recording, launch func(driver.Stream) error) error {
	graph, err := d.compute.Capture(launch)
	rec.wasBusy = errors.Is(err, driver.ErrBusy)
	switch {
	case rec.wasBusy:
		return nil
	case err != nil:
		rec.after = 2 * rec.runs
		return err
	}
	rec.graph, d.graphs[graph] = graph, struct{}{}
	return nil
}

func (d *Device) destroy(rec *recording) error {
	if rec.graph == 0 {
		return nil
	}
	err := d.compute.DestroyGraph(rec.graph)
	if err == nil {
		delete(d.graphs, rec.graph)
	}
	return err
}

// forget destroys a runner's graphs. A device that has closed has done so already.
func (d *Device) forget(all *recordings) (err error) {
	if all == nil {
		return nil
	}
	_ = d.WhileOpen(func() error {
		d.queuing.Lock()
		defer d.queuing.Unlock()
		for _, seen := range *all {
			for _, rec := range *seen {
				if rec.graph != 0 {
					err = errors.Join(err, d.Context.Bind(func() error { return d.destroy(rec) }))
				}
			}
			*seen = nil
		}
		return nil
	})
	return d.Memory.Failed("destroy a graph", err)
}

func (d *Device) forgetLater(all *recordings) {
	if err := d.forget(all); err != nil {
		logs.Get().Error("cuda: cannot clean up after a machine", "error", err)
	}
}
