package kernel

import (
	"math"

	"github.com/chewxy/math32"
)

// Rows applies SoftMax to each row of x, or with SoftMaxB takes grad back through
// the softmax whose output x is. dst must overlap neither.
func Rows[T Float](op Op, dst, x, grad []T, width int) {
	exp, ok := any(math32.Exp).(func(T) T)
	if !ok {
		exp = any(math.Exp).(func(T) T)
	}
	for at := 0; at < len(dst); at += width {
		if op == SoftMax {
			softMax(dst[at:at+width], x[at:at+width], x[0], exp)
		} else {
			softMaxB(dst[at:at+width], x[at:at+width], grad[at:at+width])
		}
	}
}

// softMax begins its search for the row's maximum at top, and skips the row's
// first element. Stock does so, with the first element of the whole tensor.
func softMax[T Float](dst, row []T, top T, exp func(T) T) {
	for _, v := range row[1:] {
		if v > top {
			top = v
		}
	}
	var sum T
	for i, v := range row {
		dst[i] = exp(v - top)
		sum += dst[i]
	}
	sum = 1 / sum
	for i := range dst {
		dst[i] *= sum
	}
}

func softMaxB[T Float](dst, out, grad []T) {
	var sum T
	for i := range out {
		sum += out[i] * grad[i]
	}
	for i := range dst {
		dst[i] = (grad[i] - sum) * out[i]
	}
}
