package executor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// This file has what a run needs in order to write to the user's memory before its commit: to a cache, and with InPlace to gradients.

// ErrDiscarded is wrapped by the error of a run that had begun to add to the gradients in place.
var ErrDiscarded = errors.New("the gradients since the last step are discarded")

// bindGradients finds or makes the gradients that the run adds to in place.
func (e *Executor) bindGradients() error {
	for i := range e.program.Deliveries {
		if d, to := &e.program.Deliveries[i], &e.destinations[i]; d.IsInPlace {
			e.source = d.Source
			if err := e.find(d, to); err != nil {
				return err
			}
			e.runner.Memory[d.From.View.Value] = bridge.MemoryOf(to.value)
		}
	}
	return nil
}

// noteAdded records which gradients a failed attempt may have added to in place. A new one does not count, since no node has it yet.
func (e *Executor) noteAdded() {
	reached := e.stepsBegun
	if e.Graph.GPU != nil && e.runner.Started {
		reached = len(e.runner.Plan().Steps) // a kernel that finds bad data does not stop the later ones
		if slices.Contains(e.runner.FallbackSteps(), e.runner.Step) {
			reached = e.runner.Step
		}
	}
	isWritten := map[ir.ID]bool{}
	for _, s := range e.runner.Plan().Steps[:reached] {
		for _, out := range s.Out {
			isWritten[out.Value] = true
		}
	}
	for i, d := range e.program.Deliveries {
		if !d.IsInPlace || !isWritten[d.From.View.Value] {
			continue
		}
		if e.added == nil {
			e.added = map[*G.Node]bool{}
		}
		e.added[d.Node] = e.added[d.Node] || e.Graph.Slots != nil || e.destinations[i].value == stock.OwnGradient(d.Node)
	}
}

// discardGradients zeroes every gradient that the machine adds to, after a run that had begun to add has failed with err.
func (e *Executor) discardGradients(err error) error {
	err = fmt.Errorf("%w; %w", err, ErrDiscarded)
	for n := range e.Graph.Accumulated() {
		if g := stock.OwnGradient(n); bridge.Err(g) == nil {
			_ = bridge.Zero(g) // if that fails, so does every later use of g
		}
	}
	return err
}

// extent is the memory of an external value, on the host or a GPU.
type extent struct {
	start, end uint64
	onGPU      bool
	isWritten  bool
	source     ir.Source
	node       *G.Node // if it is that node's gradient
}

// checkOverlaps refuses a run in which a value that is written in place shares memory with another external value.
func (e *Executor) checkOverlaps() error {
	all := e.extents[:0]
	add := func(id ir.ID, x extent) {
		memory := e.runner.Memory[id]
		x.start, x.onGPU = cmp.Or(memory.Address, uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory.Bytes))))), memory.Address != 0
		if x.end = x.start + uint64(e.runner.Plan().Values[id].Bytes()); x.end > x.start {
			all = append(all, x)
		}
	}
	for i := range e.program.Inputs {
		in := &e.program.Inputs[i]
		add(in.ID, extent{isWritten: in.IsWritten, source: in.Source})
	}
	for i := range e.program.Deliveries {
		if d := &e.program.Deliveries[i]; d.IsInPlace {
			add(d.From.View.Value, extent{isWritten: true, source: d.Source, node: d.Node})
		}
	}
	slices.SortFunc(all, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	e.extents = all
	for i, a := range all {
		for _, b := range all[i+1:] {
			if b.start >= a.end {
				break
			}
			// Two gradients may be one tensor, since a run only adds to them.
			if a.onGPU == b.onGPU && (a.isWritten || b.isWritten) && (a.node == nil || b.node == nil) {
				e.source = ir.NoSource
				return fmt.Errorf("%s and %s share memory, and the run writes to one of them: give each a tensor of its own", e.nameOf(a), e.nameOf(b))
			}
		}
	}
	return nil
}

func (e *Executor) nameOf(x extent) string {
	if x.node != nil {
		return fmt.Sprintf("the gradient of %q", x.node.Name())
	}
	return fmt.Sprintf("the value of %s,", e.Graph.Label(x.source))
}
