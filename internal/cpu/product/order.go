package product

import "github.com/tensortidy/tensortidy/internal/cpu/simd"

// Gonum has two orders of addition.
//
// Unless B alone is transposed, it adds an element's products in the order of k.
//
// Otherwise it adds dot products: one for each block of k, or one for all of k if
// the result has few blocks. Each has two vectors of partial sums, of 16 bytes. We
// vectorise across the elements of the result instead, so a partial sum is a
// segment of its own, and the stack joins them in the same order.
const gonumBlock, gonumFewBlocks = 64, 4

// order is the segments of a tile, while they are written.
type order []simd.Segment

// begin starts from zero, or else from C.
func (o order) begin(first bool) order {
	o[0].Flags |= simd.Load
	if first {
		o[0].Flags = simd.Zero
	}
	o[len(o)-1].Flags |= simd.Last
	return o
}

// add adds products to the sum that is at hand. If there is none yet, they start one.
func (o order) add(started *bool, first, count, step int) order {
	if count == 0 {
		return o
	}
	s := simd.Segment{First: int32(first), Count: int32(count), Step: int32(step)}
	if !*started {
		s.Flags, *started = simd.Push, true
	}
	return append(o, s)
}

// join adds the sum at hand to the one before.
func (o order) join() { o[len(o)-1].Pops++ }

// inTurn is the first order.
func (o order) inTurn(k int, first bool) order {
	started := true
	return o.add(&started, 0, k, 1).begin(first)
}

// segmentsInDot is the most that one dot product takes.
const segmentsInDot = 14

// dots is the second order, for floats of a size. Before its vectors, Gonum takes
// up to peel float32s one by one, to reach an address that is a multiple of 16.
//
// A partial sum with no products is left out. That can only change the sign of a
// zero, and the first sum starts from +0, after which no total is -0.
func (o order) dots(k, block, size, peel int, first bool) order {
	for from := 0; from < k; from += block {
		if n := min(block, k-from); size == 4 {
			o = o.dot32(from, n, min(peel, n))
		} else {
			o = o.dot64(from, n)
		}
		if from > 0 || !first {
			o.join()
		}
	}
	return o.begin(first)
}

func (o order) dot32(from, n, peel int) order {
	body := from + peel
	pairs, hasFours := (n-peel)/16*2, (n-peel)%16/4
	fours := body + 8*pairs
	tail := fours + 4*hasFours
	for lane := range 4 {
		var started, second bool
		if lane == 0 {
			o = o.add(&started, from, peel, 1)
		}
		if o = o.add(&started, body+lane, pairs, 8); pairs > 0 {
			o = o.add(&second, body+4+lane, pairs, 8)
			o.join()
		}
		if o = o.add(&started, fours+lane, hasFours, 4); lane == 0 {
			o = o.add(&started, tail, from+n-tail, 1)
		}
		if tail == body {
			break // the other lanes are empty
		}
		if lane%2 == 1 {
			o.join()
		}
		if lane == 3 {
			o.join()
		}
	}
	return o
}

func (o order) dot64(from, n int) order {
	fours := n / 4
	for lane := range 2 {
		var started, second bool
		if o = o.add(&started, from+lane, fours, 4); lane == 0 {
			o = o.add(&started, from+4*fours, n%4, 1)
		}
		if fours == 0 {
			return o
		}
		o = o.add(&second, from+2+lane, fours, 4)
		o.join()
	}
	o.join()
	return o
}
