//go:build !race

package simd

const hasRaceDetector = false

// Reads does nothing without the race detector.
func Reads[T any]([]T) {}

// Writes does nothing without the race detector.
func Writes[T any]([]T) {}
