package host

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// reduceKernel runs a Reduce. It sees the input as three axes: the first one that is kept, and all those before and
// after it. A unit of its work is a range of the kept axis, so each result belongs to one thread.
type reduceKernel[T kernel.Float] struct {
	evaluator[T]
	workload
	fold     ir.Fold
	accuracy ir.Accuracy
	path     kernel.Path // visits the result that each element of the input belongs to

	outer, kept, inner int // the lengths of the three axes
	longSumBytes       int // the scratch for sums that are long enough to need float64, or zero if they are not
}

// mostLongSums is how many long sums are accumulated together, which bounds their scratch.
const mostLongSums = 4096

func prepareReduce[T kernel.Float](b Backend, values []ir.Value, in *ir.Instr) backend.Kernel {
	op, shape, out := in.Op.(ir.Reduce), in.In[0].Shape, &in.Out[0]
	size := ir.Size(shape)
	k := &reduceKernel[T]{fold: op.Fold, accuracy: op.Accuracy, path: kernel.PathOf(out.Broadcast(shape)), outer: 1, kept: 1}
	// A block is whole rows, at least four if they fit, or else a part of one row. So it is the same for any number of threads.
	width := k.path.Width()
	block := min(max(blockLength[T]()/width, 4)*width, 2*blockLength[T](), size)
	if width < block {
		block -= block % width
	}
	k.block, k.fast = int32(block), b.Fast
	cycles := k.compile(values, in, nil)

	if axis := slices.IndexFunc(out.Shape, func(n int) bool { return n > 1 }); axis >= 0 {
		k.outer, k.kept = ir.Size(shape[:axis]), shape[axis]
	}
	k.inner = size / k.outer / k.kept
	if b.Fast {
		k.accuracy = ir.Accurate
	}
	if op.Fold.IsSum() && kernel.IsLong[T](size/out.Size(), k.accuracy) {
		positions, resultsEach := k.longSumBatch()
		k.longSumBytes = positions * resultsEach * kernel.LongSumBytes
	}
	k.workload = workload{k.kept, size * (cycles + 12) / 16, k.longSumBytes + k.scratchSize()}
	if k.outer > 1 { // a unit then takes a piece of each row, which must be long enough to be worth a call
		k.units = min(max(k.kept*k.inner/1024, 1), k.kept)
	}
	return k
}

// longSumBatch returns how many positions of the kept axis have their long sums accumulated together, and the results for each.
func (k *reduceKernel[T]) longSumBatch() (positions, resultsEach int) {
	resultsEach = k.instr.Out[0].Size() / k.kept
	return min(max(mostLongSums/resultsEach, 1), k.kept), resultsEach
}

func (k *reduceKernel[T]) Run(memory []backend.Memory) error { return k.share(k, task{memory: memory}) }

func (k *reduceKernel[T]) do(t task) {
	var f frame[T]
	f.begin(&k.evaluator, t.memory, t.scratch[k.longSumBytes:])
	out := &k.instr.Out[0]
	from, to := int(int64(t.from)*int64(k.kept)/int64(k.units)), int(int64(t.to)*int64(k.kept)/int64(k.units))
	if k.longSumBytes == 0 {
		dst := elements[T](t.memory, out)
		k.eachBlock(&f, from, to, func() { kernel.Fold(k.fold, k.fast, dst, &k.path, f.position, f.result(0)) })
		return
	}
	dst := elements[float32](t.memory, out) // no other type has long sums
	positions, resultsEach := k.longSumBatch()
	for first := from; first < to; first += positions {
		end := min(first+positions, to)
		sums := kernel.StartLongSums(k.fold, k.accuracy, dst, out.Offset+first*resultsEach, out.Offset+end*resultsEach, t.scratch)
		k.eachBlock(&f, first, end, func() { sums.Add(&k.path, f.position, kernel.Elements[float32](kernel.Bytes(f.result(0)))) })
		sums.Finish()
	}
}

// eachBlock evaluates the elements in a range of the kept axis, in row-major order, and calls accumulate after each block.
func (k *reduceKernel[T]) eachBlock(f *frame[T], from, to int, accumulate func()) {
	row, width, block := k.kept*k.inner, k.path.Width(), int(k.block)
	first, end, rows := from*k.inner, to*k.inner, k.outer
	if end-first == row { // the rows join into one
		end, rows = k.outer*row, 1
	}
	for i := range rows {
		for position, end := i*row+first, i*row+end; position < end; position += f.n {
			n := min(block, end-position)
			if width > block {
				n = min(n, width-position%width)
			}
			f.evaluate(position, n)
			accumulate()
		}
	}
}
