package kernel

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/ir"
)

// dim is an axis with its strides in a source and a destination.
type dim struct{ size, from, to int }

// merged appends the axes of two views of one shape, innermost first, without
// those of length 1 and with neighbours joined. There is always at least one.
func merged(dims []dim, to, from ir.View) []dim {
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
	switch size {
	case 1:
		move(dst, to, src, from)
	case 2:
		move(Elements[uint16](dst), to, Elements[uint16](src), from)
	case 4:
		move(Elements[uint32](dst), to, Elements[uint32](src), from)
	case 8:
		move(Elements[uint64](dst), to, Elements[uint64](src), from)
	default:
		move(Elements[[2]uint64](dst), to, Elements[[2]uint64](src), from)
	}
}

// Movable reports whether Copy takes elements of a size.
func Movable(size uintptr) bool { return size > 0 && size <= 16 && size&(size-1) == 0 }

func move[T any](dst []T, to ir.View, src []T, from ir.View) {
	var room [8]dim
	dims := merged(room[:0], to, from)
	// A tile's second side is the axis that is contiguous in the source.
	cols, rows, outer := dims[0], dim{size: 1}, dims[1:]
	if i := slices.IndexFunc(outer, func(d dim) bool { return d.from == 1 }); i >= 0 && cols.from != 1 {
		rows = outer[i]
		outer = slices.Delete(outer, i, i+1)
	}
	moveTiles(dst[to.Offset:], src[from.Offset:], outer, rows, cols)
}

func moveTiles[T any](dst, src []T, outer []dim, rows, cols dim) {
	if last := len(outer) - 1; last >= 0 {
		for i := range outer[last].size {
			moveTiles(dst[i*outer[last].to:], src[i*outer[last].from:], outer[:last], rows, cols)
		}
		return
	}
	if cols.from <= 1 {
		for r := range rows.size {
			moveRun(dst[r*rows.to:], cols.to, src[r*rows.from:], cols.from, cols.size)
		}
		return
	}
	const tile = 32
	for r0 := 0; r0 < rows.size; r0 += tile {
		for c0 := 0; c0 < cols.size; c0 += tile {
			for r := r0; r < min(r0+tile, rows.size); r++ {
				moveRun(dst[r*rows.to+c0*cols.to:], cols.to, src[r*rows.from+c0*cols.from:], cols.from, min(tile, cols.size-c0))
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

// Path visits a view's elements in row-major order, a run at a time, from any position on.
type Path struct {
	offset int
	dims   []dim
}

// PathOf returns v's path.
func PathOf(v ir.View) Path { return Path{v.Offset, merged(nil, v, v)} }

// Run returns where the element at a position lies, and how many, itself
// included, follow at the returned stride.
func (p *Path) Run(position int) (at, stride, count int) {
	inner := p.dims[0]
	if len(p.dims) == 1 {
		return p.offset + position*inner.from, inner.from, inner.size - position
	}
	index := position % inner.size
	at, position = p.offset+index*inner.from, position/inner.size
	last := len(p.dims) - 1
	for _, d := range p.dims[1:last] {
		at += position % d.size * d.from
		position /= d.size
	}
	return at + position*p.dims[last].from, inner.from, inner.size - index
}

// Fresh reports whether no earlier run visits the elements of the one at a position.
func (p *Path) Fresh(position int) bool {
	for _, d := range p.dims {
		if d.from == 0 && position%d.size != 0 {
			return false
		}
		position /= d.size
	}
	return true
}

// Load fills block with the elements of src that p visits from a position on.
func Load[T any](block, src []T, p *Path, position int) {
	for len(block) > 0 {
		at, stride, n := p.Run(position)
		n = min(n, len(block))
		moveRun(block, 1, src[at:], stride, n)
		block, position = block[n:], position+n
	}
}

// Store is the reverse of Load.
func Store[T any](dst []T, p *Path, position int, block []T) {
	for len(block) > 0 {
		at, stride, n := p.Run(position)
		n = min(n, len(block))
		moveRun(dst[at:], stride, block, 1, n)
		block, position = block[n:], position+n
	}
}
