package host

import (
	"sync"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/team"
)

// workload is the size of a kernel whose units of work write different memory, so that threads can share them.
type workload struct {
	units, cycles int
	scratchBytes  int // for each thread
}

// task is a range of a workload's units. It carries all the state of a run, so that a kernel needs none.
type task struct {
	memory   []backend.Memory
	from, to int
	scratch  []byte
	first    float64         // for a softmax: the input's first element, which another thread may overwrite
	corner   [2]int          // for a loss: the first row and class of the present block
	epilogue kernel.Epilogue // for a convolution
}

// worker is a kernel that can do any range of its units.
type worker interface{ do(t task) }

// share has k do all the units, in copies of t, on as many threads as they are worth.
func (w *workload) share(k worker, t task) error {
	parts := team.Parts(w.units, w.cycles)
	if parts == 1 {
		scratch := team.Borrow(w.scratchBytes)
		t.to, t.scratch = w.units, scratch.Bytes(w.scratchBytes)
		k.do(t)
		scratch.Release()
		return nil
	}
	j := sharedJobs.Get().(*sharedJob)
	*j = sharedJob{k, t, w.units, parts}
	team.Run(j, parts, w.scratchBytes)
	*j = sharedJob{}
	sharedJobs.Put(j)
	return nil
}

// sharedJob is one run on several threads. Jobs are pooled, so that a run allocates nothing.
type sharedJob struct {
	worker
	task         task
	units, parts int
}

var sharedJobs = sync.Pool{New: func() any { return new(sharedJob) }}

func (j *sharedJob) Do(part int, scratch []byte) {
	t := j.task
	t.from, t.to = team.Range(part, j.parts, j.units)
	t.scratch = scratch
	j.do(t)
}

// parallel is a kernel whose worker is one function.
type parallel struct {
	workload
	work func(t task)
}

func (k *parallel) do(t task) { k.work(t) }

func (k *parallel) Run(memory []backend.Memory) error { return k.share(k, task{memory: memory}) }
