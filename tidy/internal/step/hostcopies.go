package step

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/weakmap"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
	"github.com/tensortidy/tensortidy/tracker"
)

// This file lets a user's solver step tensors that are on a GPU.

// hostCopies has the host's copy of each such tensor. A copy lasts as long as its tensor, since a solver may use it as the key of its state.
var hostCopies weakmap.Map[byte, G.Value]

// plainEntry stands in for an entry of a model that is not a node, so that it can be given host copies.
type plainEntry struct{ value, gradient G.Value }

func (s *plainEntry) Value() G.Value         { return s.value }
func (s *plainEntry) Grad() (G.Value, error) { return s.gradient, nil }

// slot is a place in a model that holds a tensor, with the tensor that it held before the step.
type slot struct {
	original G.Value
	get      func() G.Value
	set      func(G.Value)
}

// stepOnHostCopies calls the solver's Step with a host copy in place of each tensor on a GPU, and then uploads the copies.
func stepOnHostCopies(scope *tracker.Scope, s G.Solver, model []G.ValueGrad, entries []entry) error {
	var replaced []slot
	defer func() {
		for _, at := range replaced {
			at.set(at.original)
		}
	}()
	onHost := model
	for i := range entries {
		e := &entries[i]
		if offload.Where(e.weight) == nil && offload.Where(e.gradient) == nil {
			continue
		}
		if &onHost[0] == &model[0] {
			onHost = append([]G.ValueGrad(nil), model...)
		}
		slots := slotsOf(&onHost[i], *e)
		for j, v := range [...]*G.Value{&e.weight, &e.gradient} {
			if offload.Where(*v) == nil {
				continue
			}
			hostCopy, err := hostCopyOf(*v)
			if err != nil {
				return entryError(model, i, err)
			}
			slots[j].set(hostCopy)
			*v, replaced = hostCopy, append(replaced, slots[j])
		}
	}
	if err := callSolver(scope, s, onHost, entries); err != nil {
		return err
	}
	var originals []G.Value
	stepped := map[G.Value]G.Value{}
	for _, at := range replaced {
		v := at.get() // the solver may have bound another
		if bridge.Err(v) != nil || v.Dtype() != at.original.Dtype() || !ir.Congruent(v.Shape(), at.original.Shape()) {
			return errors.New("graph: Step: the solver replaced a tensor of a GPU with one of another shape or type")
		}
		if other := stepped[at.original]; other != nil && other != v {
			return errors.New("graph: Step: the solver bound different tensors to two nodes that share one on a GPU: list that weight once, or change it in place")
		}
		originals, stepped[at.original] = append(originals, at.original), v
	}
	for _, at := range replaced {
		if err := bridge.Transfer(at.original, at.get()); err != nil {
			return fmt.Errorf("graph: Step: %w", bridge.Invalidate(err, "stepped", originals...))
		}
	}
	return nil
}

// slotsOf returns where an entry holds its weight and its gradient. It replaces an entry that is not a node with a plainEntry.
func slotsOf(vg *G.ValueGrad, e entry) [2]slot {
	boundTo := func(n *G.Node, v G.Value) slot { return slot{v, n.Value, func(v G.Value) { stock.Bind(n, v) }} }
	n, isNode := (*vg).(*G.Node)
	switch {
	case !isNode:
		in := func(field *G.Value) slot {
			return slot{*field, func() G.Value { return *field }, func(v G.Value) { *field = v }}
		}
		s := &plainEntry{e.weight, e.gradient}
		*vg = s
		return [2]slot{in(&s.value), in(&s.gradient)}
	case stock.OwnGradient(n) == nil:
		return [2]slot{boundTo(n, e.weight), boundTo(n.Deriv(), e.gradient)}
	}
	return [2]slot{boundTo(n, e.weight), {e.gradient, func() G.Value { return stock.OwnGradient(n) }, func(v G.Value) { stock.BindGradient(n, v) }}}
}

// hostCopyOf downloads v to its host copy.
func hostCopyOf(v G.Value) (G.Value, error) {
	hostCopy := hostCopies.Get(bridge.HeaderOf(v))
	if *hostCopy == nil || !bridge.CanHold(*hostCopy, bridge.LayoutOf(v).Form, slices.Equal) {
		*hostCopy = bridge.Untracked(bridge.LayoutOf(v).Form)
	}
	return *hostCopy, bridge.Transfer(*hostCopy, v)
}
