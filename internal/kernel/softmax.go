package kernel

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/ir"
)

// SoftMax carries out op on x, which is groups of size by inner elements, along
// the axis of length size. first is the first element of the whole tensor, and
// only a gradient reads grad. dst may be x or grad.
func SoftMax[T Float](op ir.SoftMax, dst, x, grad []T, size, inner int, first T) {
	span := (size-1)*inner + 1
	for group := 0; group < len(dst); group += size * inner {
		for at := group; at < group+inner; at++ {
			to, from := dst[at:at+span], x[at:at+span]
			switch {
			case op.Gradient && op.Log:
				logSoftMaxGradient(to, from, grad[at:at+span], inner, op.Rows)
			case op.Gradient:
				softMaxGradient(to, from, grad[at:at+span], inner)
			default:
				softMax(to, from, inner, shift(from, inner, choose(op.Rows, first, from[0])), op.Log)
			}
		}
	}
}

// shift returns what to subtract from x before exp. Stock takes the greatest of
// first and all but x[0]. That is as good as x's maximum while it is near it.
func shift[T Float](x []T, step int, first T) T {
	const near = 20
	rest := T(math.Inf(-1))
	for i := step; i < len(x); i += step {
		if x[i] > rest {
			rest = x[i]
		}
	}
	stock, top := choose(rest > first, rest, first), choose(rest > x[0], rest, x[0])
	return choose(stock-top <= near && top-stock <= near, stock, top)
}

func softMax[T Float](dst, x []T, step int, shift T, log bool) {
	exp := Function[T](ir.Exp)
	var sum T
	for i := 0; i < len(x); i += step {
		z := x[i] - shift
		e := exp(z)
		dst[i] = choose(log, z, e)
		sum += e
	}
	if log {
		sum = Function[T](ir.Log)(sum)
		for i := 0; i < len(x); i += step {
			dst[i] -= sum
		}
		return
	}
	sum = 1 / sum
	for i := 0; i < len(x); i += step {
		dst[i] *= sum
	}
}

func softMaxGradient[T Float](dst, y, grad []T, step int) {
	var sum T
	for i := 0; i < len(y); i += step {
		sum += y[i] * grad[i]
	}
	for i := 0; i < len(y); i += step {
		dst[i] = (grad[i] - sum) * y[i]
	}
}

func logSoftMaxGradient[T Float](dst, y, grad []T, step int, rows bool) {
	exp := Function[T](ir.Exp)
	sum := choose(rows, grad[0], 0+grad[0])
	for i := step; i < len(y); i += step {
		sum += grad[i]
	}
	for i := 0; i < len(y); i += step {
		dst[i] = grad[i] - exp(y[i])*sum
	}
}
