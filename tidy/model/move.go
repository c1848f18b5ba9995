package model

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// Move takes the weights to d, which may be the host, with the gradients and the solvers' state of their trainers. Their functions and
// trainers then run there. Tensors of another type than the weights' stay on the host. After an error nothing has moved.
//
// A tensor that is unchanged since [Open] goes to a GPU when a run first needs it, and stays in 16 bits if it was.
func (w *Weights) Move(d graph.Device) error {
	gpu, err := offload.GPUOf(d)
	if err != nil {
		return failure("Move", err)
	}
	return w.use("Move", func() error {
		return w.changing(func() error { return w.moveTo(gpu) })
	})
}

// moveTo is Move for a caller that holds writing and mu.
func (w *store) moveTo(gpu offload.GPU) error {
	m := mover{to: gpu}
	for _, e := range w.entries {
		if e.value != nil && e.source == nil && w.placeOf(e.Form, gpu) != offload.Where(e.value) {
			m.add(purposeWeights, &e.value, e.isShared)
		}
	}
	for _, t := range w.liveTrainers() {
		for _, p := range t.parameters {
			m.add(purposeGradients, &p.gradient, p.group.isCustom)
			for i := range p.state {
				m.add(purposeSolver, &p.state[i], false)
			}
		}
	}
	if m.finish() != nil || w.gpu == gpu {
		return m.err
	}
	w.gpu = gpu
	for _, e := range w.entries {
		if e.source != nil { // the next run that needs it fetches it
			e.free()
			e.releasePages()
		}
	}
	return nil
}

// mover holds the copies of a move until all are made. It keeps the first error.
type mover struct {
	to    offload.GPU
	moves []move
	err   error
}

type move struct {
	place    *G.Value
	copy     G.Value
	isShared bool // the user may hold the original, so on the host it is left to the collector
}

// add copies the tensor in a place, unless there is none or it is on the device already.
func (m *mover) add(purpose string, place *G.Value, isShared bool) {
	if m.err != nil || *place == nil || offload.Where(*place) == m.to {
		return
	}
	var c G.Value
	if m.err = bridge.Err(*place); m.err == nil {
		c, m.err = newTensor(purpose, bridge.Form{Dtype: (*place).Dtype(), Shape: (*place).Shape()}, m.to)
	}
	if m.err == nil {
		m.moves, m.err = append(m.moves, move{place, c, isShared}), copyValue(c, *place)
	}
}

// finish replaces the originals with the copies, or after an error frees the copies.
func (m *mover) finish() error {
	for _, move := range m.moves {
		if m.err != nil {
			free(move.copy)
			continue
		}
		if !move.isShared || offload.Where(*move.place) != nil {
			free(*move.place)
		}
		*move.place = move.copy
	}
	return m.err
}
