package host

import (
	"sync"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// producer is a kernel that can apply an epilogue to its result. The convolutions are. A matrix product is not,
// since it was no quicker with one.
type producer interface {
	runWith(memory []backend.Memory, e kernel.Epilogue) error
}

// finisher is a kernel that can be an epilogue: a Map, which does any rectangle of its elements.
type finisher interface {
	finish(memory []backend.Memory, r kernel.Rectangle, scratch []byte)
	scratchSize() int
}

// joinedKernel runs a convolution together with the next step, a Map that overwrites its result.
// Each part of the result is then finished while it is in cache. That changes no bit, and no buffer of the plan.
//
// The Map's own step remains, and does nothing. So its time, and a fault in reading its operands, are put down to the producer's.
type joinedKernel struct {
	producer producer
	finisher finisher
	reuse    plan.Reuse
}

// leastJoined is the fewest elements of a result that is joined with its Map. A smaller one is still
// in cache for the next step anyway. Tests lower it.
var leastJoined = 1 << 17

// joinEpilogues replaces the kernels of each pair of steps that a joinedKernel can run.
func (e *executable) joinEpilogues() {
	for i := 1; i < len(e.kernels); i++ {
		p, isProducer := e.kernels[i-1].(producer)
		f, isFinisher := e.kernels[i].(finisher)
		if next := &e.plan.Steps[i]; isProducer && isFinisher && canFinish(e.plan.Values, &e.plan.Steps[i-1].Instr, next) {
			e.kernels[i-1] = &joinedKernel{p, f, next.Reuses[0]}
			e.kernels[i] = kernelFunc(func([]backend.Memory) error { return nil })
		}
	}
}

// canFinish reports whether the Map next writes nothing but the buffer of in's result, and takes its elements in the order of memory.
// The plan lets a step overwrite an input only if it reads each element to write the same one.
func canFinish(values []ir.Value, in *ir.Instr, next *plan.Step) bool {
	if op, isConvolve := in.Op.(ir.Convolve); isConvolve && op.To != ir.ToResults {
		return false
	}
	result := in.Out[0]
	return len(next.Out) == 1 && len(next.Reuses) == 1 && next.Reuses[0].From == result.Value && next.Out[0].Dense() &&
		result.Size() == values[result.Value].Len && result.Size() >= leastJoined
}

func (k *joinedKernel) Run(memory []backend.Memory) error {
	memory[k.reuse.To].Bytes = memory[k.reuse.From].Bytes // the buffer itself passes on in the Map's step
	e := epilogues.Get().(*epilogue)
	*e = epilogue{k.finisher, memory}
	err := k.producer.runWith(memory, e)
	*e = epilogue{}
	epilogues.Put(e)
	return err
}

// epilogue is a finisher with the memory of one run. It implements kernel.Epilogue.
type epilogue struct {
	finisher
	memory []backend.Memory
}

// epilogues pools them, so that a run allocates nothing.
var epilogues = sync.Pool{New: func() any { return new(epilogue) }}

func (e *epilogue) ScratchBytes() int { return e.scratchSize() }

func (e *epilogue) Finish(r kernel.Rectangle, scratch []byte) { e.finish(e.memory, r, scratch) }

func (k *mapKernel[T]) finish(memory []backend.Memory, r kernel.Rectangle, scratch []byte) {
	var f frame[T]
	f.begin(&k.evaluator, memory, scratch)
	if r.Cols == r.Pitch {
		r.Rows, r.Cols = 1, r.Rows*r.Cols
	}
	for r.Rows > 0 {
		part := r
		part.Rows = k.rowsAtOnce(r)
		if part.Rows == 1 {
			f.mapRange(r.At, r.At+r.Cols)
		} else {
			f.position, f.n = r.At, part.Rows*r.Cols
			f.runStages(part)
		}
		r.At, r.Rows = r.At+part.Rows*r.Pitch, r.Rows-part.Rows
	}
}

// rowsAtOnce returns how many of r's first rows can be one block, although there are gaps between them.
func (k *mapKernel[T]) rowsAtOnce(r kernel.Rectangle) int {
	c, rows := k.chains, min(max(k.mostAtOnce()/r.Cols, 1), r.Rows)
	switch {
	case rows == 1 || c == nil || c.needsRuns || r.Cols < leastChainedCols:
		return 1
	case c.width == k.instr.Out[0].Size(): // no input is a broadcast
		return rows
	case r.Pitch == c.width && r.At%c.width+r.Cols <= c.width:
		return min(rows, c.rowsFrom(r.At))
	}
	return 1
}
