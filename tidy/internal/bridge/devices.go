package bridge

import (
	"errors"
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// This file has the operations that work on the host and on a GPU alike. A nil GPU means the host.

// ZerosLike returns zeros of v's type and shape on a device. They are counted under purpose, and belong to no scope.
func ZerosLike(purpose string, v G.Value, gpu offload.GPU) (G.Value, error) {
	if gpu != nil {
		return gpu.Lasting(purpose, v.Dtype(), v.Shape())
	}
	return Lasting(purpose, LayoutOf(v).Form)
}

// Zeros is ZerosLike for a tensor of the given type and shape, even one with no axis.
func Zeros(purpose string, f Form, gpu offload.GPU) (G.Value, error) {
	if gpu != nil {
		return gpu.Lasting(purpose, f.Dtype, f.Shape)
	}
	f.Kind = Dense
	return Lasting(purpose, f)
}

// OnDevice returns v if it is on the given device, and otherwise a copy of it there that belongs to no scope.
func OnDevice(purpose string, v G.Value, gpu offload.GPU) (G.Value, error) {
	if offload.Where(v) == gpu {
		return v, nil
	}
	c, err := ZerosLike(purpose, v, gpu)
	if err != nil {
		return nil, err
	}
	if err := Transfer(c, v); err != nil {
		Discard(c)
		return nil, err
	}
	return c, nil
}

// Transfer copies between two values of one type and size, at least one of which is on a GPU.
// A destination on the host must be contiguous.
func Transfer(to, from G.Value) error {
	dst, src := offload.ArrayOf(to), offload.ArrayOf(from)
	switch d, isDense := from.(*tensor.Dense); {
	case dst == nil:
		return src.Read(Bytes(to), 0)
	case src == nil && IsBoxed(from):
		return errors.New("only a dense tensor of numbers, with no mask, can go to a GPU")
	case src == nil && (!isDense || engine.Plain(d)):
		return dst.WriteAt(Bytes(from), 0)
	}
	staging := Untracked(LayoutOf(from).Form)
	if src == nil {
		CopyIn([]backend.Memory{{Bytes: Bytes(staging)}}, ir.Whole(0, from.Shape()), from)
	} else if err := src.Read(Bytes(staging), 0); err != nil {
		return err
	}
	return dst.WriteAt(Bytes(staging), 0)
}

// Discard frees v now if it is on a GPU, because a shortage of GPU memory does not make Go's collector run.
func Discard(v G.Value) {
	if h, ok := v.(tracker.Holder); ok && !h.IsView() {
		h.Buffer().Dispose()
	}
}

// Zero sets every element of v to zero.
func Zero(v G.Value) error {
	a := offload.ArrayOf(v)
	if a == nil {
		G.ZeroValue(v)
		return nil
	}
	return Invalidate(a.Clear(), "zeroed", v)
}

// Invalidate returns err, the result of a write to the values. If it is not nil, the write may be half done, so those on a GPU
// are marked to fail wherever they are used. being names the write in that error, as "loaded" does.
func Invalidate(err error, being string, values ...G.Value) error {
	for _, v := range values {
		if a := offload.ArrayOf(v); err != nil && a != nil {
			a.Spoil(fmt.Errorf("the GPU failed while it was being %s, so its numbers are unknown: %w", being, err))
		}
	}
	return err
}
