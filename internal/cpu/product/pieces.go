package product

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/team"
)

// pieces is a product with a stored operand, which Gonum computes a piece at a time, with the bits that it would give for the whole.
// No piece is large enough for Gonum to start goroutines, on which a fault in a mapped file would end the process.
type pieces[T kernel.Float] struct {
	Product[T]
	lib  BLAS
	a, b *loader[T]

	rows, cols int // of a piece of C
	loadDepth  int // how much of k is loaded at a time
	callDepth  int // and how much of that each call takes
	parts      int
}

func (p *Product[T]) runInPieces(lib BLAS) {
	isGemm := p.Routine == ir.Gemm
	isInOrderOfK := isGemm && (p.TransA || !p.TransB)
	c := &pieces[T]{
		Product: *p, lib: lib, rows: p.M, cols: p.N, loadDepth: p.K, callDepth: p.K,
		a: loaderOf(p.StoredA, p.A, p.TransA, !isGemm), b: loaderOf(p.StoredB, p.B, p.TransB, !isInOrderOfK),
	}
	const loadElements = 1 << 15
	if isInOrderOfK || isGemm && !hasFewBlocks(p.M, p.N) { // these are Gonum's own blocks, or blocks make no difference
		c.rows, c.cols, c.loadDepth, c.callDepth = min(gonumBlock, p.M), min(gonumBlock, p.N), min(loadElements/gonumBlock, p.K), gonumBlock
	} else {
		const group = 16 // a multiple of the rows that Gonum's Gemv takes together
		lines := max(loadElements/p.K/group, 1) * group
		if c.a != nil {
			c.rows = min(lines, p.M)
		}
		if c.b != nil {
			c.cols = min(lines, p.N)
		}
	}
	c.parts = team.Parts(c.count(), int(min(int64(p.Batch*p.M*p.N)*int64(p.K)/2, math.MaxInt)))
	team.Run(c, c.parts, (c.a.scratchFor(c.rows, c.loadDepth)+c.b.scratchFor(c.loadDepth, c.cols))*sizeOf[T]())
}

func (c *pieces[T]) down() int   { return (c.M + c.rows - 1) / c.rows }
func (c *pieces[T]) across() int { return (c.N + c.cols - 1) / c.cols }
func (c *pieces[T]) count() int  { return c.Batch * c.down() * c.across() }

// Do implements team.Job.
func (c *pieces[T]) Do(part int, scratch []byte) {
	from, to := team.Range(part, c.parts, c.count())
	for piece := from; piece < to; piece++ {
		c.compute(kernel.Elements[T](scratch), piece/c.across()/c.down(), piece/c.across()%c.down()*c.rows, piece%c.across()*c.cols)
	}
}

// compute computes the piece of one matrix of the batch that begins at (i, j).
func (c *pieces[T]) compute(scratch []T, batch, i, j int) {
	piece := Product[T]{Product: c.Product.Product, M: min(c.rows, c.M-i), N: min(c.cols, c.N-j)}
	sums := Matrix[T]{Data: c.C[(batch*c.M+i)*c.N+j:], Row: c.N, Col: 1}
	for k := 0; k < c.K; k += c.loadDepth {
		depth := min(c.loadDepth, c.K-k)
		a := c.a.blockOf(c.A, scratch, batch, i, k, 1, piece.M, depth)
		b := c.b.blockOf(c.B, scratch[c.a.scratchFor(c.rows, c.loadDepth):], batch, k, j, 1, depth, piece.N)
		for done := 0; done < depth; done += c.callDepth {
			piece.K = min(c.callDepth, depth-done)
			piece.call(c.lib, a.from(0, done), b.from(done, 0), sums)
			piece.Accumulate = true
		}
	}
}
