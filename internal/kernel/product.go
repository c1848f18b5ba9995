package kernel

import (
	"gonum.org/v1/gonum/blas"

	"github.com/tensortidy/tensortidy/internal/ir"
)

// BLAS is the library that does products.
type BLAS interface {
	blas.Float32
	blas.Float64
}

// Matrix is an operand of a product. Its element (i, j) is Data[i*Row+j*Col].
type Matrix[T Float] struct {
	Data     []T
	Row, Col int
}

// forBLAS returns the flag and the leading dimension of a matrix of the given size.
func (a Matrix[T]) forBLAS(transposed bool, rows, cols int) (blas.Transpose, int) {
	if transposed {
		return blas.Trans, choose(cols == 1, rows, a.Col)
	}
	return blas.NoTrans, choose(rows == 1, cols, a.Row)
}

// Product sets c, which is m by n and dense, to a times b, with the call that stock makes.
func Product[T Float](lib BLAS, op ir.Product, c []T, a, b Matrix[T], m, n, k int) {
	ta, lda := a.forBLAS(op.TransA, m, k)
	tb, ldb := b.forBLAS(op.TransB, k, n)
	rows, cols := m, k // of a as it is stored
	if op.TransA {
		rows, cols = k, m
	}
	if op.Routine == ir.Gemv {
		clear(c)
	}
	switch c := any(c).(type) {
	case []float32:
		x, y := any(a.Data).([]float32), any(b.Data).([]float32)
		switch op.Routine {
		case ir.Gemm:
			lib.Sgemm(ta, tb, m, n, k, 1, x, lda, y, ldb, 0, c, n)
		case ir.Gemv:
			lib.Sgemv(ta, rows, cols, 1, x, lda, y[:k], 1, 0, c, 1)
		case ir.Inner:
			c[0] = lib.Sdot(k, x[:k], 1, y[:k], 1)
		}
	case []float64:
		x, y := any(a.Data).([]float64), any(b.Data).([]float64)
		switch op.Routine {
		case ir.Gemm:
			lib.Dgemm(ta, tb, m, n, k, 1, x, lda, y, ldb, 0, c, n)
		case ir.Gemv:
			lib.Dgemv(ta, rows, cols, 1, x, lda, y[:k], 1, 0, c, 1)
		case ir.Inner:
			c[0] = lib.Ddot(k, x[:k], 1, y[:k], 1)
		}
	}
}
