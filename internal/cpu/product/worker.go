package product

import (
	"math"
	"unsafe"

	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// worker computes a part of one product, a block at a time.
type worker[T kernel.Float] struct {
	*job[T]
	*fixedScratch
	index                  int // of its product in the batch
	c                      Matrix[T]
	blockA, blockB, blockC []T
	wideA, wideB           []T // for the loaders

	order   order
	orderOf orderKey
}

// fixedScratch is the part of a worker's scratch that every job needs. Its size is a multiple of a cache line.
type fixedScratch struct {
	stack    [simd.StackBytes]byte
	segments [16 * segmentsInDot]simd.Segment
}

// orderKey is what decides a tile's order of addition, so that a worker can reuse the last one.
type orderKey struct {
	k, peel int
	first   bool
}

type span struct{ from, to int }

func (j *job[T]) worker(scratch []byte) worker[T] {
	rest := kernel.Elements[T](scratch[unsafe.Sizeof(fixedScratch{}):])
	wide, rest := rest[:j.loadedA+j.loadedB], rest[j.loadedA+j.loadedB:]
	return worker[T]{
		job: j, fixedScratch: (*fixedScratch)(unsafe.Pointer(&scratch[0])), wideA: wide[:j.loadedA], wideB: wide[j.loadedA:],
		blockB: rest[:j.scratchB], blockC: rest[j.scratchB:][:j.scratchC], blockA: rest[j.scratchB+j.scratchC:],
	}
}

// alignmentClasses returns how many different alignments to 16 bytes there are among rows or columns that are distance apart,
// if that alignment decides the order of addition, and otherwise 1. Each class is computed separately, in its own order.
func (w *worker[T]) alignmentClasses(of dots, distance int) int {
	switch {
	case w.dots != of || simd.TypeOf[T]() == simd.Float64 || distance%4 == 0:
		return 1
	case distance%2 == 0:
		return 2
	}
	return 4
}

// compute computes a rectangle of C.
func (w *worker[T]) compute(rows, cols span) {
	if w.columns == asC {
		w.images.Clear(rows.from, rows.to, cols.from, cols.to)
	}
	classes := w.alignmentClasses(alignedByColumns, w.b.Col)
	for j := cols.from; j < cols.to; j += classes * w.mostN {
		for class := j; class < min(j+classes, cols.to); class++ {
			n := min((cols.to-class+classes-1)/classes, w.mostN)
			for k := 0; k < w.k; k += w.mostK {
				w.block(rows, class, classes, n, k)
			}
		}
	}
}

// block adds one block of k to n columns of C, which are step apart from j on.
func (w *worker[T]) block(rows span, j, step, n, k int) {
	depth := min(w.mostK, w.k-k)
	b, peelOfB := w.packB(k, depth, j, step, n, rows.to-rows.from)
	classes := w.alignmentClasses(alignedByRows, w.a.Row)
	for i := rows.from; i < rows.to; i += w.mostM {
		m := min(w.mostM, rows.to-i)
		a := w.packA(i, m, k, depth)
		if w.columns == asC {
			c := Matrix[T]{Data: w.blockC, Row: pitch[T](n), Col: 1}
			lanes, _ := w.panel()
			w.add(c, a, b, m, roundUp(n, lanes), orderKey{k: depth, first: true})
			w.images.Refold(c.Data, c.Row, i, m, j, n)
			continue
		}
		for class := range min(classes, m) {
			a, c := a.from(class, 0), w.c.from(i+class, j)
			a.Row, c.Row, c.Col = a.Row*classes, c.Row*classes, c.Col*step
			key := orderKey{k: depth, first: k == 0 && !w.accumulates}
			switch w.dots {
			case alignedByRows:
				key.peel = peel(a.Data)
			case alignedByColumns:
				key.peel = peelOfB
			case noDots:
			}
			w.add(c, a, b, (m-class+classes-1)/classes, n, key)
		}
	}
}

// peel returns how many float32s lie before the next multiple of 16 bytes.
func peel[T kernel.Float](x []T) int { return int(-uintptr(unsafe.Pointer(&x[0])) % 16 / 4) }

// packB returns a block of B whose rows are dense, and are whole vectors long, and the peel of its first element in B itself.
func (w *worker[T]) packB(k, depth, j, step, n, rows int) (_ Matrix[T], peelOfB int) {
	lanes, _ := w.panel()
	packed := Matrix[T]{Data: w.blockB, Row: pitch[T](n), Col: 1}
	if w.columns == asB {
		w.images.Unfold(packed.Data, packed.Row, k, depth, j, n)
	} else {
		b := w.loadsB.blockOf(w.b, w.wideB, w.index, k, j, step, depth, n)
		peelOfB = peel(b.Data)
		// A copy pays if several tiles use it, and its rows lie so far apart that they would share cache sets.
		if isCompact := min(depth, 64)*b.Row*sizeOf[T]() <= 16<<10; b.Col == 1 && n%lanes == 0 && (rows <= simd.MostRows || isCompact || w.loadsB != nil) {
			return b, peelOfB
		}
		kernel.CopyMatrix(packed.Data, packed.Row, 1, b.Data, b.Row, b.Col, depth, n)
	}
	for row := 0; row < depth && n%lanes != 0; row++ {
		clear(packed.Data[row*packed.Row:][n:roundUp(n, lanes)]) // what lay there could be subnormal, and slow
	}
	return packed, peelOfB
}

// packA returns a block of A, which it unfolds or copies to scratch if it must.
func (w *worker[T]) packA(i, m, k, depth int) Matrix[T] {
	packed := Matrix[T]{Data: w.blockA, Row: pitch[T](depth), Col: 1}
	if w.columns == asA {
		w.images.Unfold(packed.Data, packed.Row, i, m, k, depth)
		return packed
	}
	a := w.loadsA.blockOf(w.a, w.wideA, w.index, i, k, 1, m, depth)
	if w.scratchA == 0 {
		return a
	}
	kernel.CopyMatrix(packed.Data, packed.Row, 1, a.Data, a.Row, a.Col, m, depth)
	return packed
}

// add adds the product of two blocks to c. Skipping zeros matters only in a row of A that is not finite.
func (w *worker[T]) add(c, a, b Matrix[T], m, n int, key orderKey) {
	if !w.skipsZeros {
		w.multiply(c, a, b, m, n, key)
		return
	}
	for i := range m {
		if row := a.from(i, 0); finite(row.Data, key.k, row.Col) {
			w.multiply(c.from(i, 0), row, b, 1, n, key)
		} else {
			multiplySkippingZeros(c.from(i, 0), row, b, n, key)
		}
	}
}

// multiply is add with vector code, a panel at a time. Sums that are not whole vectors in C go through scratch.
func (w *worker[T]) multiply(c, a, b Matrix[T], m, n int, key orderKey) {
	if w.order == nil || key != w.orderOf {
		w.order, w.orderOf = w.segments[:0], key
		switch {
		case w.dots == noDots:
			w.order = w.order.sequential(key.k, key.first)
		case w.isOneBlock:
			w.order = w.order.dots(key.k, key.k, simd.TypeOf[T](), key.peel, key.first)
		default:
			w.order = w.order.dots(key.k, gonumBlock, simd.TypeOf[T](), key.peel, key.first)
		}
	}
	size := unsafe.Sizeof(T(0))
	t := simd.Tile{
		A: unsafe.Pointer(&a.Data[0]), ARow: uintptr(a.Row) * size, AStep: uintptr(a.Col) * size, BStep: uintptr(b.Row) * size,
		Segments: &w.order[0], Stack: unsafe.Pointer(&w.stack),
	}
	lanes, panel := w.panel()
	for j := 0; j < n; j += panel {
		width := min(panel, n-j)
		to := c.from(0, j)
		sums, direct := to, to.Col == 1 && width%lanes == 0
		if !direct {
			sums = Matrix[T]{Data: w.blockC, Row: panel, Col: 1}
			if !key.first {
				kernel.CopyMatrix(sums.Data, panel, 1, to.Data, to.Row, to.Col, m, width)
			}
		}
		t.B, t.C, t.CRow = unsafe.Pointer(&b.Data[j]), unsafe.Pointer(&sums.Data[0]), uintptr(sums.Row)*size
		simd.Multiply[T](w.set, w.fast, t, m, (width+lanes-1)/lanes)
		if !direct {
			kernel.CopyMatrix(to.Data, to.Row, to.Col, sums.Data, panel, 1, m, width)
		}
	}
}

func multiplySkippingZeros[T kernel.Float](c, a, b Matrix[T], n int, key orderKey) {
	for j := range n {
		sum := &c.Data[j*c.Col]
		if key.first {
			*sum = 0
		}
		for k := 0; k < key.k && !math.IsNaN(float64(*sum)); k++ {
			if y := b.Data[k*b.Row+j]; y != 0 {
				*sum += T(a.Data[k*a.Col] * y) //nolint:unconvert // it keeps the compiler from fusing
			}
		}
	}
}
