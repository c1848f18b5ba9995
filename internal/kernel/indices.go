package kernel

import (
	"fmt"

	"github.com/tensortidy/tensortidy/internal/ir"
)

// Index is an element type that can list positions.
type Index interface{ int | int32 | int64 }

// CheckIndices returns an error unless every index is a position on an axis of the given length.
func CheckIndices[I Index](indices []I, length int) error {
	for i, index := range indices {
		if index < 0 || int64(index) >= int64(length) {
			return fmt.Errorf("index %d, at position %d, is outside an axis of length %d", index, i, length)
		}
	}
	return nil
}

// Gather picks from src, which is groups of length rows of width bytes, the rows
// of each group that indices list.
func Gather[I Index](dst, src []byte, indices []I, length, width int) {
	for ; len(dst) > 0; src = src[length*width:] {
		for _, index := range indices {
			dst = dst[copy(dst, src[int(index)*width:][:width]):]
		}
	}
}

// Scatter is the gradient of Gather, with width in elements.
func Scatter[T Float, I Index](dst, src []T, indices []I, length, width int) {
	clear(dst)
	for ; len(src) > 0; dst = dst[length*width:] {
		for _, index := range indices {
			row := dst[int(index)*width:][:width]
			Binary(ir.Add, row, row, src[:width])
			src = src[width:]
		}
	}
}
