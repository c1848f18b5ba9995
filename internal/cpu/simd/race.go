//go:build race

package simd

import "runtime"

const hasRaceDetector = true

// Reads tells the race detector, which cannot see into assembly, that s is read.
func Reads[T any](s []T) { runtime.RaceReadRange(start(s), len(s)*sizeOf[T]()) }

// Writes tells it that s is written.
func Writes[T any](s []T) { runtime.RaceWriteRange(start(s), len(s)*sizeOf[T]()) }
