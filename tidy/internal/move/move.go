// Package move takes the values and gradients of variables from one device to another, for graph.Move.
package move

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
	"github.com/tensortidy/tensortidy/tracker"
)

// moving is held through a move, so that nodes which share a tensor agree on its copy.
var moving sync.Mutex

// Variables rebinds the variables' values and gradients on gpu, or on the host if that is nil.
// It makes every copy before it binds any, so after an error nothing has moved.
func Variables(gpu offload.GPU, vars []*G.Node) error {
	moving.Lock()
	defer moving.Unlock()
	m := mover{gpu: gpu, copies: map[G.Value]G.Value{}}
	if err := m.prepare(vars); err != nil {
		for _, c := range m.copies {
			bridge.Discard(c)
		}
		return err
	}
	for _, bind := range m.bindings {
		bind()
	}
	for old, c := range m.copies {
		bridge.NoteMove(old, c)
		bridge.Discard(old)
	}
	return nil
}

// mover holds the copies of a move until all are made.
type mover struct {
	gpu      offload.GPU
	copies   map[G.Value]G.Value // by original
	spans    []span
	bindings []func() // what completes the move; none can fail
}

// span is the memory of a host tensor that is to move.
type span struct {
	from, to uintptr
	node     *G.Node
}

// prepare makes the copies for all the variables.
func (m *mover) prepare(vars []*G.Node) error {
	for _, n := range vars {
		if n == nil {
			return errors.New("a node is nil")
		}
		if !n.IsVar() {
			return fmt.Errorf("%q is no variable", n.Name())
		}
		if err := m.add(n, "weights", n.Value(), stock.Bind); err != nil {
			return fmt.Errorf("%q: %w", n.Name(), err)
		}
		if err := m.addGradient(n); err != nil {
			return fmt.Errorf("the gradient of %q: %w", n.Name(), err)
		}
	}
	slices.SortFunc(m.spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for i := 1; i < len(m.spans); i++ {
		if a, b := m.spans[i-1], m.spans[i]; b.from < a.to {
			return fmt.Errorf("%q and %q are two tensors over one memory, which they would stop sharing: bind one tensor to both", a.node.Name(), b.node.Name())
		}
	}
	return nil
}

// addGradient prepares the move of n's gradient, which is bound to n itself or to the node that computes it.
func (m *mover) addGradient(n *G.Node) error {
	if own := stock.OwnGradient(n); own != nil {
		return m.add(n, "gradients", own, stock.BindGradient)
	}
	if d := n.Deriv(); d != nil && !d.IsVar() && !stock.IsConstant(d) && bridge.Err(d.Value()) == nil {
		return m.add(d, "gradients", d.Value(), stock.Bind)
	}
	return nil
}

// add prepares the move of v, which bind gives to n. It reuses a copy that an earlier move made.
func (m *mover) add(n *G.Node, purpose string, v G.Value, bind func(*G.Node, G.Value)) error {
	v, err := bridge.FollowMoves(v)
	if err != nil {
		return err
	}
	_, isScalar := v.(G.Scalar)
	if isScalar || m.gpu == nil && offload.Where(v) == nil && v == n.Value() {
		return nil
	}
	if err := bridge.CheckCurrent(v); err != nil {
		return err
	}
	if offload.Where(v) != m.gpu {
		if err := m.copy(n, purpose, v); err != nil {
			return err
		}
		v = m.copies[v]
	} else if h, ok := v.(tracker.Holder); ok {
		m.bindings = append(m.bindings, h.Buffer().Keep)
	}
	m.bindings = append(m.bindings, func() { bind(n, v) })
	return nil
}

// copy makes a copy of v on the destination, unless this move has one already.
func (m *mover) copy(n *G.Node, purpose string, v G.Value) error {
	if _, ok := v.(tensor.Tensor); !ok || bridge.HeaderOf(v) == nil {
		return fmt.Errorf("a %T cannot go to a GPU", v)
	}
	if m.copies[v] != nil {
		return nil
	}
	if view, ok := v.(tensor.View); ok && view.IsView() {
		return errors.New("it is a view, which would stop sharing its memory: bind a copy of it")
	}
	c, err := bridge.OnDevice(purpose, v, m.gpu)
	if err != nil {
		return err
	}
	if d, ok := v.(*tensor.Dense); ok {
		start := uintptr(engine.Data(d))
		m.spans = append(m.spans, span{start, start + uintptr(len(d.Raw)), n})
	}
	m.copies[v] = c
	return nil
}
