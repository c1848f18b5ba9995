// Package tracker records who owns which bytes: the tree of scopes, the
// buffers that they own, and the walk that finds the buffers a value reaches.
// It knows nothing of tensors.
//
// Programs use package tidy. Import this one only to plug in memory of your
// own: implement [Allocator], call [Register], and allocate with [AllocOn].
// Everything here is safe across goroutines unless it says otherwise.
package tracker

// # The order of locks
//
// A goroutine that holds one of these may take only those further down.
//
//  1. collecting, for the whole of a Collect
//  2. reaping, while a buffer that the collector found is retired
//  3. the lock of a tree of scopes, which is its root's; never two of them
//  4. the lock of an unscoped node; never two of them
//  5. a bucket's, or a watcher's own
//  6. those of the counters
//
// The locks of the pool, the quarantine, the index and a device are taken with none
// of 3 to 6 held, but that a watcher may read a device's Usage. So a buffer is
// retired under its owner's lock, and released after that. Deferred functions, the
// walk, hints and Collect run with no lock of 3 to 6 held.
