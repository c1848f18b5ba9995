// Package driver is the part of CUDA's driver API that package cuda needs.
package driver

import (
	"errors"
	"sync/atomic"
)

// Handles, with the values that CUDA gives them.
type (
	// Pointer is an address in device memory.
	Pointer uint64
	// Stream is a CUstream.
	Stream uintptr
	// Event is a CUevent.
	Event uintptr
)

// ErrFull is what Alloc wraps when the device has too little memory.
var ErrFull = errors.New("the device is full")

// ErrBusy is what Compute.Capture returns if it cannot begin now. It can be tried again.
var ErrBusy = errors.New("the device is busy")

// Driver finds devices.
type Driver interface {
	// Count returns the number of devices, or why there are none.
	Count() (int, error)
	// Open retains a device's primary context and loads the kernels into it.
	Open(ordinal int) (Context, error)
}

// Context is an open device. Any goroutine may call any method.
type Context interface {
	MemInfo() (free, total int64, err error)
	Alloc(size int64) (Pointer, error)
	// Free does not wait for work that uses p.
	Free(p Pointer) error

	NewStream() (Stream, error)
	DestroyStream(s Stream) error
	SyncStream(s Stream) error
	// Sync waits for every stream.
	Sync() error

	// Record returns an event that is done when the work now queued on s is.
	Record(s Stream) (Event, error)
	Done(e Event) (bool, error)
	DestroyEvent(e Event) error

	// Upload and Download return when the copy is complete.
	Upload(dst Pointer, src []byte, s Stream) error
	Download(dst []byte, src Pointer, s Stream) error

	// Copy, Zero and Launch only queue their work.
	Copy(dst, src Pointer, size int64, s Stream) error
	Zero(dst Pointer, size int64, s Stream) error
	Launch(k Kernel, a Args, s Stream) error

	// Bind calls fn on a thread on which the context is current.
	Bind(fn func() error) error
	Close() error
}

var current atomic.Pointer[Driver]

// Use makes d the driver that devices are opened with, and returns the one before.
func Use(d Driver) Driver {
	if old := current.Swap(&d); old != nil {
		return *old
	}
	return nil
}

// Current returns the driver, or nil in a build without one.
func Current() Driver {
	if d := current.Load(); d != nil {
		return *d
	}
	return nil
}

// Insist calls release, which frees something that nothing will try to free later. If that
// fails, Insist tries once more, so as not to leak, and still returns the first error.
func Insist(release func() error) error {
	err := release()
	if err != nil {
		_ = release()
	}
	return err
}
