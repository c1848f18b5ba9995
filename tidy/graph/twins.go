package graph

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

// twins are the host's copies of those. Each lasts as long as its tensor, since a solver may keep its state by them.
var twins weakmap.Map[byte, G.Value]

// standIn is an entry of a model that is no node, with twins for its tensors.
type standIn struct{ value, gradient G.Value }

func (s *standIn) Value() G.Value         { return s.value }
func (s *standIn) Grad() (G.Value, error) { return s.gradient, nil }

// swap is a twin in the place of its tensor.
type swap struct {
	original G.Value
	get      func() G.Value
	set      func(G.Value)
}

// stepThroughCopies is stepOwn, with twins in the model for the length of the step.
func stepThroughCopies(scope *tracker.Scope, s G.Solver, model []G.ValueGrad, entries []entry) error {
	var swaps []swap
	defer func() {
		for _, w := range swaps {
			w.set(w.original)
		}
	}()
	seen := model
	for i := range entries {
		e := &entries[i]
		if offload.Where(e.weight) == nil && offload.Where(e.gradient) == nil {
			continue
		}
		if &seen[0] == &model[0] {
			seen = append([]G.ValueGrad(nil), model...)
		}
		places := placesOf(&seen[i], *e)
		for j, v := range [...]*G.Value{&e.weight, &e.gradient} {
			if offload.Where(*v) == nil {
				continue
			}
			twin, err := twinOf(*v)
			if err != nil {
				return entryError(model, i, err)
			}
			places[j].set(twin)
			*v, swaps = twin, append(swaps, places[j])
		}
	}
	if err := stepOwn(scope, s, seen, entries); err != nil {
		return err
	}
	var originals []G.Value
	became := map[G.Value]G.Value{}
	for _, w := range swaps {
		v := w.get() // the solver may have bound another
		if bridge.Defect(v) != nil || v.Dtype() != w.original.Dtype() || !ir.Congruent(v.Shape(), w.original.Shape()) {
			return errors.New("graph: Step: the solver replaced a tensor of a GPU with one of another shape or type")
		}
		if other := became[w.original]; other != nil && other != v {
			return errors.New("graph: Step: the solver bound different tensors to two nodes that share one on a GPU: list that weight once, or change it in place")
		}
		originals, became[w.original] = append(originals, w.original), v
	}
	for _, w := range swaps {
		if err := bridge.Transfer(w.original, w.get()); err != nil {
			return fmt.Errorf("graph: Step: %w", bridge.Invalidate(err, "stepped", originals...))
		}
	}
	return nil
}

// placesOf returns where an entry has its weight and its gradient. It replaces one that is no node.
func placesOf(vg *G.ValueGrad, e entry) [2]swap {
	boundTo := func(n *G.Node, v G.Value) swap { return swap{v, n.Value, func(v G.Value) { stock.Bind(n, v) }} }
	n, isNode := (*vg).(*G.Node)
	switch {
	case !isNode:
		in := func(field *G.Value) swap {
			return swap{*field, func() G.Value { return *field }, func(v G.Value) { *field = v }}
		}
		s := &standIn{e.weight, e.gradient}
		*vg = s
		return [2]swap{in(&s.value), in(&s.gradient)}
	case stock.OwnGradient(n) == nil:
		return [2]swap{boundTo(n, e.weight), boundTo(n.Deriv(), e.gradient)}
	}
	return [2]swap{boundTo(n, e.weight), {e.gradient, func() G.Value { return stock.OwnGradient(n) }, func(v G.Value) { stock.BindGradient(n, v) }}}
}

func twinOf(v G.Value) (G.Value, error) {
	twin := twins.Get(bridge.HeaderOf(v))
	if *twin == nil || !takes(*twin, bridge.LayoutOf(v).Form, slices.Equal) {
		*twin = bridge.Untracked(bridge.LayoutOf(v).Form)
	}
	return *twin, bridge.Transfer(*twin, v)
}
