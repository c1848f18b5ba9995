package gpu

import (
	"encoding/binary"
	"errors"
	"runtime"
	"slices"

	"github.com/tensortidy/tensortidy/cuda/internal/caching"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/tracker"
)

// runState is what the device keeps for one backend.Runner, as its DeviceState.
type runState struct {
	*executable
	*backend.Runner
	recordings recordings
	addresses  []driver.Pointer // scratch for finding a recording

	// These last for one run.
	arena      driver.Pointer
	statusCode [4]byte
}

// stateOf returns the runner's state, which it makes for the first run.
func (e *executable) stateOf(runner *backend.Runner) *runState {
	if runner.DeviceState == nil {
		r := &runState{executable: e, Runner: runner}
		if e.replays {
			r.recordings = recordings{}
			runtime.AddCleanup(r, e.device.cleanUp, r.recordings)
		}
		runner.DeviceState = r
	}
	return runner.DeviceState.(*runState)
}

// Close destroys the runner's CUDA graphs.
func (r *runState) Close() error { return r.device.destroyAll(r.recordings) }

// Execute allocates the arena as a buffer of the innermost scope, and runs the stages and the commit in it.
func (e *executable) Execute(runner *backend.Runner) error {
	end, err := runner.Hooks.Begin(backend.NoStep)
	if err != nil {
		return err
	}
	defer end()
	d, r := e.device, e.stateOf(runner)
	var buffer tracker.Buffer
	var anchor *tracker.Anchor
	err = d.WhileOpen(func() (err error) {
		if e.arenaSize == 0 {
			return nil
		}
		var block tracker.Block
		buffer, anchor, block, err = tracker.AllocOn(d.Memory, e.arenaSize)
		if err == nil {
			block.(*caching.Block).Buffer, r.arena = buffer, block.(*caching.Block).Pointer
		}
		return err
	})
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(anchor)
	defer buffer.Dispose() // work may still be queued, but the memory's next user queues its own after that
	isCurrent := false
	err = d.Context.Bind(func() error {
		isCurrent = true
		return r.run()
	})
	if !isCurrent {
		return d.Memory.Failed("make the context current", err)
	}
	return err
}

// run runs the stages, with the host's steps between them, and then the commit.
func (r *runState) run() error {
	r.statusCode = [4]byte{}
	r.Memory[r.status].Bytes = r.statusCode[:]
	for _, s := range r.stages {
		if err := r.device.WhileOpen(func() error { return r.runStage(s) }); err != nil {
			return err
		}
		if code := binary.LittleEndian.Uint32(r.statusCode[:]); code != 0 {
			r.Step = r.failures[code-1].step
			return r.failures[code-1].err
		}
		if s == r.lastStage() {
			break
		}
		r.Step = s.hostStep
		if err := r.allocateOnHost(s.hostOutputs); err != nil {
			return err
		}
		if err := r.RunOnHost(s.hostStep, s.hostKernel); err != nil {
			return err
		}
		for _, id := range s.downloads {
			if !slices.Contains(s.hostOutputs, id) { // those are still to be uploaded
				r.Memory[id].Free()
			}
		}
		r.Step = backend.NoStep
	}
	if err := r.Hooks.BeforeCommit(); err != nil {
		return err
	}
	return r.device.WhileOpen(func() error { return r.queue(&r.commit) })
}

// runStage uploads, queues the commands and downloads. It waits for the device unless there is nothing to transfer.
func (r *runState) runStage(s *stage) (err error) {
	if len(s.uploads)+len(s.downloads) == 0 {
		return r.queue(&s.batch)
	}
	t, err := r.device.newTransfer(max(r.stagedBytes(s.uploads), r.stagedBytes(s.downloads)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.close()) }()
	for _, id := range s.uploads {
		t.upload(r.address(id), r.Memory[id].Bytes[:r.plan.Values[id].Bytes()])
	}
	r.freeOnHost(s.uploads)
	if t.endUploads() != nil {
		return nil // close returns the error
	}
	if err := r.allocateOnHost(s.downloads); err != nil {
		return err
	}
	if err := r.queue(&s.batch); err != nil {
		return err
	}
	for _, id := range s.downloads {
		t.download(r.Memory[id].Bytes[:r.plan.Values[id].Bytes()], r.address(id), !r.resident[id])
	}
	return nil
}

// address returns where a value lies on the device during this run.
func (r *runState) address(id ir.ID) driver.Pointer {
	if r.resident[id] {
		return driver.Pointer(r.Memory[id].Address)
	}
	return r.arena + driver.Pointer(r.offsets[id])
}

// stagedBytes returns how much of a staging buffer the values take.
func (r *runState) stagedBytes(ids []ir.ID) (total int64) {
	for _, id := range ids {
		total += ceilDiv(r.plan.Values[id].Bytes(), word) * word
	}
	return total
}

// allocateOnHost gives host memory to those of the values that the caller has not bound there, and that have none yet.
func (r *runState) allocateOnHost(ids []ir.ID) (err error) {
	for _, id := range ids {
		if err == nil && !r.isBoundOnHost(id) && r.Memory[id].Buffer == (tracker.Buffer{}) {
			err = r.Memory[id].Alloc(r.plan.Values[id])
		}
	}
	return err
}

func (r *runState) freeOnHost(ids []ir.ID) {
	for _, id := range ids {
		r.Memory[id].Free()
	}
}
