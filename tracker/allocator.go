package tracker

import (
	"errors"
	"slices"

	"github.com/tensortidy/tensortidy/internal/policy"
	"github.com/tensortidy/tensortidy/internal/registry"
)

// Allocator supplies memory that Go's collector cannot see, such as a GPU's.
// Any goroutine may call any method, cleanups included, so no method may wait
// for a collection or call AllocOn.
type Allocator interface {
	// Name identifies the device in reports, as in "cuda:0".
	Name() string
	// Reuse returns an idle block of at least size bytes, or nil.
	Reuse(size int64) Block
	// Alloc gets a block from the system. If the device is full even without
	// its idle memory, the error wraps ErrOutOfMemory.
	Alloc(size int64) (Block, error)
	// Trim returns idle memory to the system until at most keep bytes are left.
	Trim(keep int64) error
	// Sync waits for the device's queued work.
	Sync() error
	// Usage returns the allocator's counters.
	Usage() Usage
	// ResetPeaks lowers the peaks in Usage to the present figures.
	ResetPeaks()
}

// Block is an Allocator's handle for the memory of one buffer.
type Block interface {
	// Free gives the block back. The tracker calls it exactly once.
	Free() error
}

// Usage is what an allocator holds, in bytes.
type Usage struct {
	Allocated     int64 // in live buffers
	Reserved      int64 // taken from the system: live, idle and lost to rounding
	Cached        int64 // the idle part of Reserved
	PeakAllocated int64
	PeakReserved  int64
	Capacity      int64 // the most that it can reserve; zero if it does not know
}

// Holder is a tensor over a device buffer. Dispose, Own and Disposed in package
// tidy work on any tensor that implements it.
type Holder interface {
	// Buffer returns the buffer that the tensor's data lies in.
	Buffer() Buffer
	// IsView reports whether the buffer is another tensor's.
	IsView() bool
}

var devices registry.List[Allocator]

// Register adds a to the devices that Memory and package gc read, trim and
// synchronise, until unregister is called.
func Register(a Allocator) (unregister func()) {
	if a == nil {
		panic("tidy: Register of a nil allocator")
	}
	return devices.Add(a)
}

// Devices returns the registered allocators, oldest first.
func Devices() []Allocator { return slices.Collect(devices.All()) }

func deviceBlock(a Allocator, size int64) (b Block, reused bool, err error) {
	if b := a.Reuse(size); b != nil {
		return b, true, nil
	}
	policy.Current().GrowingDevice(size)
	if b := a.Reuse(size); b != nil { // the policy may have collected
		return b, true, nil
	}
	if b, err = a.Alloc(size); !errors.Is(err, ErrOutOfMemory) {
		return b, false, err
	}
	Collect()
	if b := a.Reuse(size); b != nil {
		return b, true, nil
	}
	b, err = a.Alloc(size)
	return b, false, err
}
