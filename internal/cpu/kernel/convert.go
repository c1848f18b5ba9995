package kernel

import "github.com/tensortidy/tensortidy/internal/cpu/simd"

// Number is an element type that Convert takes.
type Number interface {
	float32 | float64 | int32 | int64
}

// Convert sets each element of dst to that of src, as Go converts it.
func Convert[D, S Number](dst []D, src []S) {
	for i, x := range src[:len(dst)] {
		dst[i] = D(x)
	}
}

// NonZero sets each element of dst to whether that of src is not zero.
func NonZero[S Number](dst []bool, src []S) {
	for i, x := range src[:len(dst)] {
		dst[i] = x != 0
	}
}

// FromBools sets each element of dst to 1 or 0.
func FromBools[T Float](dst []T, src []bool) {
	for i := simd.FromBools(dst, src); i < len(dst); i++ {
		dst[i] = choose[T](src[i], 1, 0)
	}
}

// ToBools is NonZero for floats.
func ToBools[T Float](dst []bool, src []T) {
	done := simd.ToBools(dst, src)
	NonZero(dst[done:], src[done:])
}
