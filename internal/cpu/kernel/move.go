package kernel

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// dim is an axis with its strides in a source and a destination.
type dim struct{ size, from, to int }

// mergeAxes appends to dims the axes of two views of one shape, innermost first. It drops those of length 1,
// and merges neighbours that are contiguous in both views. There is always at least one.
func mergeAxes(dims []dim, to, from ir.View) []dim {
	for i, size := range slices.Backward(from.Shape) {
		last := len(dims) - 1
		switch {
		case size == 1:
		case last >= 0 && dims[last].size*dims[last].from == from.Strides[i] && dims[last].size*dims[last].to == to.Strides[i]:
			dims[last].size *= size
		default:
			dims = append(dims, dim{size, from.Strides[i], to.Strides[i]})
		}
	}
	if len(dims) == 0 {
		dims = append(dims, dim{1, 1, 1})
	}
	return dims
}

// Copy copies the view from of src to the view to of dst. The views have one
// shape, do not overlap, and count in elements of the given size.
func Copy(size int, dst []byte, to ir.View, src []byte, from ir.View) {
	CopyPart(size, dst, to, src, from, 0, 1)
}

// CopyPart cuts a Copy into the given number of parts, along the outermost axis that is long enough, and does one of them.
func CopyPart(size int, dst []byte, to ir.View, src []byte, from ir.View, part, parts int) {
	var scratch [8]dim
	dims := mergeAxes(scratch[:0], to, from)
	cut := &dims[0]
	for i := range dims {
		if dims[i].size >= min(parts, cut.size) {
			cut = &dims[i]
		}
	}
	length := int64(cut.size) // so that the products below fit on a 32-bit processor
	first, end := int(length*int64(part)/int64(parts)), int(length*int64(part+1)/int64(parts))
	cut.size = end - first
	if cut.size == 0 {
		return
	}
	dst, src = dst[(to.Offset+first*cut.to)*size:], src[(from.Offset+first*cut.from)*size:]
	switch size {
	case 1:
		move(dst, src, dims)
	case 2:
		move(Elements[uint16](dst), Elements[uint16](src), dims)
	case 4:
		move(Elements[uint32](dst), Elements[uint32](src), dims)
	case 8:
		move(Elements[uint64](dst), Elements[uint64](src), dims)
	case 16:
		move(Elements[[2]uint64](dst), Elements[[2]uint64](src), dims)
	default:
		panic("kernel: Copy cannot move elements of this size")
	}
}

// AddTo adds the view from of src to the view to of dst. The views have one shape, and do not overlap.
func AddTo[T Float](dst []T, to ir.View, src []T, from ir.View) {
	var scratch [8]dim
	addAlong(dst[to.Offset:], src[from.Offset:], mergeAxes(scratch[:0], to, from))
}

func addAlong[T Float](dst, src []T, dims []dim) {
	switch last := dims[len(dims)-1]; {
	case len(dims) > 1:
		for i := range last.size {
			addAlong(dst[i*last.to:], src[i*last.from:], dims[:len(dims)-1])
		}
	case last.to == 1 && last.from == 1:
		Binary(ir.Add, dst[:last.size], dst[:last.size], src[:last.size])
	default:
		for i := range last.size {
			dst[i*last.to] += src[i*last.from]
		}
	}
}

// Movable reports whether Copy takes elements of a size.
func Movable(size uintptr) bool { return size > 0 && size <= 16 && size&(size-1) == 0 }

func move[T any](dst, src []T, dims []dim) {
	// It copies a matrix at a time. The columns are the innermost axis. The rows are the axis that is
	// contiguous in the source, which makes a transposition quick, or else the next one.
	cols, rows, outer := dims[0], dim{size: 1}, dims[1:]
	if len(outer) > 0 {
		i := max(slices.IndexFunc(outer, func(d dim) bool { return d.from == 1 && cols.from != 1 }), 0)
		rows = outer[i]
		outer = slices.Delete(outer, i, i+1)
	}
	moveMatrices(dst, src, outer, rows, cols)
}

func moveMatrices[T any](dst, src []T, outer []dim, rows, cols dim) {
	last := len(outer) - 1
	if last < 0 {
		CopyMatrix(dst, rows.to, cols.to, src, rows.from, cols.from, rows.size, cols.size)
		return
	}
	for i := range outer[last].size {
		moveMatrices(dst[i*outer[last].to:], src[i*outer[last].from:], outer[:last], rows, cols)
	}
}

// CopyMatrix copies a matrix. toRow and toCol are its strides in dst, and fromRow and fromCol those in src. T must hold no pointer.
func CopyMatrix[T any](dst []T, toRow, toCol int, src []T, fromRow, fromCol, rows, cols int) {
	switch {
	case cols == 1:
		moveRun(dst, toRow, src, fromRow, rows)
	case rows == 1 || fromCol <= 1 && toCol == 1:
		for r := range rows {
			moveRun(dst[r*toRow:], toCol, src[r*fromRow:], fromCol, cols)
		}
	case toCol == 1 && fromRow == 1 && simd.Transpose(dst, toRow, src, fromCol, cols, rows):
	case toRow == 1 && fromCol == 1 && simd.Transpose(dst, toCol, src, fromRow, rows, cols):
	default:
		const tile = 32
		for r0 := 0; r0 < rows; r0 += tile {
			for c0 := 0; c0 < cols; c0 += tile {
				for r := r0; r < min(r0+tile, rows); r++ {
					moveRun(dst[r*toRow+c0*toCol:], toCol, src[r*fromRow+c0*fromCol:], fromCol, min(tile, cols-c0))
				}
			}
		}
	}
}

// moveRun copies n elements that are the given strides apart.
func moveRun[T any](dst []T, to int, src []T, from, n int) {
	switch {
	case to == 1 && from == 1:
		copy(dst[:n], src)
	case to == 1 && from == 0:
		Fill(dst[:n], src[0])
	case to == 1:
		at := 0
		for i := range dst[:n] {
			dst[i] = src[at]
			at += from
		}
	default:
		for i := range n {
			dst[i*to] = src[i*from]
		}
	}
}
