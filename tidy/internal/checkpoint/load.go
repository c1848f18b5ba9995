package checkpoint

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Load restores the state from path, and changes nothing if it fails. graph.Machine.Load documents it.
func (s *State) Load(path string) error {
	c, err := s.list()
	if err != nil {
		return err
	}
	return Read(path, func(file File) (err error) {
		l := &loader{State: s, contents: c, file: file}
		if c.solver != nil {
			if l.saved, err = file.Training(c.solver.Name(), c.solver.CountsSteps()); err != nil {
				return err
			}
		}
		l.usePyTorchNames()
		for _, stage := range []func() error{l.checkHeader, l.read, l.checkSharedGradients, l.checkSharedMemory, l.place, l.write} {
			if err := stage(); err != nil {
				for _, v := range l.replacements {
					bridge.Discard(v)
				}
				return err
			}
		}
		l.bind()
		return nil
	})
}

// loader takes a file through the stages of a Load. Only write and bind change the state.
type loader struct {
	*State
	*contents
	file  File
	saved Training

	// These are by item, and hold nil where they do not apply.
	staged       []G.Value // what was read, on the host, to be written over the current value
	replacements []G.Value // what is to be bound in place of the current value
}

// usePyTorchNames renames each statistic that the file has only under PyTorch's name for it.
func (l *loader) usePyTorchNames() {
	for i, it := range l.items {
		if it.role != statistic || l.file.Tensors[it.name] != nil {
			continue
		}
		name, ok := pyTorchName(it.name)
		if ok && l.file.Tensors[name] != nil && !slices.ContainsFunc(l.items, func(other item) bool { return other.name == name }) {
			l.items[i].name = name
		}
	}
}

// pyTorchName returns PyTorch's name for a statistic whose scale is named as in PyTorch: "bn1.running_mean" for "bn1.weight.running_mean".
func pyTorchName(statistic string) (string, bool) {
	dot := strings.LastIndexByte(statistic, '.')
	module, ok := strings.CutSuffix(statistic[:dot], "weight")
	return module + statistic[dot+1:], ok && (module == "" || strings.HasSuffix(module, "."))
}

// checkHeader checks the file's names, types and shapes against the items, before any data is read.
func (l *loader) checkHeader() error {
	wanted := make(map[string]bool, len(l.items))
	for i, it := range l.items {
		if it.current != nil && it.role != solverState {
			if err := CheckStorable(it.current); err != nil {
				return fmt.Errorf("%q: %w", it.name, err)
			}
		}
		_, ok := l.file.Tensors[it.name]
		wanted[it.name] = true
		if it.slot > 0 {
			if _, hasFirst := l.file.Tensors[l.items[i-1].name]; hasFirst != ok {
				return fmt.Errorf("it has only one of %q and %q", l.items[i-1].name, it.name)
			}
		}
		if ok {
			if err := l.file.checkTensor(it.name, it.form()); err != nil {
				return err
			}
		} else if it.role == weight || it.role == statistic || it.role == target && it.current != nil {
			return errMissing(it.name)
		}
	}
	if l.solver == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(l.file.Tensors)) {
		if !wanted[name] {
			return fmt.Errorf("it has %.100q, which this model lacks: give Load the model that was saved", name)
		}
	}
	return nil
}

// read copies the file's tensors to the host's memory.
func (l *loader) read() (err error) {
	l.staged = make([]G.Value, len(l.items))
	for i, it := range l.items {
		_, ok := l.file.Tensors[it.name]
		if !ok && !l.needsZeros(it) {
			continue
		}
		if form := it.form(); it.role != gradient && it.role != solverState || isEmptyShape(form.Shape) {
			l.staged[i] = bridge.Untracked(form)
		} else if l.staged[i], err = bridge.Lasting(purposes[it.role], form); err != nil {
			return err
		}
		if !ok {
			continue
		}
		if err := l.file.Read(it.name, l.staged[i]); err != nil {
			return fmt.Errorf("reading %q: %w", it.name, err)
		}
	}
	return nil
}

// needsZeros reports whether an item that the file lacks is a gradient that the saved runs had made, and this
// machine has not. Save leaves out one of zeros, and yet Step needs it. A weight that this machine does not
// differentiate gets none, since no run would replace it.
func (l *loader) needsZeros(it item) bool {
	if it.role != gradient || it.current != nil || l.saved.Runs == 0 {
		return false
	}
	return (l.accumulated[it.node] || l.Graph.Computes(l.gradientNode(it.node))) && it.form().Kind != bridge.Boxed
}

// place turns each staged value that cannot be written over the current one into a replacement, on its weight's device.
func (l *loader) place() (err error) {
	l.replacements = make([]G.Value, len(l.items))
	for i, it := range l.items {
		if l.staged[i] == nil || it.canBeOverwritten(l.staged[i]) {
			continue
		}
		if l.replacements[i], err = bridge.OnDevice(purposes[it.role], l.staged[i], offload.Where(it.node.Value())); err != nil {
			return err
		}
		l.staged[i] = nil
	}
	return nil
}

// canBeOverwritten reports whether Load copies a staged value into the item's current one. Otherwise it replaces that.
func (it item) canBeOverwritten(staged G.Value) bool {
	return it.role != solverState && it.fits(staged.Dtype(), staged.Shape())
}

// write copies the staged values into the current ones, and zeroes the gradients that the file lacks.
// Those on a GPU come first, since only they can fail.
func (l *loader) write() error {
	var written []G.Value
	for _, onGPU := range []bool{true, false} {
		for i, it := range l.items {
			var err error
			switch from := l.staged[i]; {
			case it.current == nil || isEmptyShape(it.current.Shape()) || (offload.Where(it.current) != nil) != onGPU:
				continue
			case from != nil && onGPU:
				err = bridge.Transfer(it.current, from)
			case from != nil:
				bridge.CopyOut(it.current, []backend.Memory{{Bytes: bridge.Bytes(from)}}, ir.Whole(0, it.current.Shape()))
			case it.role == gradient && l.replacements[i] == nil:
				err = bridge.Zero(it.current)
			default:
				continue
			}
			written = append(written, it.current)
			if err != nil {
				return bridge.Invalidate(err, "loaded", written...)
			}
		}
	}
	return nil
}

// bind gives the nodes and the solver their replacements, and restores the solver's progress and the random stream.
func (l *loader) bind() {
	entries, states := G.NodesToValueGrads(l.Model), make([][]G.Value, len(l.Model))
	for i, it := range l.items {
		switch v := l.replacements[i]; {
		case it.role == solverState:
			bridge.Discard(it.current)
			if v != nil {
				states[it.index] = append(states[it.index], v)
			}
		case v == nil:
		case it.role != gradient:
			stock.Bind(it.node, v)
		case l.gradientNode(it.node) == nil:
			stock.BindGradient(it.node, v)
		default:
			stock.Bind(l.gradientNode(it.node), v)
		}
	}
	if l.solver == nil {
		return
	}
	*l.Seed, *l.Runs = l.saved.Seed, l.saved.Runs
	l.solver.Restart(l.Model, l.saved.Progress)
	for i, state := range states {
		if state != nil {
			_, _ = l.solver.State(entries, i, func(G.Value) (v G.Value, _ error) { // only this function could fail
				v, state = state[0], state[1:]
				return v, nil
			})
		}
	}
}
