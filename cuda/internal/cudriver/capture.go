//go:build tidycuda

package cudriver

import "sync"

// captureLocks keeps captures apart from the calls that can ruin them. It has a *sync.RWMutex for each
// GPU, since all that open one GPU share its context.
//
// A wait for a whole context fails during a capture, and ruins it. cublasDestroy waits so, and loading or unloading
// a module, starting cuBLAS, allocating or freeing pinned memory, destroying a graph and releasing the context may.
// All those hold the lock for reading. A capture holds it for writing but never waits for it, so readers may nest.
var captureLocks sync.Map

func (c *context) captureLock() *sync.RWMutex {
	lock, _ := captureLocks.LoadOrStore(c.device, new(sync.RWMutex))
	return lock.(*sync.RWMutex)
}

// excludeCaptures waits for a capture on c's GPU to end, and lets none begin until allow is called.
func (c *context) excludeCaptures() (allow func()) {
	lock := c.captureLock()
	lock.RLock()
	return lock.RUnlock
}
