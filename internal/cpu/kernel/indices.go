package kernel

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Index is an element type that can list positions.
type Index interface{ int | int32 | int64 }

// CheckIndices returns an error unless every index is a position on an axis of the given length.
func CheckIndices[I Index](indices []I, length int) error {
	for i, index := range indices {
		if index < 0 || int64(index) >= int64(length) {
			return fmt.Errorf("index %d, at position %d, is outside an axis of length %d", index, i, length)
		}
	}
	return nil
}

// Gather copies to dst the rows of src that indices list. src is bytes of the shape (any, length, width).
func Gather[I Index](dst, src []byte, indices []I, length, width int) {
	for ; len(dst) > 0; src = src[length*width:] {
		for _, index := range indices {
			dst = dst[copy(dst, src[int(index)*width:][:width]):]
		}
	}
}

// Scatter is the gradient of Gather: it zeroes dst, and adds each row of src to the row that its index names.
// Here width counts elements. scratch has the size that ScatterBytes returns.
func Scatter[T Float, I Index](fast bool, dst, src []T, indices []I, length, width int, scratch []byte) {
	accuracy := AccuracyOf(fast)
	clear(dst)
	var frequent []I   // the indices that occur so often that their sums are long, sorted
	var wide []wideSum // a row of float64 sums for each of those
	if most := mostFrequent[T](accuracy, len(indices), length); most > 0 {
		wide = Elements[wideSum](scratch)[:most*width]
		frequent = Elements[I](scratch[most*width*LongSumBytes:])[:0:most]
		frequent = frequentIndices(accuracy, frequent, indices, Elements[int32](Bytes(dst)))
	}
	for ; len(src) > 0; dst = dst[length*width:] {
		clear(wide[:len(frequent)*width])
		for _, index := range indices {
			row := dst[int(index)*width:][:width]
			Binary(ir.Add, row, row, src[:width])
			if slot, isFrequent := slices.BinarySearch(frequent, index); isFrequent {
				for i, term := range src[:width] {
					wide[slot*width+i].add(float64(term))
				}
			}
			src = src[width:]
		}
		for slot, index := range frequent {
			row := dst[int(index)*width:][:width]
			for i, sum := range row {
				row[i] = chooseSum(sum, wide[slot*width+i], accuracy)
			}
		}
	}
}

// ScatterBytes returns the scratch that Scatter needs.
func ScatterBytes[T Float](fast bool, indices, length, width int) int {
	return mostFrequent[T](AccuracyOf(fast), indices, length) * (width*LongSumBytes + 8)
}

// AddRows is Scatter for a dst that keeps what it holds, and of which it touches only the rows that indices name.
// The terms of a row that is named several times are summed in float64. scratch has the size that AddRowsBytes returns.
func AddRows[T Float, I Index](dst, src []T, indices []I, length, width int, scratch []byte) {
	sums, order := Elements[float64](scratch)[:width], Elements[int](scratch[8*width:])[:len(indices)]
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(indices[a], indices[b]), cmp.Compare(a, b)) })
	for ; len(src) > 0; dst, src = dst[length*width:], src[len(indices)*width:] {
		for rest := order; len(rest) > 0; {
			index, count := indices[rest[0]], 1
			for count < len(rest) && indices[rest[count]] == index {
				count++
			}
			addPicks(dst[int(index)*width:][:width], src, rest[:count], sums)
			rest = rest[count:]
		}
	}
}

// addPicks adds the given rows of src to row. sums is scratch of the same length.
func addPicks[T Float](row, src []T, picks []int, sums []float64) {
	if len(picks) == 1 {
		Binary(ir.Add, row, row, src[picks[0]*len(row):])
		return
	}
	Convert(sums, row)
	for _, pick := range picks {
		for i, term := range src[pick*len(row):][:len(row)] {
			sums[i] += float64(term)
		}
	}
	Convert(row, sums)
}

// AddRowsBytes returns the scratch that AddRows needs.
func AddRowsBytes(indices, width int) int { return 8 * (width + indices) }

// mostFrequent bounds how many rows can have long sums, given the number of indices and of rows.
func mostFrequent[T Float](accuracy ir.Accuracy, indices, length int) int {
	if !IsLong[T](indices, accuracy) {
		return 0
	}
	return min(indices/leastLong(accuracy), length)
}

// frequentIndices appends to frequent, sorted, the indices whose sums are long. counts is scratch that holds zeros before and after.
func frequentIndices[I Index](accuracy ir.Accuracy, frequent []I, indices []I, counts []int32) []I {
	least := int32(leastLong(accuracy))
	for _, index := range indices {
		if counts[index] == least-1 {
			frequent = append(frequent, index)
		}
		counts[index] = min(counts[index]+1, least)
	}
	for _, index := range indices {
		counts[index] = 0
	}
	slices.Sort(frequent)
	return frequent
}
