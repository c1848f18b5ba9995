package product

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// wholeNumbers fills an operand with numbers whose products add up exactly, in any order.
func wholeNumbers[T kernel.Float](r *rand.Rand, a Matrix[T]) Matrix[T] {
	for i := range a.Data {
		a.Data[i] = T(r.IntN(15) - 7)
	}
	return a
}

func TestThinProductsOfRealSizesAreRightOnAnyThreads(t *testing.T) {
	t.Run("float32", thinProducts[float32])
	t.Run("float64", thinProducts[float64])
}

func thinProducts[T kernel.Float](t *testing.T) {
	r := rand.New(rand.NewPCG(12, testkit.Seed(t)))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	run := func(p *Product[T]) { p.Run(gonum.Implementation{}) }
	for i, size := range [][3]int{{1, 768, 771}, {3, 4101, 70}, {2, 67, 8200}, {4099, 1, 131}} {
		for _, isTransposed := range []bool{false, true} {
			p := Product[T]{Product: ir.Product{TransB: isTransposed, Accumulate: i == 2}, Batch: 1, M: size[0], N: size[1], K: size[2]}
			if p.N == 1 {
				p.Product = ir.Product{Routine: ir.Gemv, TransA: isTransposed}
			}
			p.A, p.B = operand[T](r, p.TransA, 1, p.M, p.K), denseCopy(operand[T](r, false, 1, p.K, p.N), p.TransB, 1, p.K, p.N)
			require.True(t, sameBits(result(t, p, byGonum), result(t, p, run)), "%v lacks Gonum's bits", &p)

			p.Fast = true
			runtime.GOMAXPROCS(1)
			alone := result(t, p, run)
			runtime.GOMAXPROCS(5)
			require.True(t, sameBits(alone, result(t, p, run)), "%v depends on the threads", &p)

			p.A, p.B = wholeNumbers(r, p.A), wholeNumbers(r, p.B)
			require.True(t, slices.Equal(result(t, p, byGonum), result(t, p, run)), "%v is wrong", &p)
		}
	}
}

func TestASerialThinJobHasOnePart(t *testing.T) {
	serial := thin[float32]{fast: true, isSerial: true, batch: 1, m: 1, n: 4096, k: 4096}
	serial.divide()
	require.Equal(t, 1, serial.slabs.parts*serial.cols.parts)
}
