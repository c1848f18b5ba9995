package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"unsafe"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda/internal/caching"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/tracker"
)

// Tensor is a contiguous, row-major tensor.Tensor in a GPU's memory.
//
// Methods that show its data, such as Data, At and Format, download a copy first.
// One that cannot return an error panics with it, as on a disposed tensor. Unlike
// on the host, a stale view always fails.
type Tensor struct {
	sealed `tidy:"-"`

	device  *Device
	dtype   tensor.Dtype
	shape   tensor.Shape
	pointer driver.Pointer
	owner   *Tensor // itself, unless it is a view
	staged  atomic.Pointer[tensor.Dense]

	// These are set in the owner only.
	buffer  tracker.Buffer
	block   *caching.Block `tidy:"-"`
	anchor  atomic.Pointer[tracker.Anchor]
	gone    atomic.Pointer[error]
	spoiled atomic.Pointer[error]
	copies  copies `tidy:"-"`
}

// sealed supplies tensor.Tensor's unexported methods. Tensor overrides the rest.
type sealed = tensor.Tensor

var (
	_ tensor.View    = (*Tensor)(nil)
	_ tracker.Holder = (*Tensor)(nil)

	// dataless is what package tensor finds through those methods: our engine.
	dataless = tensor.New(tensor.WithBacking([]bool{}), tensor.WithEngine(engine{}))
)

// make allocates a tensor and has fill write it.
func (d *Device) make(dt tensor.Dtype, shape tensor.Shape, size int64, fill func(*Tensor) error) (t *Tensor, err error) {
	err = d.with(func() error { t, err = d.makeLocked(dt, shape, size, fill); return err })
	return t, err
}

func (d *Device) makeLocked(dt tensor.Dtype, shape tensor.Shape, size int64, fill func(*Tensor) error) (*Tensor, error) {
	buffer, anchor, block, err := tracker.AllocOn(d.memory, size)
	if err != nil {
		return nil, err
	}
	t := &Tensor{sealed: dataless, device: d, dtype: dt, shape: slices.Clone(shape), buffer: buffer, block: block.(*caching.Block)}
	t.owner, t.pointer, t.block.Buffer = t, t.block.Pointer, buffer
	t.anchor.Store(anchor)
	buffer.Attach(unsafe.Pointer(t), unsafe.Pointer(anchor), size, empty)
	if err := fill(t); err != nil {
		buffer.Dispose()
		return nil, err
	}
	return t, nil
}

func empty(header, _ unsafe.Pointer, why error, _ bool) {
	t := (*Tensor)(header)
	t.gone.Store(&why)
	t.anchor.Store(nil)
}

func (t *Tensor) err() error {
	if why := t.owner.gone.Load(); why != nil {
		return tracker.Misuse(*why)
	}
	if why := t.owner.spoiled.Load(); why != nil {
		return *why
	}
	return t.owner.buffer.Err()
}

// use runs fn while t's memory is certain to be there.
func (t *Tensor) use(fn func(d *Device) error) error {
	defer runtime.KeepAlive(t)
	err := t.device.with(func() error {
		if err := t.err(); err != nil {
			return err
		}
		return fn(t.device)
	})
	if err != nil && t.owner.buffer.Err() != nil && !errors.Is(err, tracker.ErrDisposed) {
		return fmt.Errorf("%w: %w", tracker.ErrDisposed, err) // by the closing of its device
	}
	return err
}

func (t *Tensor) size() int64 { return int64(t.Size()) * int64(t.dtype.Size()) }

func (t *Tensor) read(raw []byte) error {
	return t.use(func(d *Device) error {
		return d.memory.Failed("download", d.context.Download(raw, t.pointer, d.stream))
	})
}

// Device returns the device that t is on.
func (t *Tensor) Device() *Device { return t.device }

// Pointer returns t's CUdeviceptr. It is valid while t is reachable and not
// disposed, so follow the launch that uses it with runtime.KeepAlive(t). Queue that
// launch on the Device's Stream, or else call UsedOn.
func (t *Tensor) Pointer() (uintptr, error) {
	if err := t.use(func(*Device) error { return nil }); err != nil {
		return 0, err
	}
	return uintptr(t.pointer), nil
}

// UsedOn says that work on another CUstream uses t. Once t is disposed, its memory
// is not reused until that work is done. The stream must outlive t, and ordering
// its work after the Device's is up to the caller.
func (t *Tensor) UsedOn(stream uintptr) error {
	return t.use(func(*Device) error { t.owner.block.UsedOn(driver.Stream(stream)); return nil })
}

// Buffer implements tracker.Holder.
func (t *Tensor) Buffer() tracker.Buffer { return t.owner.buffer }

// IsView reports whether t came from Slice.
func (t *Tensor) IsView() bool { return t.owner != t }
