package model

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/shapes"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/building"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Build adds a model's nodes to g, given a node for each input, and returns the outputs. It is called for each new list of the inputs' shapes
// and types, and again if that one's plan has been dropped from the cache. No two calls of any Build run at once. A panic in it, as from
// gorgonia.Must, is an error of the call that needed it.
//
// Whatever is to last must be a [Graph.Weight] or a [Graph.State], since each shape has a graph of its own. So gorgonia.BatchNorm and
// gorgonia.Read are errors, as is gorgonia.Set of anything but a State in a [Trainer]. Any other variable that it makes is a constant.
// The tensors of an attention's cache must be inputs.
type Build func(g *Graph, inputs G.Nodes) (outputs G.Nodes, err error)

// Graph is the graph that a [Build] adds to. It is valid only until that returns.
type Graph struct {
	*G.ExprGraph

	weights *store
	asked   []*request // in the order in which they were first asked for
	byName  map[string]*request
	err     error // the first mistake, even if Build has recovered from its panic
}

// request is a graph's use of a tensor of the Weights.
type request struct {
	name    string
	form    bridge.Form
	init    G.InitWFn
	isState bool
	node    *G.Node
}

// Weight returns the node of a weight, which a [Trainer] trains if one of its groups matches the name. Asking twice for a name ties the weight.
//
// A weight that does not exist yet gets its value from init, when that is first needed. Initialisers run in the order in which their weights
// were first asked for. With a nil init, the weight must exist. One that exists must have the given shape, but for axes of length 1.
// Otherwise Weight panics, which the call that needed the graph returns as its error.
func (g *Graph) Weight(name string, init G.InitWFn, shape ...int) *G.Node {
	return g.ask(&request{name: name, init: init}, shape)
}

// State is [Graph.Weight] for a tensor that is never trained, such as a norm's running statistic.
// In a [Trainer], nn.BatchNorm and gorgonia.Set may set it, which they do when a run has succeeded.
func (g *Graph) State(name string, init G.InitWFn, shape ...int) *G.Node {
	return g.ask(&request{name: name, init: init, isState: true}, shape)
}

func (g *Graph) ask(r *request, shape []int) *G.Node {
	if g.weights == nil {
		panic("model: a Graph is used after its Build has returned")
	}
	r.form = bridge.Form{Dtype: g.weights.dtype, Shape: slices.Clone(shape)}
	n, err := g.nodeFor(r)
	if err != nil {
		if g.err == nil {
			g.err = err
		}
		panic(err)
	}
	return n
}

func (g *Graph) nodeFor(r *request) (*G.Node, error) {
	if first := g.byName[r.name]; first != nil {
		if first.isState != r.isState {
			return nil, askedForAsBoth(r.name)
		}
		if err := (&entry{name: r.name, Form: first.form}).fits(r.form); err != nil || slices.Equal(first.form.Shape, r.form.Shape) {
			return first.node, err
		}
		return G.Reshape(first.node, slices.Clone(r.form.Shape))
	}
	if err := checkName(r.name); err != nil {
		return nil, err
	}
	if _, err := shapes.Bytes(r.form.Dtype.Size(), r.form.Shape); err != nil || slices.Contains(r.form.Shape, 0) {
		return nil, fmt.Errorf("%q cannot have the shape %v", r.name, tensor.Shape(r.form.Shape))
	}
	err := building.Graphs.Without(func() error {
		return g.weights.reading(func() error { return g.weights.canServe(r) })
	})
	if err == nil {
		r.node, err = g.newVariable(r.name, r.form)
	}
	if err != nil {
		return nil, err
	}
	g.asked, g.byName[r.name] = append(g.asked, r), r
	return r.node, nil
}

func askedForAsBoth(name string) error {
	return fmt.Errorf("%q is asked for both as a Weight and as a State", name)
}

// canServe returns an error unless the weights have the tensor that r asks for, or can make it. The caller holds mu.
func (w *store) canServe(r *request) error {
	if e := w.entries[r.name]; e != nil {
		return e.fits(r.form)
	}
	if r.init == nil {
		return fmt.Errorf("%w, and it has no initialiser", w.missing(r.name))
	}
	return nil
}

// newVariable adds a variable with no value.
func (g *Graph) newVariable(name string, f bridge.Form) (*G.Node, error) {
	var n *G.Node
	before := len(g.AllNodes())
	if len(f.Shape) == 0 {
		n = G.NewScalar(g.ExprGraph, f.Dtype, G.WithName(name))
	} else {
		n = G.NewTensor(g.ExprGraph, f.Dtype, len(f.Shape), G.WithName(name), G.WithShape(f.Shape...))
	}
	if len(g.AllNodes()) == before {
		return nil, fmt.Errorf("the graph has a variable named %q already, which Gorgonia would take for this one: rename one of them", name)
	}
	return n, nil
}

// checkOutputs returns the outputs as nodes of g, which a constant need not have been.
func (g *Graph) checkOutputs(outputs G.Nodes) (G.Nodes, error) {
	if len(outputs) == 0 {
		return nil, errors.New("it returned no output")
	}
	outputs = slices.Clone(outputs)
	for i, n := range outputs {
		switch {
		case n == nil || n.Type() == nil:
			return nil, fmt.Errorf("output %d is nil, or a statement", i)
		case stock.IsConstant(n):
			outputs[i] = g.AddNode(n)
		case n.Graph() != g.ExprGraph:
			return nil, fmt.Errorf("output %d is a node of another graph: a Build must keep no node from one call to the next", i)
		}
	}
	return outputs, nil
}

// register adds the tensors that a graph has asked for, or none of them, and returns their entries.
func (w *store) register(asked []*request) ([]*entry, error) {
	if entries, ok := w.registered(asked); ok { // so a new shape need not wait for the calls that are running
		return entries, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.check(); err != nil {
		return nil, err
	}
	for _, r := range asked {
		if err := w.canServe(r); err != nil {
			return nil, err
		}
	}
	entries := make([]*entry, len(asked))
	for i, r := range asked {
		if w.entries[r.name] == nil {
			w.entries[r.name] = &entry{name: r.name, Form: r.form, init: r.init}
			w.pending = append(w.pending, w.entries[r.name])
		}
		entries[i] = w.entries[r.name]
		if e := entries[i]; !e.isFixed { // a run may be reading one that is
			e.Dtype, e.isFixed = w.dtype, true
		} else if e.hasFailed && e.value == nil && r.init != nil {
			e.init = r.init
		}
	}
	return entries, nil
}

// registered returns the entries for the requests, if earlier graphs have asked for all of them.
func (w *store) registered(asked []*request) (entries []*entry, ok bool) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	for _, r := range asked {
		e := w.entries[r.name]
		if e == nil || !e.isFixed || e.hasFailed && e.value == nil || e.fits(r.form) != nil {
			return nil, false
		}
		entries = append(entries, e)
	}
	return entries, true
}
