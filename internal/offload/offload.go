// Package offload lets package graph use a GPU without importing package cuda, and without
// either of them exporting anything for the purpose. Throughout, a nil GPU stands for the host.
package offload

import (
	"errors"
	"reflect"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/cpu/host"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
	"github.com/tensortidy/tensortidy/tracker"
)

// Host is the host's back end, with the BLAS that package tensor uses.
var Host = host.Backend{BLAS: func() product.BLAS { return tensor.WhichBLAS() }}

var cachedHost = &backend.Cache{Backend: Host}

// BackendOf returns the back end of a GPU, or of the host. Each caches its executables.
func BackendOf(gpu GPU) backend.Backend {
	if gpu == nil {
		return cachedHost
	}
	return gpu.Backend()
}

// GPU is an open device. Values of it can be compared.
type GPU interface {
	Backend() backend.Backend
	Name() string
	// Lasting returns a tensor of zeros that is counted, but belongs to no scope. purpose labels it in profiles.
	Lasting(purpose string, dt tensor.Dtype, shape []int) (tensor.Tensor, error)

	Allocator() tracker.Allocator
	// Reserves returns how much the allocator would take from the driver for new buffers of these sizes, if it had no idle block.
	Reserves(sizes []int64) int64
	// Growth is Reserves with the idle blocks that it has now.
	Growth(sizes []int64) int64
}

// Handle gives access to the GPU of the cuda.Device that embeds it, under a name that is not exported. The zero Handle is the host's.
type Handle struct {
	gpu GPU `tidy:"-"`
}

// HandleOf returns the Handle for gpu.
func HandleOf(gpu GPU) Handle { return Handle{gpu} }

func (h *Handle) handle() *Handle { return h }

// Device is implemented by any type that embeds a Handle.
type Device interface{ handle() *Handle }

// Behind returns d's GPU, or nil for the host.
func Behind(d Device) GPU { return d.handle().gpu }

// GPUOf is Behind for a device from the user, which may be nil.
func GPUOf(d Device) (GPU, error) {
	if v := reflect.ValueOf(d); d == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("the device is nil: check the error of cuda.Open")
	}
	return Behind(d), nil
}

// Array is the memory of a tensor on a GPU, which is dense and row-major.
type Array interface {
	GPU() GPU
	// Err returns why the array cannot be used, or nil if it can.
	Err() error
	Address() uint64
	// Read downloads len(to) bytes, starting at a byte offset.
	Read(to []byte, offset int) error
	// WriteAt is the reverse of Read.
	WriteAt(from []byte, offset int) error
	Clear() error
	// Spoil marks the contents as invalid, so that every later use fails with why.
	Spoil(why error)
	// CopyWasChanged reports, once, that the user has written to a host copy that the tensor's Data returned.
	CopyWasChanged() bool
}

// Engine is the tensor.Engine of tensors on a GPU.
type Engine interface {
	ArrayOf(tensor.Tensor) Array
}

// ArrayOf returns v's memory if v is a tensor on a GPU, and otherwise nil.
func ArrayOf(v interface{ Dtype() tensor.Dtype }) Array {
	if _, isDense := v.(*tensor.Dense); isDense {
		return nil
	}
	if t, ok := v.(tensor.Tensor); ok {
		if e, ok := t.Engine().(Engine); ok {
			return e.ArrayOf(t)
		}
	}
	return nil
}

// Where returns the GPU that v is on, or nil.
func Where(v interface{ Dtype() tensor.Dtype }) GPU {
	if a := ArrayOf(v); a != nil {
		return a.GPU()
	}
	return nil
}
