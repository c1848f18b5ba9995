package product

import (
	"sync"

	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/team"
)

// wholeEpilogue is the job of applying an epilogue to a dense result that is already complete.
type wholeEpilogue struct {
	kernel.Epilogue
	length, parts int
}

// wholeEpilogues pools the jobs, so that a product allocates nothing.
var wholeEpilogues = sync.Pool{New: func() any { return new(wholeEpilogue) }}

// finishWhole applies the epilogue to all of C.
func (p *Product[T]) finishWhole() {
	e, length := wholeEpilogues.Get().(*wholeEpilogue), p.Batch*p.M*p.N
	*e = wholeEpilogue{p.Epilogue, length, team.Parts(length, length/2)}
	team.Run(e, e.parts, e.ScratchBytes())
	*e = wholeEpilogue{}
	wholeEpilogues.Put(e)
}

// Do implements team.Job.
func (e *wholeEpilogue) Do(part int, scratch []byte) {
	from, to := team.Range(part, e.parts, e.length)
	e.Finish(kernel.Rectangle{At: from, Rows: 1, Cols: to - from, Pitch: to - from}, scratch)
}
