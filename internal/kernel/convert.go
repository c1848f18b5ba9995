package kernel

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
