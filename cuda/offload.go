package cuda

import (
	"fmt"
	"reflect"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/unscoped"
	"github.com/tensortidy/tensortidy/tracker"
)

// This file implements the interfaces of package offload, through which package graph uses a Device and a Tensor.

// accelerator is a Device as an offload.GPU.
type accelerator Device

func (a *accelerator) Name() string { return (*Device)(a).Name() }

func (a *accelerator) Backend() backend.Backend { return a.cache }

func (a *accelerator) Lasting(purpose string, dt tensor.Dtype, shape []int) (tensor.Tensor, error) {
	return unscoped.Make(purpose, func() (tensor.Tensor, error) { return (*Device)(a).New(dt, shape...) })
}

func (a *accelerator) Allocator() tracker.Allocator { return a.memory }
func (a *accelerator) Reserves(sizes []int64) int64 { return a.memory.Reserves(sizes) }
func (a *accelerator) Growth(sizes []int64) int64   { return a.memory.Growth(sizes) }

// array is a Tensor as an offload.Array.
type array Tensor

func (engine) ArrayOf(t tensor.Tensor) offload.Array {
	if t, ok := t.(*Tensor); ok && t != nil {
		return (*array)(t)
	}
	return nil
}

func (a *array) GPU() offload.GPU     { return (*accelerator)(a.device) }
func (a *array) Address() uint64      { return uint64(a.pointer) }
func (a *array) Clear() error         { return (*Tensor)(a).Memset(reflect.Zero(a.dtype.Type).Interface()) }
func (a *array) Spoil(why error)      { a.owner.spoiled.Store(&why) }
func (a *array) CopyWasChanged() bool { return a.owner.copies.changed() }

func (a *array) Err() error {
	err := (*Tensor)(a).err()
	if err != nil && a.device.with(func() error { return nil }) != nil {
		return fmt.Errorf("it was on %s, which is closed: %w", a.device.Name(), tracker.ErrDisposed)
	}
	return err
}

func (a *array) Read(to []byte, offset int) error {
	return (&Tensor{device: a.device, owner: a.owner, pointer: a.pointer + driver.Pointer(offset)}).read(to)
}

func (a *array) WriteAt(from []byte, offset int) error {
	return (*Tensor)(a).use(func(d *Device) error {
		return d.memory.Failed("upload", d.context.Upload(a.pointer+driver.Pointer(offset), from, d.stream))
	})
}
