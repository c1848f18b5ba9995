package gpu

import "testing"

// Shrink lowers the sizes at which work is cut into pieces, until the test ends.
func Shrink(t *testing.T) {
	elements, columns, least, most := mostElements, mostColumns, leastStaging, mostStaging
	mostElements, mostColumns, leastStaging, mostStaging = 1500, 700, 64, 256
	t.Cleanup(func() { mostElements, mostColumns, leastStaging, mostStaging = elements, columns, least, most })
}
