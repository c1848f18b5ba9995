package simd

import "unsafe"

// Tile multiplies some rows of A by a panel of B, a few vectors wide, into C. A
// tile's sums stay in registers, and its segments say in what order they add.
// Distances are in bytes, and nothing checks them.
type Tile struct {
	A, B, C      unsafe.Pointer
	ARow, CRow   uintptr // from one row to the next
	AStep, BStep uintptr // from one k to the next
	Segments     *Segment
	Stack        unsafe.Pointer // StackBytes of scratch
}

// Segment adds to the sums the products of Count values of k, Step apart, from First
// on. Then it adds Pops sums from the stack. Count is not zero.
type Segment struct {
	First, Count, Step int32
	Flags, Pops        uint8
}

// The flags of a Segment. The first of a tile has Zero or Load, and may have Push too.
const (
	Zero = 1 << iota // the sums start from zero
	Load             // they start from what C holds
	Push             // they go on the stack, and new ones start from the first products
	Last             // it is the tile's last segment
)

// MostRows is the height of a whole tile.
const MostRows = 6

const mostVectors = 4

// StackBytes is room for five tiles of sums.
const StackBytes = 5 * MostRows * mostVectors * 64

// Panel returns the size of s's vectors, and how many make a whole panel.
func (s Set) Panel() (vectorBytes, vectors int) {
	if s == AVX512 {
		return 64, 4
	}
	return 32, 2
}

// Multiply runs t over any number of rows, for a panel of so many vectors of T. If
// fused, it uses fused multiply-add, and takes one segment.
func Multiply[T Float](s Set, fused bool, t Tile, rows, vectors int) {
	kind := int(s-AVX2)*4 + int(TypeOf[T]())
	if fused {
		kind += 2
	}
	for {
		height, count := min(rows, MostRows), 1
		switch {
		case rows%MostRows == 2 && rows > MostRows: // two tiles of 4 are quicker than 6 and 2
			count = rows/MostRows - 1
			if count == 0 {
				height, count = 4, 2
			}
		case rows >= MostRows:
			count = rows / MostRows
		case rows > 1:
			height &^= 1
		}
		tiles(uintptr((kind*MostRows+height-1)*mostVectors+vectors-1), &t, count)
		done := height * count
		rows -= done
		if rows == 0 {
			return
		}
		t.A, t.C = unsafe.Add(t.A, uintptr(done)*t.ARow), unsafe.Add(t.C, uintptr(done)*t.CRow)
	}
}
