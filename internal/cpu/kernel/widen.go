package kernel

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// ReadFloats fills dst from the first elements of src, which are floats of any type and are aligned to their size.
// Each is exact, except that a float64 is rounded to the nearest float32.
func ReadFloats[T Float](dst []T, src []byte, from ir.Type) {
	src = src[:len(dst)*int(from.Size)]
	switch from {
	case ir.Float16, ir.BFloat16:
		widen(dst, Elements[uint16](src), from == ir.BFloat16)
	case ir.Float32:
		copyFloats(dst, Elements[float32](src))
	case ir.Float64:
		copyFloats(dst, Elements[float64](src))
	default:
		panic("kernel: ReadFloats lacks this type")
	}
}

func copyFloats[D, S Float](dst []D, src []S) {
	if same, ok := any(dst).([]S); ok {
		copy(same, src)
		return
	}
	for i, x := range src {
		dst[i] = D(x)
	}
}

func widen[T Float](dst []T, src []uint16, isBFloat bool) {
	if singles, ok := any(dst).([]float32); ok {
		done := simd.Widen(singles, src, isBFloat)
		dst, src = dst[done:], src[done:]
	}
	if isBFloat {
		for i, bits := range src {
			dst[i] = T(math.Float32frombits(uint32(bits) << 16))
		}
		return
	}
	for i, bits := range src {
		dst[i] = T(fromFloat16(bits))
	}
}

// fromFloat16 makes a NaN quiet, as the processors' own instructions do.
func fromFloat16(bits uint16) float32 {
	const infinity, leastNormal = 0x7c00, 0x0400
	sign, size := uint32(bits&0x8000)<<16, uint32(bits&0x7fff)
	switch {
	case size > infinity:
		size = size<<13 | 0x7fc00000
	case size == infinity:
		size = 0x7f800000
	case size >= leastNormal:
		size = size<<13 + (127-15)<<23 // the exponent's bias changes
	default:
		size = math.Float32bits(float32(size) * 0x1p-24)
	}
	return math.Float32frombits(sign | size)
}
