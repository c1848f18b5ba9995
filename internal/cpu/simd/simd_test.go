package simd

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTransposeTakesRaggedSizesInEitherDirection(t *testing.T) {
	if Best == None {
		t.Skip("there is no vector code")
	}
	t.Run("4 bytes", transposesRaggedSizes[uint32])
	t.Run("8 bytes", transposesRaggedSizes[uint64])
}

// Transpose goes down the source if its rows lie closer than those of dst, for a range of heights that these pass on both sides.
func transposesRaggedSizes[T uint32 | uint64](t *testing.T) {
	const margin = 16
	for rows := VectorBytes / sizeOf[T](); rows <= 130; rows++ {
		for cols := 16 / sizeOf[T](); cols <= 13; cols++ {
			for _, gaps := range [][2]int{{0, 0}, {3, 1}, {1, rows}} {
				dstRow, srcRow := rows+gaps[0], cols+gaps[1]
				src, got := make([]T, (rows-1)*srcRow+cols), make([]T, cols*dstRow+2*margin)
				for i := range src {
					src[i] = ^T(i)
				}
				want := slices.Clone(got)
				for i := range rows * cols {
					want[margin+i%cols*dstRow+i/cols] = src[i/cols*srcRow+i%cols]
				}
				require.True(t, Transpose(got[margin:], dstRow, src, srcRow, rows, cols))
				require.True(t, slices.Equal(want, got), "%d by %d, from rows %d apart to rows %d apart", rows, cols, srcRow, dstRow)
			}
		}
	}
}
