package tidy

import "github.com/tensortidy/tensortidy/tracker"

// Stats counts tracked buffers, on the host and on devices.
type Stats struct {
	Buffers       int   // live, each counted once however many views it has
	Bytes         int64 // their requested size
	PeakBytes     int64 // the most that Bytes has been
	UnscopedBytes int64 // the part of Bytes that no scope owns
	CachedBytes   int64 // idle in pools

	// These count buffers since the start. Reused is the part of Allocated that
	// came from a pool. Collected ones were forgotten, and freed by Go's collector.
	Allocated, Reused, Disposed, Collected int64
}

// Memory returns the Stats of the whole process.
func Memory() Stats { return Stats(tracker.Memory()) }
