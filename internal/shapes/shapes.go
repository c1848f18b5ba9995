// Package shapes checks the shapes that users give.
package shapes

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
)

// Bytes returns the size of a tensor whose elements are width bytes each.
func Bytes(width uintptr, shape []int) (int64, error) {
	size, overflowed := uint64(width), false
	for _, n := range shape {
		if n < 0 {
			return 0, fmt.Errorf("tidy: shape %v has a negative dimension", slices.Clone(shape))
		}
		var high uint64
		high, size = bits.Mul64(size, uint64(n))
		overflowed = n != 0 && (overflowed || high != 0 || size > math.MaxInt)
	}
	if overflowed {
		return 0, fmt.Errorf("tidy: the size of a tensor of shape %v overflows", slices.Clone(shape))
	}
	return int64(size), nil
}
