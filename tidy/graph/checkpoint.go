package graph

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/checkpoint"
)

// Save writes all that training needs in order to go on with the same bits: the model's weights, the
// solver's state, the norms' running statistics, the targets of gorgonia.Set, gradients that no step has used,
// and the position of the random stream. With a nil solver it writes the weights and statistics alone.
//
// The file is safetensors, with each weight under its node's name. model must be in the order in
// which [Step] is given it. A failure or a crash leaves an older file at path whole, and a read-only
// one is refused. Tensors are streamed, from a GPU too, so it needs little memory.
func (m *Machine) Save(path string, s G.Solver, model G.Nodes) error {
	return m.withCheckpoint("Save", path, s, model, (*checkpoint.State).Save)
}

// Load restores what [Machine.Save] wrote, into the tensors that the model's nodes hold, on the host or a
// GPU. The solver must be of the same kind. Its settings, such as the learning rate, stay as they are.
//
// With a nil solver it loads the weights and statistics alone, and passes over the rest of the file. That
// also reads what another tool wrote: a safetensors file, an index of shards, or a folder from save_pretrained.
// Floats of 16, 32 or 64 bits are converted to each node's type. The statistics of a norm whose scale is named
// "bn1.weight" may have PyTorch's names, "bn1.running_mean" and "bn1.running_var".
//
// If there is nothing at path, the error wraps fs.ErrNotExist.
// Nodes that share memory, as tied weights do, must have the same numbers in the file.
//
// After an error nothing has changed, so for a moment it holds a second copy of what it loads. Only a
// fault of a GPU can come too late for that, and then the values on it fail wherever they are used.
// To use published weights with no copy, see model.Open.
func (m *Machine) Load(path string, s G.Solver, model G.Nodes) error {
	return m.withCheckpoint("Load", path, s, model, (*checkpoint.State).Load)
}

// withCheckpoint saves or loads the machine's state while it cannot run, and puts the verb and the path in any error.
func (m *Machine) withCheckpoint(verb, path string, s G.Solver, model G.Nodes, use func(*checkpoint.State, string) error) (err error) {
	switch {
	case m.graph == nil:
		err = errors.New("the machine did not come from NewMachine")
	case !m.running.CompareAndSwap(false, true):
		err = errors.New("the machine is running: cancel its Run, and wait for that")
	default:
		defer m.running.Store(false)
		err = use(&checkpoint.State{Graph: m.executor.Graph, Solver: s, Model: model, Seed: &m.executor.Seed, Runs: &m.executor.Runs}, path)
	}
	if err != nil {
		return fmt.Errorf("graph: %s %q: %w", verb, path, err)
	}
	return nil
}
