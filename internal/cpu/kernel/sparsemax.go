package kernel

import "slices"

// Sparsemax projects each row of x, which has the given width, onto the simplex. It has Gorgonia's arithmetic, but stops at the
// first element that is not above the threshold, so that a row adds up to 1 even if equal elements lie there.
func Sparsemax[T Float](out, x []T, width int) {
	for row := range slices.Chunk(x, width) {
		sorted := out[:width]
		copy(sorted, row)
		slices.Sort(sorted)
		var sum, count T
		greatest := sorted[width-1]
		for _, element := range slices.Backward(sorted) {
			element -= greatest
			if 1+(count+1)*element <= sum+element {
				break
			}
			sum, count = sum+element, count+1
		}
		threshold := (sum - 1) / count
		for i, element := range row {
			out[i] = max(element-greatest-threshold, 0)
		}
		out = out[width:]
	}
}
