package model

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/unscoped"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/building"
	"github.com/tensortidy/tensortidy/tidy/internal/executor"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
)

// shape is a Build compiled for one list of input shapes and types, on one device. Its function's slots are the inputs, and then the entries.
type shape struct {
	executor.Function
	entries []*entry
	groups  []*group // by entry: the one that trains it, or nil
	writes  []bool   // by entry: it is trained, or a run sets it
	states  []*entry // those that a run sets
	narrow  []*entry // those that it reads in a narrow type

	key       string
	size      int64           // roughly, on Go's heap, without the constants
	constants map[*byte]int64 // see largeConstantsOf

	compiling sync.Once
	err       error // of that
	isFitted  bool  // a trainer has fitted it into its Memory
}

// compiler makes the shapes of one Build, and keeps the most recently used.
type compiler struct {
	weights  *store
	build    Build
	settings lower.Settings
	groupOf  func(name string) *group // nil unless it is a trainer's
	err      error                    // in the arguments that it was made from

	isState map[string]bool // for each name that its graphs have asked for; building.Builds guards it

	mu     sync.Mutex
	shapes []*shape // the most recently used first
}

// mostShapeBytes bounds the shapes of a compiler, but for the two most recent. Go's garbage may double it.
const mostShapeBytes = 12 << 20

func (c *compiler) init(w *Weights, b Build, opts []graph.Option) error {
	c.weights, c.build, c.isState = &w.store, b, map[string]bool{}
	s, err := lower.SettingsOf(opts)
	c.settings = lower.Settings{Fast: s.Fast, Seed: s.Seed, WatchNaN: s.WatchNaN, WatchInf: s.WatchInf, Budget: s.Budget}
	switch {
	case b == nil:
		return errors.New("the Build is nil")
	case s.BindDuals || s.Backprop || s.InPlace || s.Eval || s.Trace || s.Outputs != nil || s.HasDevice:
		return errors.New("of graph's options, a model takes only Fast, Seed, Budget, WithNaNWatch and WithInfWatch. To choose a device, call Weights.Move")
	}
	return err
}

// keyOf checks the inputs, and encodes what a shape depends on.
func keyOf(key []byte, inputs []tensor.Tensor, gpu offload.GPU) ([]byte, error) {
	for i, t := range inputs {
		err := checkTensor(t)
		if err == nil && slices.Contains(t.Shape(), 0) {
			err = fmt.Errorf("it is empty, with the shape %v", t.Shape())
		} else if err == nil && offload.Where(t) != nil && offload.Where(t) != gpu {
			err = fmt.Errorf("it is on %s, where the weights are not", offload.Where(t).Name())
		}
		if err != nil {
			return nil, fmt.Errorf("input %d: %w", i, err)
		}
		key = append(key, byte(t.Dtype().Kind()), byte(len(t.Shape())), 0)
		if offload.Where(t) != nil {
			key[len(key)-1] = 1
		}
		for _, length := range t.Shape() {
			key = binary.AppendUvarint(key, uint64(length))
		}
	}
	return key, nil
}

// cached returns the shape for a key and a device, or nil, and makes it the most recent.
func (c *compiler) cached(key []byte, gpu offload.GPU) *shape {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, s := range c.shapes {
		if s.key == string(key) && s.Graph.GPU == gpu {
			copy(c.shapes[1:], c.shapes[:i])
			c.shapes[0] = s
			return s
		}
	}
	return nil
}

// shapeFor returns the compiled shape for the inputs. If it has to build one, it does so inside around, unless that is nil.
func (c *compiler) shapeFor(inputs []tensor.Tensor, around func(func() error) error) (s *shape, err error) {
	if c.weights == nil {
		return nil, errors.New("it did not come from Weights.Func or Weights.Trainer")
	}
	if err := c.weights.checkMayRun(); err != nil {
		return nil, err
	}
	var gpu offload.GPU
	var room [64]byte
	key := room[:0]
	err = c.weights.reading(func() (err error) {
		gpu = c.weights.gpu
		if key, err = keyOf(key, inputs, gpu); err == nil {
			s = c.cached(key, gpu)
		}
		if s != nil && s.isStale() {
			c.keepOnly(func(other *shape) bool { return !other.isStale() })
			s = nil
		}
		return errors.Join(c.err, err)
	})
	if err != nil {
		return nil, err
	}
	if s != nil {
		return s, c.compile(s)
	}
	build := func() error {
		err := building.Builds.Do(func() (err error) {
			if s = c.cached(key, gpu); s == nil {
				s, err = c.newShape(string(key), inputs, gpu)
			}
			return err
		})
		if err != nil {
			return err
		}
		return c.compile(s)
	}
	if around == nil {
		err = build()
		collectSoon()
	} else {
		err = around(build)
	}
	return s, err
}

// newShape builds and surveys a graph, and adds it to the cache. The caller holds building.Builds.
func (c *compiler) newShape(key string, inputs []tensor.Tensor, gpu offload.GPU) (s *shape, err error) {
	g := &Graph{ExprGraph: G.NewGraph(), weights: c.weights, byName: map[string]*request{}}
	s = &shape{key: key}
	if err := building.Graphs.Do(func() error { return c.survey(s, g, inputs, gpu) }); err != nil {
		return nil, err
	}
	for _, r := range g.asked {
		if wasState, ok := c.isState[r.name]; ok && wasState != r.isState {
			return nil, askedForAsBoth(r.name)
		}
	}
	if s.entries, err = c.weights.register(g.asked); err != nil {
		return nil, err
	}
	for _, r := range g.asked {
		c.isState[r.name] = r.isState
	}
	c.weights.noteUses(s, g.asked)
	for _, w := range s.Graph.Warnings {
		logs.WarnOnce(w.Kind, w.Text)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shapes = slices.Insert(c.shapes, 0, s)
	return s, nil
}

// noteUses finds which of its entries s writes, and tells its graph which it is to read as narrow.
func (w *store) noteUses(s *shape, asked []*request) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	set := s.Graph.Assigned()
	s.writes = make([]bool, len(asked))
	for i, r := range asked {
		e, slot := s.entries[i], s.Graph.Slots[r.node]
		if s.writes[i] = s.groups[i] != nil; slot.MaySet && set[r.node] {
			s.writes[i], s.states = true, append(s.states, e)
		}
		if slot.Narrow = e.narrowType(s.Graph.GPU); slot.Narrow.IsNarrow() && !s.writes[i] {
			s.Graph.Slots[r.node], s.narrow = slot, append(s.narrow, e)
		}
	}
}

// survey has the Build fill g, and gives s its graph. The caller holds building.Graphs.
func (c *compiler) survey(s *shape, g *Graph, inputs []tensor.Tensor, gpu offload.GPU) error {
	settings := c.settings
	settings.GPU, settings.Slots = gpu, map[*G.Node]lower.Slot{}
	_, err := unscoped.Make("constants", func() (*G.ExprGraph, error) { // the graph's variables outlive the caller's scope
		return g.ExprGraph, recovering(func() error { return c.fill(s, g, inputs, &settings) })
	})
	g.weights = nil
	if err = cmp.Or(g.err, err); err != nil {
		return fmt.Errorf("Build: %w", err)
	}
	s.constants = largeConstantsOf(g.ExprGraph)
	s.Graph, err = lower.Survey(g.ExprGraph, settings)
	return err
}

// largeConstantsOf returns the size of each large tensor that a graph holds, by its first byte.
func largeConstantsOf(g *G.ExprGraph) map[*byte]int64 {
	const large = 4 << 10
	sizes := map[*byte]int64{}
	for _, n := range g.AllNodes() {
		if d, ok := n.Value().(*tensor.Dense); ok && d != nil && len(d.Raw) >= large {
			sizes[&d.Raw[0]] = int64(len(d.Raw))
		}
	}
	return sizes
}

// fill calls Build, and says in the settings what each variable is for. It sets the groups of s.
func (c *compiler) fill(s *shape, g *Graph, inputs []tensor.Tensor, settings *lower.Settings) (err error) {
	nodes := make(G.Nodes, len(inputs))
	for i, t := range inputs {
		if nodes[i], err = g.newVariable(fmt.Sprint("input ", i), bridge.Form{Dtype: t.Dtype(), Shape: t.Shape()}); err != nil {
			return err
		}
		settings.Slots[nodes[i]] = lower.Slot{Index: i, GPU: offload.Where(t), MayCache: true}
	}
	outputs, err := c.build(g, nodes)
	if err != nil {
		return err
	}
	if settings.Outputs, err = g.checkOutputs(outputs); err != nil {
		return err
	}
	trains := c.groupOf != nil
	s.groups = make([]*group, len(g.asked))
	for i, r := range g.asked {
		settings.Slots[r.node] = lower.Slot{Index: len(inputs) + i, GPU: settings.GPU, MaySet: trains && r.isState}
		if trains && !r.isState {
			s.groups[i] = c.groupOf(r.name)
		}
		if s.groups[i] != nil {
			settings.Wrt = append(settings.Wrt, r.node)
		}
	}
	cost := settings.Outputs[0]
	if trains && (cost.Shape().TotalSize() > 1 || cost.Dtype() != tensor.Float32 && cost.Dtype() != tensor.Float64) {
		return fmt.Errorf("the first output is the cost, which must be one float, and it is a %v of shape %v", cost.Dtype(), cost.Shape())
	}
	settings.Eval, settings.Cost = !trains, cost
	settings.Backprop, settings.InPlace = settings.Wrt != nil, settings.Wrt != nil
	return nil
}

// compile plans a new shape, once, and then makes room for it in the cache. One that fails is not kept.
func (c *compiler) compile(s *shape) error {
	s.compiling.Do(func() {
		s.err = s.Compile(c.settings.Budget)
		if s.err == nil && c.settings.Budget > 0 {
			_, s.err = s.Describe()
		}
		if s.err != nil {
			c.keepOnly(func(other *shape) bool { return other != s })
			return
		}
		c.mu.Lock()
		s.size = s.Size()
		c.mu.Unlock()
		c.trim()
	})
	return s.err
}

// trim drops the least recently used shapes, until the rest are within mostShapeBytes.
// A constant that several shapes hold does not count, since it is the user's, and dropping one of them would not free it.
func (c *compiler) trim() {
	holders := map[*byte]int{}
	c.keepOnly(func(s *shape) bool {
		for constant := range s.constants {
			holders[constant]++
		}
		return true
	})
	room, kept := int64(mostShapeBytes), 0
	c.keepOnly(func(s *shape) bool {
		room -= s.size
		for constant, size := range s.constants {
			if holders[constant] == 1 {
				room -= size
			}
		}
		kept++
		return room >= 0 || kept <= 2
	})
}

// keepOnly drops the shapes that keep does not choose. It asks from the most recent to the least.
func (c *compiler) keepOnly(keep func(*shape) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shapes = slices.DeleteFunc(c.shapes, func(s *shape) bool {
		if keep(s) {
			return false
		}
		_ = s.Close() // if that fails, closing the device frees the rest
		return true
	})
}

// plan describes a shape.
func (s *shape) plan() (p graph.Plan, err error) {
	d, err := s.Describe()
	p.PeakBytes, p.RecomputedBytes, p.ThroughDo, p.OnHost, p.Warnings = d.PeakBytes, d.RecomputedBytes, d.ThroughDo, d.OnHost, d.Warnings
	executor.Attach(&p, d)
	return p, err
}

// errMoved ends a try at a run whose shape is for the device, or the types, that the weights had before.
var errMoved = errors.New("the weights have moved")

func checkContext(ctx context.Context) error {
	if ctx == nil {
		return errors.New("the context is nil")
	}
	return nil
}
