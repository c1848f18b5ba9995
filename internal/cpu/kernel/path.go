package kernel

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// Path locates the elements of a strided view by their positions in row-major order.
type Path struct {
	offset int
	dims   []dim
}

// PathOf returns v's path.
func PathOf(v ir.View) Path { return Path{v.Offset, mergeAxes(nil, v, v)} }

// Width returns the length of the innermost axis, once contiguous axes have been merged.
func (p *Path) Width() int { return p.dims[0].size }

// Runs is a matrix of consecutive elements of a Path.
type Runs struct {
	At         int // the offset of its first element
	Row, Col   int // its strides
	Rows, Cols int
}

// Runs returns the largest matrix that begins at position and has no more than most elements.
func (p *Path) Runs(position, most int) Runs {
	inner := p.dims[0]
	if len(p.dims) == 1 {
		return Runs{At: p.offset + position*inner.from, Col: inner.from, Rows: 1, Cols: min(inner.size-position, most)}
	}
	index := position % inner.size
	r := Runs{At: p.offset + index*inner.from, Row: p.dims[1].from, Col: inner.from, Rows: 1, Cols: min(inner.size-index, most)}
	position /= inner.size
	if r.Cols == inner.size {
		r.Rows = min(most/inner.size, p.dims[1].size-position%p.dims[1].size)
	}
	last := len(p.dims) - 1
	for _, d := range p.dims[1:last] {
		r.At += position % d.size * d.from
		position /= d.size
	}
	r.At += position * p.dims[last].from
	return r
}

// IsFirstVisit reports whether no earlier position has the same element as this one, as it can in a broadcast.
func (p *Path) IsFirstVisit(position int) bool {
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
		r := p.Runs(position, len(block))
		CopyMatrix(block, r.Cols, 1, src[r.At:], r.Row, r.Col, r.Rows, r.Cols)
		block, position = block[r.Rows*r.Cols:], position+r.Rows*r.Cols
	}
}

// Store is the reverse of Load.
func Store[T any](dst []T, p *Path, position int, block []T) {
	for len(block) > 0 {
		r := p.Runs(position, len(block))
		CopyMatrix(dst[r.At:], r.Row, r.Col, block, r.Cols, 1, r.Rows, r.Cols)
		block, position = block[r.Rows*r.Cols:], position+r.Rows*r.Cols
	}
}
