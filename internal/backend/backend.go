// Package backend is what the host and a device have in common: the interface
// that runs instructions, and the loop that takes a plan through it.
package backend

import (
	"errors"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tracker"
)

// What an ir.Check finds.
var (
	ErrNaN = errors.New("its value holds a NaN")
	ErrInf = errors.New("its value holds an Inf")
)

// Memory is where a value lies.
type Memory struct {
	Buffer tracker.Buffer // zero for an external value
	Bytes  []byte

	Address uint64 // of an external value on a device
}

// Backend runs instructions on one kind of memory.
type Backend interface {
	// Alloc returns a buffer of the calling goroutine's scope, which is dirty unless v is Zeroed.
	Alloc(v ir.Value) (Memory, error)
	// Prepare makes every choice that in needs. If it cannot run in, the error
	// wraps errors.ErrUnsupported. No back end runs an ir.Call.
	Prepare(values []ir.Value, in *ir.Instr) (Kernel, error)
}

// Kernel is an instruction that is ready to run. One goroutine may use it at a time.
type Kernel interface {
	// Run carries it out on memory, which is indexed by value.
	Run(memory []Memory) error
}
