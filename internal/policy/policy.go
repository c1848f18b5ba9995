// Package policy lets package tracker call package gc, which imports it.
// Package gc sets the functions while the program initialises.
package policy

var (
	// Miss runs before an allocator takes size more bytes from the system.
	// An error refuses the allocation.
	Miss func(size int64, host bool) error = func(int64, bool) error { return nil }

	// Closed runs after a scope has closed. An idle scope allocated nothing. peak
	// is an upper bound on the tracked bytes that costs nothing to read.
	Closed func(outermost, idle bool, peak int64) = func(bool, bool, int64) {}
)

// DefaultCacheLimit is the cap on idle bytes in the host pool.
const DefaultCacheLimit = 4 << 30

// SetCacheLimit changes that cap. Package tracker sets it.
var SetCacheLimit func(bytes int64)
