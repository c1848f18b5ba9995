package product

import "github.com/tensortidy/tensortidy/internal/cpu/kernel"

// This file is about operands that are flipped: they lie transposed from how BLAS is to take them. See ir.Product.

func (p *Product[T]) isFlippedA() bool { return p.A.isFlipped(p.TransA, p.M, p.K) }
func (p *Product[T]) isFlippedB() bool { return p.B.isFlipped(p.TransB, p.K, p.N) }

func (a Matrix[T]) isFlipped(transposed bool, rows, cols int) bool {
	return rows > 1 && cols > 1 && (a.Row == 1) != transposed
}

// unflipping returns a loader that gives blocks of a flipped operand as a dense copy of it would hold them. s may be nil.
func unflipping[T kernel.Float](s *Stored, a Matrix[T], transposed bool, rows, cols int) loader[T] {
	if transposed {
		return loader[T]{row: 1, col: rows, next: rows * cols, isTransposed: true, flipped: rowsOf(s, a)}
	}
	return loader[T]{row: cols, col: 1, next: rows * cols, flipped: rowsOf(s, a.Transposed())}
}

// transpose copies width elements of each of count lines to the columns of dst, whose rows are pitch apart.
func (l *lines[T]) transpose(dst []T, pitch, batch, line, count, at, width int) {
	if l.storage == typeOf[T]() {
		kernel.CopyMatrix(dst, pitch, 1, kernel.Elements[T](l.from(batch, line, at)), 1, l.apart, width, count)
		return
	}
	const side = 32
	var wide [side * side]T
	for i := 0; i < count; i += side {
		for j := 0; j < width; j += side {
			rows, cols := min(side, count-i), min(side, width-j)
			for row := range rows {
				l.copy(wide[row*side:], batch, line+i+row, run{at + j, cols, cols})
			}
			kernel.CopyMatrix(dst[j*pitch+i:], pitch, 1, wide[:], 1, side, cols, rows)
		}
	}
}
