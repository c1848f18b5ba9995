package graph

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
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

// Device is a *cuda.Device: a GPU, or the host.
type Device interface {
	offload.Device
	Name() string
}

func gpuOf(d Device) (offload.GPU, error) {
	if v := reflect.ValueOf(d); d == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("graph: the device is nil: check the error of cuda.Open")
	}
	return offload.Behind(d), nil
}

// moving is held through a Move.
var moving sync.Mutex

// Move rebinds the variables' values and gradients on d, where they belong to no scope. A solver's
// state follows at its next [Step]. Scalars stay on the host. After an error nothing has moved.
//
// Nodes that held one tensor hold one again once each has been moved, in one call or several. Until
// then, a run or a step that meets the tensor that was left behind fails. One that is left on a GPU is freed.
func Move(d Device, vars ...*G.Node) error {
	gpu, err := gpuOf(d)
	if err != nil {
		return err
	}
	moving.Lock()
	defer moving.Unlock()
	m := mover{gpu: gpu, copies: map[G.Value]G.Value{}}
	if err := m.prepare(vars); err != nil {
		for _, c := range m.copies {
			bridge.Discard(c)
		}
		return fmt.Errorf("graph: Move to %s: %w", d.Name(), err)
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

// mover is a Move that has changed nothing yet.
type mover struct {
	gpu      offload.GPU
	copies   map[G.Value]G.Value // by original
	spans    []span
	bindings []func()
}

// span is the memory of a host tensor that is to move.
type span struct {
	from, to uintptr
	node     *G.Node
}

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
		if own := stock.OwnGradient(n); own != nil {
			if err := m.add(n, "gradients", own, stock.BindGradient); err != nil {
				return fmt.Errorf("the gradient of %q: %w", n.Name(), err)
			}
		} else if held := n.Deriv(); held != nil && !held.IsVar() && !stock.IsConstant(held) && bridge.Defect(held.Value()) == nil {
			if err := m.add(held, "gradients", held.Value(), stock.Bind); err != nil {
				return fmt.Errorf("the gradient of %q: %w", n.Name(), err)
			}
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

func (m *mover) add(n *G.Node, purpose string, v G.Value, bind func(*G.Node, G.Value)) error {
	if later := bridge.Successor(v); later != nil {
		if bridge.WasRefilled(v) {
			return bridge.ErrRefilled
		}
		v = later
	}
	_, isScalar := v.(G.Scalar)
	if isScalar || m.gpu == nil && offload.Where(v) == nil && v == n.Value() {
		return nil
	}
	if err := bridge.Check(v); err != nil {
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
