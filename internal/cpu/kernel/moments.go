package kernel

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
