package host

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// reduction is a Reduce whose input is seen as three axes: the first one that is kept, and those before and
// after it. Each thread takes a range of the kept axis, and so a range of the results.
type reduction[T kernel.Float] struct {
	*evaluator[T]
	op   ir.Reduce
	out  *ir.View
	path kernel.Path // to the result that each element belongs to

	outer, kept, inner int
	units              int // into which the kept axis is cut
}

func prepareReduce[T kernel.Float](b Backend, values []ir.Value, op ir.Reduce, in *ir.Instr) backend.Kernel {
	shape := in.In[0].Shape
	size := ir.Size(shape)
	r := &reduction[T]{op: op, out: &in.Out[0], path: kernel.PathOf(in.Out[0].Broadcast(shape)), outer: 1, kept: 1}
	// A block is whole rows, and four if it can be, or else a part of one. So it is cut the same for any threads.
	width := r.path.Width()
	length := min(max(blockOf[T]()/width, 4)*width, 2*blockOf[T](), size)
	if width < length {
		length -= length % width
	}
	r.evaluator = newEvaluator[T](b, values, op.Expr, in.In, nil, length)

	if axis := slices.IndexFunc(r.out.Shape, func(n int) bool { return n > 1 }); axis >= 0 {
		r.outer, r.kept = ir.Size(shape[:axis]), shape[axis]
	}
	r.inner, r.units = size/r.outer/r.kept, r.kept
	if r.outer > 1 { // a short range of each row would take a call for little
		r.units = min(max(r.kept*r.inner/1024, 1), r.kept)
	}
	k := &parallel{units: r.units, cycles: size * (r.cycles + 12) / 16, scratchBytes: r.scratchBytes(), do: r.fold}
	if b.Fast {
		r.op.Accuracy = ir.Accurate
	}
	if op.Fold.IsSum() && kernel.IsLong[T](size/r.out.Size(), r.op.Accuracy) {
		k.scratchBytes, k.do = r.longSumBytes()+r.scratchBytes(), r.addLong
	}
	return k
}

// boundary returns the position on the kept axis at which a unit begins.
func (r *reduction[T]) boundary(unit int) int {
	return int(int64(unit) * int64(r.kept) / int64(r.units))
}

// eachBlock evaluates the elements that belong to a range of the kept axis, in order, and calls join on each block.
func (r *reduction[T]) eachBlock(f *frame[T], from, to int, join func()) {
	row, width := r.kept*r.inner, r.path.Width()
	first, end, rounds := from*r.inner, to*r.inner, r.outer
	if end-first == row {
		end, rounds = r.outer*row, 1
	}
	for round := range rounds {
		for position, end := round*row+first, round*row+end; position < end; position += f.n {
			n := min(r.block, end-position)
			if width > r.block {
				n = min(n, width-position%width)
			}
			f.evaluate(position, n)
			join()
		}
	}
}

func (r *reduction[T]) fold(t task) {
	f, dst := r.begin(t.memory, t.scratch), elements[T](t.memory, r.out)
	r.eachBlock(&f, r.boundary(t.from), r.boundary(t.to), func() {
		kernel.Fold(r.op.Fold, r.fast, dst, &r.path, f.position, f.result(0))
	})
}

// keptAtOnce returns how much of the kept axis has its long sums under way together, which bounds their scratch.
func (r *reduction[T]) keptAtOnce() int {
	const mostSums = 4096
	return min(max(mostSums/(r.out.Size()/r.kept), 1), r.kept)
}

func (r *reduction[T]) longSumBytes() int {
	return r.keptAtOnce() * (r.out.Size() / r.kept) * kernel.LongSumBytes
}

// addLong is fold for long sums, so T is float32.
func (r *reduction[T]) addLong(t task) {
	f, dst := r.begin(t.memory, t.scratch[r.longSumBytes():]), elements[float32](t.memory, r.out)
	results := r.out.Size() / r.kept // for each position on the kept axis
	for first, last := r.boundary(t.from), r.boundary(t.to); first < last; first += r.keptAtOnce() {
		end := min(first+r.keptAtOnce(), last)
		sums := kernel.StartLongSums(r.op.Fold, r.op.Accuracy, dst, r.out.Offset+first*results, r.out.Offset+end*results, t.scratch)
		r.eachBlock(&f, first, end, func() { sums.Add(&r.path, f.position, kernel.Elements[float32](kernel.Bytes(f.result(0)))) })
		sums.Finish()
	}
}
