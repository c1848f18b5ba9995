// Package tracker records who owns which bytes: the tree of scopes, the
// buffers that they own, and the walk that finds the buffers a value reaches.
// It knows nothing of tensors.
//
// Programs use package tidy. Import this one only to plug in memory of your
// own: implement [Allocator], call [Register], and allocate with [AllocOn].
// Everything here is safe across goroutines unless it says otherwise.
package tracker
