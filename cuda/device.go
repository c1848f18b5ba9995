package cuda

import (
	"errors"
	"fmt"
	"sync"

	"github.com/tensortidy/tensortidy/cuda/internal/caching"
	"github.com/tensortidy/tensortidy/cuda/internal/gpu"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tracker"
)

// Device is a GPU with an allocator and a stream, or the host. It is safe across
// goroutines. Open it once and share it: tensors of two Devices do not mix.
type Device struct {
	handle `tidy:"-"`

	context    driver.Context     `tidy:"-"` // nil for the host
	memory     *caching.Allocator `tidy:"-"`
	stream     driver.Stream      `tidy:"-"`
	backend    *gpu.Device        `tidy:"-"`
	cache      *backend.Cache     `tidy:"-"` // of what backend compiles
	unregister func()             `tidy:"-"`

	mu     sync.RWMutex // held for reading across each use of the context
	closed bool
}

// handle makes a Device a graph.Device.
type handle = offload.Handle

// IsGPU reports whether d's tensors are a *Tensor, rather than a *tensor.Dense.
func (d *Device) IsGPU() bool { return d.context != nil }

// Name is "host", or "cuda:" and the ordinal.
func (d *Device) Name() string {
	if !d.IsGPU() {
		return "host"
	}
	return d.memory.Name()
}

// Usage returns the counters of d's allocator.
func (d *Device) Usage() tracker.Usage {
	if !d.IsGPU() {
		return tracker.HostUsage()
	}
	return d.memory.Usage()
}

// Stream returns the CUstream on which all of d's work is queued, or zero for the
// host. Work of your own that is queued on it is in order with d's.
func (d *Device) Stream() uintptr { return uintptr(d.stream) }

// Bind calls fn on a thread on which d's context is current, for calls of your
// own to the driver or cuBLAS. d must not be closed until it returns.
func (d *Device) Bind(fn func() error) error {
	if fn == nil {
		return errors.New("cuda: Bind of a nil function")
	}
	if err := d.with(func() error { return nil }); err != nil {
		return err
	}
	if !d.IsGPU() {
		return fn()
	}
	return d.context.Bind(fn) // without the lock, so that fn can use d
}

// Sync waits for all the work that is queued on the GPU, and reports if any failed.
func (d *Device) Sync() error {
	return d.with(func() error {
		if !d.IsGPU() {
			return nil
		}
		return d.memory.Sync()
	})
}

// Close disposes every tensor that is on the GPU and frees its memory. Calling it
// again does nothing. On the host, tensors stay as they are.
func (d *Device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	wasClosed := d.closed
	if d.closed = true; wasClosed || !d.IsGPU() {
		return nil
	}
	d.unregister()
	d.cache.Clear()
	buffers := d.memory.Live()
	err := d.memory.Close() // which waits for the device
	err = errors.Join(err, d.backend.Close())
	for _, b := range buffers {
		b.Dispose()
	}
	return errors.Join(err, d.memory.Failed("destroy the stream", driver.Insist(func() error { return d.context.DestroyStream(d.stream) })),
		d.memory.Failed("release the context", d.context.Close()))
}

// with runs fn while d cannot close. It must not be nested.
func (d *Device) with(fn func() error) error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.closed {
		return fmt.Errorf("cuda: %s is closed", d.Name())
	}
	return fn()
}
