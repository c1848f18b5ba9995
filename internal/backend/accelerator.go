package backend

import (
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
)

// Accelerator is a back end with memory of its own. It takes a whole program at a
// time, since what it queues runs later, and can be replayed.
type Accelerator interface {
	Capabilities() ir.Capabilities
	// Compile plans a job, whose program it may change.
	Compile(Job) (Compiled, error)
}

// Job is a program for an Accelerator.
type Job struct {
	*ir.Program
	Resident []ir.ID // the external values that lie on the device; the others are uploaded for each run
	Download []ir.ID // the results that the host reads

	// Commit comes after the program. It reads results, and writes resident values.
	Commit []ir.Instr

	Budget int64 // as for plan.Options
	Fast   bool
	Once   bool // it will not run again

	// Host runs what the device cannot, and Call supplies the kernel of an ir.Call. Without them that is an error.
	Host Backend
	Call func(*ir.Instr) Kernel
}

// NoStep stands for the run as a whole.
const NoStep = -1

// Compiled is a Job that is ready. One goroutine may use it at a time.
type Compiled interface {
	// Plan has the PeakBytes of the device and the host together.
	Plan() *plan.Plan
	// OnHost lists the steps that run there.
	OnHost() []int

	// Run calls fn, which calls Compute and then perhaps Commit. The memory that
	// they take on the device is a buffer of the innermost scope until then.
	Run(fn func() error) error
	// Compute runs the program on the external values in memory, and leaves new buffers there
	// for those to be downloaded. Its caller disposes them, whatever happens. It calls blame
	// with the step that is at fault for any failure from then on.
	Compute(memory []Memory, blame func(step int)) error
	Commit(memory []Memory) error

	// Close gives back what it holds between runs, as the collector would. It can still run.
	Close() error
}
