package product

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
	"github.com/tensortidy/tensortidy/internal/cpu/team"
)

// job is a batch of products, cut into parts. In a convolution one of its three
// matrices is the columns of the images, which exist only a block at a time.
type job[T kernel.Float] struct {
	set            simd.Set
	fast           bool
	batch, m, n, k int
	a, b, c        Matrix[T]

	dots    dots
	isWhole bool // k is not cut into blocks

	columns role
	images  kernel.Images[T]
	careful bool // it passes over the zeros of B

	rows, cols          cut
	batchParts          int
	mostM, mostN, mostK int    // of a block
	roomA, roomB, roomC int    // elements of scratch
	notFinite           uint32 // set atomically, and no atomic.Bool since a job is copied
}

// dots says whether the order is that of dot products, and if so whose alignment decides it.
type dots uint8

const (
	noDots    dots = iota
	ofColumns      // of B
	ofRows         // of A, since we compute the transpose of stock's product
)

// role is which matrix the columns are.
type role uint8

const (
	noColumns role = iota
	asA
	asB
	asC
)

// cut divides a length into parts of whole units.
type cut struct{ length, unit, parts int }

func (c cut) units() int { return (c.length + c.unit - 1) / c.unit }
func (c cut) each() int  { return (c.units() + c.parts - 1) / c.parts * c.unit }

func (c cut) part(i int) (from, to int) {
	from, to = team.Range(i, c.parts, c.units())
	return from * c.unit, min(to*c.unit, c.length)
}

// MostWhole is the longest k that is taken in one block, which bounds the scratch.
const MostWhole = 1 << 14

func (j *job[T]) takeDots(d dots) {
	blocks := func(n int) int { return (n + gonumBlock - 1) / gonumBlock }
	j.dots, j.isWhole = d, blocks(j.m)*blocks(j.n) < gonumFewBlocks
}

func sizeOf[T kernel.Float]() int { return int(unsafe.Sizeof(T(0))) }

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// panel returns the elements of a vector and of a whole panel.
func (j *job[T]) panel() (lanes, width int) {
	bytes, vectors := j.set.Panel()
	return bytes / sizeOf[T](), bytes / sizeOf[T]() * vectors
}

var jobs [2]sync.Pool // by the size of the floats

// run reports whether the operands were finite, or may as well have been.
func (j *job[T]) run() bool {
	pool := &jobs[sizeOf[T]()/8]
	shared, _ := pool.Get().(*job[T])
	if shared == nil {
		shared = new(job[T])
	}
	*shared = *j
	shared.check()
	shared.divide()
	team.Run(shared, shared.batchParts*shared.rows.parts*shared.cols.parts, shared.size())
	finite := shared.notFinite == 0
	*shared = job[T]{}
	pool.Put(shared)
	return finite
}

// check does for the matrices what the assembly does not.
func (j *job[T]) check() {
	if j.columns != asA {
		simd.Reads(j.a.span(j.batch, j.m, j.k))
	}
	if j.columns != asB {
		simd.Reads(j.b.span(j.batch, j.k, j.n))
	}
	if j.columns != asC {
		simd.Writes(j.c.span(j.batch, j.m, j.n))
	}
}

// divide cuts the result into parts that are as square as can be, since each reads
// all of its rows of A and its columns of B.
func (j *job[T]) divide() {
	lanes, width := j.panel()
	j.rows, j.cols = cut{j.m, 2, 1}, cut{j.n, width, 1}
	if j.columns == asC { // one part adds everything that a pixel gets
		j.rows.unit, j.cols.unit = j.images.Taps(), j.images.Places()
	}
	cycles := j.batch * (j.m + 4) * roundUp(j.n, lanes) * (j.k + 4) / (2 * lanes)
	workers := team.Size(cycles)
	most := team.PartsFor(workers, cycles)
	j.batchParts = min(j.batch, most)
	const roomy = 512 // a part this long loses little by sharing nothing
	for parts := j.batchParts; parts < most; parts = j.batchParts * j.rows.parts * j.cols.parts {
		longer, other := &j.rows, &j.cols
		if longer.each() < other.each() {
			longer, other = other, longer
		}
		if longer.parts == longer.units() {
			longer = other
		}
		if longer.parts == longer.units() || parts >= workers && parts%workers == 0 && longer.each() < roomy {
			break
		}
		longer.parts++
	}
}

// size chooses the blocks, and returns the bytes of a worker's scratch. A panel of B
// is to stay in the first-level cache, and the blocks of A and B in the second.
func (j *job[T]) size() int {
	const panelBytes, blockBytes = 16 << 10, 128 << 10
	_, width := j.panel()
	j.mostK = min(max(panelBytes/sizeOf[T]()/width, 128), j.k)
	if j.isWhole {
		j.mostK = j.k
	}
	elements := blockBytes / sizeOf[T]()
	j.mostN = min(max(min(elements/j.mostK, 512)/width, 1)*width, roundUp(j.cols.each(), width))
	j.mostM = min(max(min(elements/2/j.mostK, 96)/simd.MostRows, 1)*simd.MostRows, j.rows.each())
	j.roomB, j.roomC = j.mostK*pitch[T](j.mostN), j.mostM*width
	if j.columns == asC {
		j.mostM = min(max(j.mostM/j.rows.unit, 1)*j.rows.unit, j.m)
		j.mostN = min(j.mostN, max(elements/j.mostM/width, 1)*width)
		j.roomC = j.mostM * pitch[T](j.mostN)
	}
	if j.columns == asA || j.packsA() {
		j.roomA = j.mostM * pitch[T](j.mostK)
	}
	return int(unsafe.Sizeof(fixedScratch{})) + (j.roomA+j.roomB+j.roomC)*sizeOf[T]()
}

// packsA reports whether A is transposed, and used often enough to pay for turning it.
func (j *job[T]) packsA() bool { return j.a.Row == 1 && j.a.Col > 1 && j.cols.each() >= 64 }

// pitch returns the distance between rows of scratch: an odd number of cache lines,
// so that a column of them is spread over the whole cache.
func pitch[T kernel.Float](length int) int {
	line := 64 / sizeOf[T]()
	return (roundUp(length, line)/line | 1) * line
}

// Do implements team.Job.
func (j *job[T]) Do(part int, scratch []byte) {
	w := j.worker(scratch)
	j0, j1 := j.cols.part(part % j.cols.parts)
	i0, i1 := j.rows.part(part / j.cols.parts % j.rows.parts)
	first, end := team.Range(part/j.cols.parts/j.rows.parts, j.batchParts, j.batch)
	for i := first; i < end; i++ {
		w.a, w.b, w.c = j.a, j.b, j.c
		w.a.Data, w.b.Data, w.c.Data = j.a.Data[i*j.a.Next:], j.b.Data[i*j.b.Next:], j.c.Data[i*j.c.Next:]
		w.compute(span{i0, i1}, span{j0, j1})
		if j.fast || j.columns != noColumns {
			continue
		}
		// An Inf or a NaN in an operand spoils a whole row or column.
		if c := w.c.from(i0, j0); !finite(c.Data, j1-j0, 1) || !finite(c.Data, i1-i0, c.Row) {
			atomic.StoreUint32(&j.notFinite, 1)
		}
	}
}

func finite[T kernel.Float](x []T, n, step int) bool {
	for i := range n {
		if v := x[i*step]; v*0 != 0 {
			return false
		}
	}
	return true
}
