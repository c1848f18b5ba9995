package product

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// denseCopy returns an operand in aligned memory, laid out as BLAS takes it with the given flag.
func denseCopy[T kernel.Float](a Matrix[T], transposed bool, batch, rows, cols int) Matrix[T] {
	if transposed {
		return denseCopy(a.Transposed(), false, batch, cols, rows).Transposed()
	}
	c := Matrix[T]{placed[T](batch*rows*cols, 0), cols, 1, rows * cols}
	for at := range c.Data {
		c.Data[at] = a.Data[at/c.Next*a.Next+at/cols%rows*a.Row+at%cols*a.Col]
	}
	return c
}

func TestFlippedOperandsGiveGonumsBitsForDenseCopies(t *testing.T) {
	inBothTypes(t, flippedProducts[float32], flippedProducts[float64])
}

func flippedProducts[T kernel.Float](t *testing.T) {
	r := rand.New(rand.NewPCG(11, testkit.Seed(t)))
	for trial := range testkit.Trials(100) {
		p := randomProduct[T](r)
		if trial%8 == 0 {
			p.Routine, p.N, p.TransB = ir.Gemv, 1, false
			p.B = operand[T](r, false, p.Batch, p.K, 1)
			p.B.Row = 1
		}
		copied := p
		flip := func(a, dense *Matrix[T], stored **Stored, transposed bool, rows, cols int) {
			if rows == 1 || cols == 1 || r.IntN(4) == 0 {
				return
			}
			*a = operand[T](r, !transposed, p.Batch, rows, cols)
			if trial%7 == 0 {
				a.Data[r.IntN(len(a.Data))] = T(math.Inf(1))
			}
			plain := *a
			if trial%3 == 0 {
				plain, *a, *stored = twins(r, *a)
			}
			*dense = denseCopy(plain, transposed, p.Batch, rows, cols)
		}
		flip(&p.A, &copied.A, &p.StoredA, p.TransA, p.M, p.K)
		flip(&p.B, &copied.B, &p.StoredB, p.TransB, p.K, p.N)
		got := result(t, p, func(p *Product[T]) { p.Run(gonum.Implementation{}) })
		require.True(t, slices.EqualFunc(result(t, copied, byGonum), got, equalOrBothNaN), "trial %d: %v", trial, &p)
	}
}

func TestFlippedOperandsAllocateNothing(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector makes sync.Pool drop entries")
	}
	const side = 70
	r := rand.New(rand.NewPCG(14, testkit.Seed(t)))
	flipped, vector := operand[float32](r, true, 1, side, side), Matrix[float32]{Data: numbers[float32](r, side), Row: 1, Col: 1}
	for _, p := range []*Product[float32]{{N: side, B: flipped}, {Product: ir.Product{Routine: ir.Gemv}, N: 1, B: vector}} {
		p.Batch, p.M, p.K, p.A, p.C = 1, side, side, flipped, make([]float32, side*p.N)
		require.Zero(t, testing.AllocsPerRun(5, func() { p.Run(gonum.Implementation{}) }), p)
		require.Zero(t, testing.AllocsPerRun(5, func() { p.runInPieces(gonum.Implementation{}) }), p)
	}
}
