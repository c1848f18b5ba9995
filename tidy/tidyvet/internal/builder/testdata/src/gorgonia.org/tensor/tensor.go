// Package tensor stands in for the real one, which with its imports would be checked from source.
package tensor

type (
	Slice interface{ Start() int }
	Shape []int
)

func S(int, ...int) Slice { return nil }
