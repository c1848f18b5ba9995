package kernel

// Axis places the axis that Reduce removes within row-major data.
type Axis struct {
	Size        int // its length
	Inner       int // the elements in one step along it
	First, Last bool
}

// Reduce folds src along an axis into dst with Sum, Max or Min. Stock treats
// NaN and the sign of zero differently on the first, the last and a middle
// axis, and so does this.
func Reduce[T Float](op Op, dst, src []T, axis Axis) {
	if axis.Last && !axis.First {
		for i := range dst {
			dst[i] = fold(op, src[i*axis.Size:(i+1)*axis.Size])
		}
		return
	}
	for ; len(dst) > 0; dst = dst[axis.Inner:] {
		acc := dst[:axis.Inner]
		src = src[copy(acc, src):]
		for range axis.Size - 1 {
			merge(op, acc, src[:axis.Inner], axis.First)
			src = src[axis.Inner:]
		}
	}
}

func fold[T Float](op Op, row []T) (acc T) {
	if op == Sum {
		for _, v := range row {
			acc += v
		}
		return acc
	}
	acc = row[0]
	for _, v := range row[1:] {
		if !beats(op, acc, v) {
			acc = v
		}
	}
	return acc
}

func merge[T Float](op Op, acc, row []T, first bool) {
	if op == Sum {
		Vectors(Add, acc, acc, row)
		return
	}
	for i, v := range row {
		if first && beats(op, v, acc[i]) || !first && !beats(op, acc[i], v) {
			acc[i] = v
		}
	}
}

func beats[T Float](op Op, a, b T) bool {
	if op == Max {
		return a > b
	}
	return a < b
}
