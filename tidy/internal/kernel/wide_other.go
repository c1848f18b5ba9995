//go:build !amd64 || race || purego

package kernel

// wide does nothing here. Race builds come here too, since the detector cannot
// see into assembly.
func wide[T Float](Op, []T, *T, *T, bool, bool) int { return 0 }
