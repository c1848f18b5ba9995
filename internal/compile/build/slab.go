package build

// slab hands out short slices from one long one, so that building a program takes few allocations, and none once the slab is reused.
type slab[T any] []T

// concat returns the elements of the lists, in memory that lasts until reset.
func (s *slab[T]) concat(first, second []T) []T {
	if n := len(first) + len(second); cap(*s)-len(*s) < n {
		*s = make([]T, 0, max(2*cap(*s), n, 4))
	}
	start := len(*s)
	*s = append(append(*s, first...), second...)
	return (*s)[start:len(*s):len(*s)]
}

func (s *slab[T]) reset() {
	clear(*s)
	*s = (*s)[:0]
}
