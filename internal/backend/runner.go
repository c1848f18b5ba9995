package backend

import (
	"io"

	"github.com/tensortidy/tensortidy/tracker"
)

// NoStep stands for the run as a whole, where the index of a step is expected.
const NoStep = -1

// Runner is one user's state for running an Executable any number of times. One goroutine may use it at a time.
//
// For each run, the user binds the external values in Memory, calls Run, reads the results from Memory, and calls Release.
type Runner struct {
	Executable
	Hooks  Hooks
	Memory []Memory // by value
	Arena  Arena    // for a job with Arena, on the host; if it is nil, each temporary gets a buffer of its own

	// The back end sets the rest.

	// Step is the step in progress, or the one at fault after an error or a panic. It is otherwise NoStep.
	Step int
	// Started says that the run has got as far as an instruction, so that it may have written to external values.
	Started bool
	// DeviceState is what a device keeps for this user between runs, such as recordings.
	DeviceState io.Closer
}

// Arena allocates a dirty buffer of the calling goroutine's scope.
type Arena func(size int64) (tracker.Buffer, []byte, error)

// Hooks are the user's part in a run. An error from any of them fails the run.
type Hooks interface {
	// Begin is called before each unit of work that can be timed, and end after it. On the
	// host that is each step. A device queues its steps together, and begins once, with NoStep.
	Begin(step int) (end func(), err error)
	// Call carries out a step that is an ir.Call. Its operands and results are in the runner's Memory, on the host.
	Call(step int) error
	// BeforeCommit is called after the last step. It binds the values that [Job.Commit] writes.
	BeforeCommit() error
}

// NoHooks are the Hooks for a program with no ir.Call, whose user has nothing to do during a run.
type NoHooks struct{}

// Begin implements Hooks.
func (NoHooks) Begin(int) (end func(), err error) { return func() {}, nil }

// Call implements Hooks.
func (NoHooks) Call(int) error { panic("backend: a program with a call needs Hooks that carry it out") }

// BeforeCommit implements Hooks.
func (NoHooks) BeforeCommit() error { return nil }

// NewRunner returns a runner of e in which nothing is bound yet.
func NewRunner(e Executable, hooks Hooks) *Runner {
	return &Runner{Executable: e, Hooks: hooks, Memory: make([]Memory, len(e.Plan().Values)), Step: NoStep}
}

// Run runs the program and then its commit. All the memory that it takes is the calling goroutine's scope's.
// The results that the host reads stay in Memory, and so may other buffers after a failure.
func (r *Runner) Run() error { return r.Execute(r) }

// Release ends a run, whether or not that succeeded. It disposes every buffer in Memory, and unbinds the external values.
func (r *Runner) Release() {
	for i := range r.Memory {
		r.Memory[i].Free()
	}
	clear(r.Memory)
	r.Step, r.Started = NoStep, false
}

// Close frees what a device keeps between runs now, and not when r is collected. r may be nil, and can still run afterwards.
func (r *Runner) Close() error {
	if r == nil || r.DeviceState == nil {
		return nil
	}
	return r.DeviceState.Close()
}

// RunOnHost is for back ends. It runs a step with its kernel, or if that is nil as a call of the user's.
func (r *Runner) RunOnHost(step int, k Kernel) error {
	if k == nil {
		return r.Hooks.Call(step)
	}
	return k.Run(r.Memory)
}
