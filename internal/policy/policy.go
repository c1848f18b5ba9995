// Package policy lets package tracker call package gc, which imports it.
package policy

// Policy decides when to collect, and how much memory the pools may take.
//
// atMost is an upper bound on the tracked bytes that costs nothing to read.
type Policy interface {
	// Allocating runs before every allocation.
	Allocating(size, atMost int64)
	// Growing runs before the host or a device takes size more bytes from the system.
	// An error refuses the allocation.
	Growing(size int64, host bool) error
	// Closed runs after a scope has closed. An idle scope allocated nothing.
	Closed(outermost, idle bool, atMost int64)

	// Collected runs at the end of a forced collection, with the tracked bytes that it left.
	Collected(left int64)
	// Retired runs, with locks held, when a buffer that the last such collection left is gone.
	Retired(size int64)

	// CacheLimit returns the cap on idle bytes in the host pool.
	CacheLimit() int64
}

// DefaultCacheLimit is that cap, unless the Policy has another.
const DefaultCacheLimit = 4 << 30

var current Policy = none{}

// Install makes p the policy. It may be called only while the program initialises.
func Install(p Policy) { current = p }

// Current returns the policy.
func Current() Policy { return current }

// none is the policy of a program without package gc.
type none struct{}

func (none) Allocating(_, _ int64)     {}
func (none) Growing(int64, bool) error { return nil }
func (none) Closed(_, _ bool, _ int64) {}
func (none) Collected(int64)           {}
func (none) Retired(int64)             {}
func (none) CacheLimit() int64         { return DefaultCacheLimit }
