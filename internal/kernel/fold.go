package kernel

import "github.com/tensortidy/tensortidy/internal/ir"

// Fold joins a block of a reduction's input, which begins at a position, into
// dst. p visits the element of dst that each element of the input belongs to, with
// a stride of 0 or 1. The blocks must come in order.
func Fold[T Float](f ir.Fold, dst []T, p *Path, position int, block []T) {
	for done := 0; done < len(block); {
		at, stride, n := p.Run(position + done)
		n = min(n, len(block)-done)
		x, acc := block[done:done+n], dst[at:at+1+(n-1)*stride]
		if p.Fresh(position + done) {
			if f == ir.SumFromZero {
				clear(acc)
			} else {
				x = x[copy(acc, x):]
			}
		}
		if stride == 0 {
			acc[0] = foldRun(f, acc[0], x)
		} else if len(x) > 0 {
			foldAcross(f, acc, x)
		}
		done += n
	}
}

func foldRun[T Float](f ir.Fold, acc T, x []T) T {
	switch f {
	case ir.Sum, ir.SumFromZero:
		for _, v := range x {
			acc += v
		}
	default:
		for _, v := range x {
			acc = extreme(f, acc, v)
		}
	}
	return acc
}

func foldAcross[T Float](f ir.Fold, acc, x []T) {
	switch f {
	case ir.Sum, ir.SumFromZero:
		Binary(ir.Add, acc, acc, x)
	default:
		for i, v := range x {
			acc[i] = extreme(f, acc[i], v)
		}
	}
}

func extreme[T Float](f ir.Fold, acc, v T) T {
	switch f {
	case ir.MaxFirst:
		return choose(v > acc, v, acc)
	case ir.MaxLast:
		return choose(acc > v, acc, v)
	case ir.MinFirst:
		return choose(v < acc, v, acc)
	default:
		return choose(acc < v, acc, v)
	}
}

// Moments returns the mean and the variance of x, by Welford's method. So that
// the bits are those of stock's group norm, it keeps eight lanes, and merges
// chunks of them in pairs.
func Moments[T Float](x []T) (mean, variance T) {
	const lanes, chunk = 8, 16
	rows := len(x) / lanes
	chunks := (rows + chunk - 1) / chunk
	var total moments[T]
	for _, v := range x[rows*lanes:] {
		total.n++
		delta := v - total.mean
		total.mean += delta / T(total.n)
		total.squares += delta * (v - total.mean)
	}
	for lane := range lanes {
		var levels [40]moments[T]
		for c := range chunks {
			var m moments[T]
			for row := c * chunk; row < min((c+1)*chunk, rows); row++ {
				v := x[row*lanes+lane]
				m.n++
				delta := v - m.mean
				m.mean += delta * (1 / T(m.n))
				m.squares += (v - m.mean) * delta
			}
			levels[0].merge(m)
			for l := 1; chunks > 2 && (c+1)%(1<<l) == 0; l++ {
				levels[l].merge(levels[l-1])
				levels[l-1] = moments[T]{}
			}
		}
		for _, m := range levels[1:] {
			levels[0].merge(m)
		}
		total.merge(levels[0])
	}
	return total.mean, total.squares / T(len(x))
}

// moments are a count, a mean and a sum of squared distances from that.
type moments[T Float] struct {
	n             int
	mean, squares T
}

func (m *moments[T]) merge(o moments[T]) {
	if o.n == 0 {
		return
	}
	share, delta := T(o.n)/T(m.n+o.n), o.mean-m.mean
	m.mean += share * delta
	m.squares += o.squares + delta*delta*share*T(m.n)
	m.n += o.n
}
