// Package policy lets package tracker call package gc, which imports it.
package policy

// Policy decides when to collect, and how much memory the pools may take.
//
// atMost is an upper bound on the tracked bytes that costs nothing to read.
type Policy interface {
	// Allocating runs before every allocation.
	Allocating(size, atMost int64)
	// GrowingHost runs before the host takes size more bytes from Go's heap. An error refuses
	// the allocation. widestGap returns the longest range of that heap that holds no buffer.
	GrowingHost(size int64, widestGap func() int64) error
	// GrowingDevice runs before a device takes size more bytes from its driver.
	GrowingDevice(size int64)
	// Dropped runs when the host leaves so many idle bytes to the collector.
	Dropped(size int64)
	// IsTight reports whether the host was under pressure when it last grew.
	IsTight() bool
	// Closed runs after a scope has closed. An idle scope allocated nothing.
	Closed(outermost, idle bool, atMost int64)
	// Doubted runs when buffers were left to the collector that might have been disposed.
	// why gives the cause and the remedy.
	Doubted(why error)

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

func (none) Allocating(_, _ int64)                 {}
func (none) GrowingHost(int64, func() int64) error { return nil }
func (none) GrowingDevice(int64)                   {}
func (none) Doubted(error)                         {}
func (none) Dropped(int64)                         {}
func (none) IsTight() bool                         { return false }
func (none) Closed(_, _ bool, _ int64)             {}
func (none) Collected(int64)                       {}
func (none) Retired(int64)                         {}
func (none) CacheLimit() int64                     { return DefaultCacheLimit }

// Doubt is a result that has a scope leave its buffers to the collector.
type Doubt struct{ Cause, Remedy string }
