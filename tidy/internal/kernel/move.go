package kernel

import "slices"

// Repeat fills dst with each run of inner elements of src, several times over.
func Repeat[T any](dst, src []T, inner int) {
	each := len(dst) / len(src) * inner
	for ; len(src) > 0; dst, src = dst[each:], src[inner:] {
		run := dst[:each]
		if inner == 1 && each <= 16 {
			for i := range run {
				run[i] = src[0]
			}
			continue
		}
		for n := copy(run, src[:inner]); n < each; {
			n += copy(run[n:], run[:n])
		}
	}
}

type dim struct{ size, from, to int } // with its strides in the source and the destination

// Gather writes the elements that shape and strides select from src to dst, in
// row-major order. The two must not overlap.
func Gather[T any](dst, src []T, shape, strides []int) {
	// Innermost first, without dimensions of 1, and with neighbours merged.
	var room [8]dim
	dims, total := room[:0], 1
	for i, size := range slices.Backward(shape) {
		if last := len(dims) - 1; last >= 0 && dims[last].size*dims[last].from == strides[i] {
			dims[last].size *= size
		} else if size > 1 {
			dims = append(dims, dim{size, strides[i], total})
		}
		total *= size
	}
	if len(dims) == 0 {
		dims = append(dims, dim{1, 1, 1})
	}
	// The tile's second side is the dimension that is contiguous in the source.
	cols, rows, outer := dims[0], dim{size: 1}, dims[1:]
	if i := slices.IndexFunc(outer, func(d dim) bool { return d.from == 1 }); i >= 0 {
		rows = outer[i]
		outer = slices.Delete(outer, i, i+1)
	}
	gather(dst, src, outer, rows, cols)
}

func gather[T any](dst, src []T, outer []dim, rows, cols dim) {
	if last := len(outer) - 1; last >= 0 {
		for i := range outer[last].size {
			gather(dst[i*outer[last].to:], src[i*outer[last].from:], outer[:last], rows, cols)
		}
		return
	}
	if cols.from == 1 && rows.size == 1 {
		copy(dst[:cols.size], src)
		return
	}
	const tile = 32
	for r0 := 0; r0 < rows.size; r0 += tile {
		for c0 := 0; c0 < cols.size; c0 += tile {
			width := min(tile, cols.size-c0)
			for r := r0; r < min(r0+tile, rows.size); r++ {
				line, at := dst[r*rows.to+c0:][:width], r+c0*cols.from
				for c := range line {
					line[c] = src[at]
					at += cols.from
				}
			}
		}
	}
}
