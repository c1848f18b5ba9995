// Package checkpoint saves the state of a training run to a safetensors file, and restores it. docs/checkpoints.md has the format.
//
// It has two layers. The lower one (format.go, write.go, read.go and replace.go) knows tensors by name, and nothing of
// graphs or solvers. The upper one (items.go, save.go, load.go and shared.go) maps a graph's [State] to those names.
package checkpoint

import (
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// The keys of a file's metadata. A file of weights alone has only the first.
const (
	formatKey   = "tensortidy.format"
	solverKey   = "tensortidy.solver"
	progressKey = "tensortidy.solver.progress"
	seedKey     = "tensortidy.seed"
	runsKey     = "tensortidy.runs"

	formatVersion = 1
)

// training is what a file's metadata holds besides its version, unless the file is of weights alone.
type training struct {
	solver     string  // its kind
	progress   float64 // the solver's count of steps, or its rate
	seed, runs uint64  // the position of the random stream
}

// dtypeNames gives safetensors' name for each type that a file can hold.
var dtypeNames = map[tensor.Dtype]string{
	tensor.Float32: "F32", tensor.Float64: "F64", tensor.Bool: "BOOL", tensor.Int: "I64",
	tensor.Int8: "I8", tensor.Int16: "I16", tensor.Int32: "I32", tensor.Int64: "I64",
	tensor.Uint8: "U8", tensor.Uint16: "U16", tensor.Uint32: "U32", tensor.Uint64: "U64",
}

// storedWidth returns the bytes of an element in a file. An int has 8 on every machine, so that any can read it.
func storedWidth(dt tensor.Dtype) int {
	if dt == tensor.Int {
		return 8
	}
	return int(dt.Size())
}

func storedBytes(dt tensor.Dtype, shape []int) int64 {
	return int64(ir.Size(shape)) * int64(storedWidth(dt))
}

func isEmptyShape(shape []int) bool { return slices.Contains(shape, 0) }

// checkStorable returns an error unless v is usable, and of a kind that a file holds.
func checkStorable(v G.Value) error {
	if err := bridge.CheckCurrent(v); err != nil {
		return err
	}
	_, isDense := v.(*tensor.Dense)
	isEmpty := isDense && isEmptyShape(v.Shape())
	if dtypeNames[v.Dtype()] == "" || bridge.IsBoxed(v) && offload.Where(v) == nil && !isEmpty {
		return fmt.Errorf("a file holds only dense tensors of real numbers or bools, with no mask, and this is a %T of %v", v, v.Dtype())
	}
	return nil
}
