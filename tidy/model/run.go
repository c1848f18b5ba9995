package model

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/pool"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tidy/internal/executor"
	"github.com/tensortidy/tensortidy/tracker"
)

// run runs a shape on the inputs, in a scope of its own. The caller holds mu or writing, and has set the call's
// Context and RandomKey. If isFrugal is not set, a profile sees each buffer of the run, and not one arena.
func (w *store) run(s *shape, inputs []tensor.Tensor, call executor.Invocation, isFrugal bool) (outputs []tensor.Tensor, err error) {
	if s.Graph.GPU != w.gpu || s.isStale() {
		return nil, errMoved
	}
	if err := checkCaches(s, inputs); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(s.entries, func(e *entry) bool { return e.isReadInPlace(w.gpu) }) {
		return w.runInScope(s, inputs, call, isFrugal)
	}
	call.CheckInputs = w.file.Check
	err = w.readingFile(func() (err error) {
		outputs, err = w.runInScope(s, inputs, call, isFrugal)
		return err
	})
	return outputs, err
}

func (w *store) runInScope(s *shape, inputs []tensor.Tensor, call executor.Invocation, isFrugal bool) (outputs []tensor.Tensor, err error) {
	scope := new(tracker.Scope)
	scope.Enter(nil)
	defer scope.Unwind(&err)
	if call.Slots, err = s.slots(inputs); err == nil {
		switch {
		case scope.Watched() && !isFrugal:
		case s.Graph.Eval:
			call.Arena = w.arena.allocForCall
		default:
			call.Arena = w.arena.alloc
		}
		outputs, err = s.Run(scope, call)
	}
	return outputs, errors.Join(err, scope.Exit(outputs))
}

// slots returns the memory of the inputs and the entries. It copies an input that is not contiguous to the innermost scope.
func (s *shape) slots(inputs []tensor.Tensor) ([]backend.Memory, error) {
	slots := make([]backend.Memory, 0, len(inputs)+len(s.entries))
	for _, t := range inputs {
		if !isDense(t) {
			dense, err := engine.Result(t.Dtype(), t.Shape(), true)
			if err == nil {
				err = copyValue(dense, t)
			}
			if err != nil {
				return nil, err
			}
			t = dense
		}
		slots = append(slots, bridge.MemoryOf(t))
	}
	for _, e := range s.entries {
		memory, err := e.memory(s.Graph.GPU)
		if err != nil {
			return nil, err
		}
		slots = append(slots, memory)
	}
	return slots, nil
}

// copiedBytes returns the memory of the copies that slots makes.
func copiedBytes(inputs []tensor.Tensor) (bytes int64) {
	for _, t := range inputs {
		if !isDense(t) {
			bytes += pool.Round(sizeOf(bridge.Form{Dtype: t.Dtype(), Shape: t.Shape()}))
		}
	}
	return bytes
}

func isDense(t tensor.Tensor) bool { return offload.Where(t) != nil || bridge.IsContiguous(t) }

// checkCaches refuses a cache that a run cannot write where it lies, or that shares memory with another input.
func checkCaches(s *shape, inputs []tensor.Tensor) error {
	for _, i := range s.Caches() {
		if offload.Where(inputs[i]) != s.Graph.GPU {
			return fmt.Errorf("input %d is a cache, so it must be on %s, as the weights are", i, s.Graph.GPU.Name())
		}
		if !isDense(inputs[i]) {
			return fmt.Errorf("input %d is a cache, so it must be contiguous, and not transposed or strided", i)
		}
		start, end := addressesOf(inputs[i])
		for j, other := range inputs {
			if from, to := addressesOf(other); j != i && offload.Where(other) == s.Graph.GPU && from < end && start < to {
				return fmt.Errorf("input %d is a cache, which the run writes to, and shares memory with input %d", i, j)
			}
		}
	}
	return nil
}

// addressesOf returns the range of memory that t lies in.
func addressesOf(t tensor.Tensor) (start, end uint64) {
	memory := bridge.MemoryOf(t)
	if memory.Address != 0 {
		return memory.Address, memory.Address + uint64(ir.Size(t.Shape()))*uint64(t.Dtype().Size())
	}
	start = uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory.Bytes))))
	return start, start + uint64(len(memory.Bytes))
}
