// Package offload is how package graph uses a GPU without importing package cuda, and
// without either of them exporting anything for it.
package offload

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
)

// GPU is a device. Values of it can be compared.
type GPU interface {
	backend.Accelerator
	Name() string
	// Lasting returns zeros that are counted, but belong to no scope. purpose names them in recordings.
	Lasting(purpose string, dt tensor.Dtype, shape []int) (tensor.Tensor, error)
}

// Handle is embedded in a device, under a name that is not exported. The zero Handle is the host's.
type Handle struct {
	gpu GPU `tidy:"-"`
}

// HandleOf returns that of gpu.
func HandleOf(gpu GPU) Handle { return Handle{gpu} }

func (h *Handle) handle() *Handle { return h }

// Device is whatever embeds a Handle.
type Device interface{ handle() *Handle }

// Behind returns d's GPU, or nil for the host.
func Behind(d Device) GPU { return d.handle().gpu }

// Array is the memory of a tensor on a GPU, which is dense and row-major.
type Array interface {
	GPU() GPU
	// Err says why it cannot be used, if it cannot.
	Err() error
	Address() uint64
	// Read copies from a byte on.
	Read(to []byte, offset int) error
	Write(from []byte) error
	Clear() error
	// Spoil makes every later use fail with why.
	Spoil(why error)
	// CopyWasChanged reports, once, that somebody has written to a copy that Data returned.
	CopyWasChanged() bool
}

// Engine is the tensor.Engine of tensors on a GPU.
type Engine interface {
	ArrayOf(tensor.Tensor) Array
}

// ArrayOf returns nil unless v is a tensor on a GPU.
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
