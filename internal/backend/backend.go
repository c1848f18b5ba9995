// Package backend defines how programs are compiled for, and run on, the host or a device.
//
// A [Backend] compiles a [Job] to an [Executable], which never changes. Everything that changes
// during a run is in a [Runner], so any number of goroutines can run one Executable, each with its own Runner.
package backend

import (
	"errors"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/tracker"
)

// The errors of a run in which an ir.Check finds what it looks for.
var (
	ErrNaN = errors.New("its value holds a NaN")
	ErrInf = errors.New("its value holds an Inf")
)

// Backend compiles programs for one kind of processor and memory. It is safe across goroutines.
type Backend interface {
	// Capabilities describes the back end to the compiler.
	Capabilities() ir.Capabilities
	// Compile plans a job, which it does not change, and prepares every step. The executable may keep the job's
	// Commit and the Shape and Strides of its views, so nothing may write to those. The caller may reuse the rest.
	// If it cannot run an instruction, the error wraps errors.ErrUnsupported.
	Compile(Job) (Executable, error)
}

// Job is a program, with where its values lie and how it is to be compiled.
type Job struct {
	*ir.Program

	// Resident lists the external values that lie on the device. A device uploads the others for each run.
	Resident []ir.ID
	// Download lists what the host reads after a run: results, and external values of the host that the program writes.
	Download []ir.ID
	// Commit runs after the program, if [Hooks.BeforeCommit] succeeds. It reads results and writes resident values.
	Commit []ir.Instr

	Budget       int64 // as for plan.Options
	Fast         bool  // it may add in any order, fuse multiplications with additions, and use other elementary functions
	Once         bool  // it will run only once, so it is not worth caching or recording
	Arena        bool  // on the host, a run may keep its temporaries in one block, as a device always does. PeakBytes and Budget are then for that
	HostFallback bool  // a device may leave to the host what it cannot run, such as an ir.Call
}

// Executable is a compiled Job. It is immutable, and holds nothing of any run or user.
type Executable interface {
	// Plan returns the steps, which must not be changed. PeakBytes counts the device and the host together.
	Plan() *plan.Plan
	// FallbackSteps lists, in order, the steps that a device leaves to the host.
	FallbackSteps() []int
	// ArenaBytes returns the size of the block that holds the temporaries, or 0 if there is none.
	ArenaBytes() int64
	// Execute is the back end's part of [Runner.Run].
	Execute(*Runner) error
}

// Memory says where a value lies.
type Memory struct {
	Bytes   []byte         // of a value on the host
	Buffer  tracker.Buffer // that holds Bytes, if the run allocated them
	Address uint64         // of a resident value on a device

	// IsMapped says that Bytes are in a file. They are then read-only and aligned only to their elements, and
	// reading them may fault, so only goroutines with debug.SetPanicOnFault may. No result depends on it.
	IsMapped bool
}

// Alloc gives a temporary its memory on the host, in a buffer of the calling goroutine's scope.
// The buffer is dirty unless v is Zeroed.
func (m *Memory) Alloc(v ir.Value) (err error) {
	if v.Bytes() > 0 {
		m.Buffer, m.Bytes, err = tracker.Alloc(tracker.Request{Size: v.Bytes(), Dirty: !v.Zeroed})
	}
	return err
}

// Free undoes Alloc. It does nothing to memory that the caller bound.
func (m *Memory) Free() {
	if m.Buffer != (tracker.Buffer{}) {
		m.Buffer.Dispose()
		m.Buffer, m.Bytes = tracker.Buffer{}, nil
	}
}

// Kernel is an instruction that is ready to run on the host. It is safe across goroutines.
type Kernel interface {
	// Run carries it out on memory, which is indexed by value.
	Run(memory []Memory) error
}
