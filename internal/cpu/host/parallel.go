package host

import (
	"sync"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/cpu/team"
)

// parallel is a kernel whose units of work write different memory, so that threads can share them.
// Like every kernel it is immutable, so any number of goroutines can run it at once.
type parallel struct {
	units, cycles int
	scratchBytes  int // for each thread
	do            func(t task)
}

// task is a range of a parallel kernel's units, with everything that belongs to one run.
type task struct {
	memory   []backend.Memory
	from, to int
	scratch  []byte
	first    float64 // for a softmax: the input's first element, which another thread may overwrite
}

func (k *parallel) Run(memory []backend.Memory) error {
	k.run(task{memory: memory})
	return nil
}

// run cuts the kernel's units into copies of t, and waits for them.
func (k *parallel) run(t task) {
	parts := team.Parts(k.units, k.cycles)
	if parts == 1 {
		scratch := team.Borrow(k.scratchBytes)
		t.to, t.scratch = k.units, scratch.Bytes(k.scratchBytes)
		k.do(t)
		scratch.Release()
		return
	}
	j := parallelJobs.Get().(*parallelJob)
	*j = parallelJob{k, t, parts}
	team.Run(j, parts, k.scratchBytes)
	*j = parallelJob{}
	parallelJobs.Put(j)
}

// parallelJob is a run that threads share. Jobs are pooled, so that a run allocates nothing.
type parallelJob struct {
	kernel *parallel
	task   task
	parts  int
}

var parallelJobs = sync.Pool{New: func() any { return new(parallelJob) }}

func (j *parallelJob) Do(part int, scratch []byte) {
	t := j.task
	t.from, t.to = team.Range(part, j.parts, j.kernel.units)
	t.scratch = scratch
	j.kernel.do(t)
}
