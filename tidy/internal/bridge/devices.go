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

// This file treats values alike whether they are on the host, for which a GPU is nil, or on a GPU.

var errCopyChanged = errors.New("a slice from its Data was written to, but on a GPU that is only a copy: " +
	"change the tensor with an operation and tensor.UseUnsafe, or with a solver's options, and use cuda.Download for a copy of your own")

// Check is Usable, and also refuses a value that does not hold what its user takes it to.
func Check(v G.Value) error {
	if newest, _ := newestCopy(v); newest != nil {
		return errLeftBehind
	}
	if err := Usable(v); err != nil {
		return err
	}
	if sharesOldMemory(v) {
		return errOldMemory
	}
	if a := offload.ArrayOf(v); a != nil && a.CopyWasChanged() {
		return errCopyChanged
	}
	return nil
}

// ZerosLike returns a value like v, on the given side, that is counted but in no scope.
func ZerosLike(purpose string, v G.Value, gpu offload.GPU) (G.Value, error) {
	if gpu != nil {
		return gpu.Lasting(purpose, v.Dtype(), v.Shape())
	}
	return Lasting(purpose, LayoutOf(v).Form)
}

// OnDevice returns v if it is on the given side, and otherwise a copy of it there that is in no scope.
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

// Transfer copies between two values of one type and size, of which one at least is on a GPU. On the host, to must be plain.
func Transfer(to, from G.Value) error {
	dst, src := offload.ArrayOf(to), offload.ArrayOf(from)
	switch d, isDense := from.(*tensor.Dense); {
	case dst == nil:
		return src.Read(Bytes(to), 0)
	case src == nil && IsBoxed(from):
		return errors.New("only a dense tensor of numbers, with no mask, can go to a GPU")
	case src == nil && (!isDense || engine.Plain(d)):
		return dst.Write(Bytes(from))
	}
	between := Untracked(LayoutOf(from).Form)
	if src == nil {
		CopyIn([]backend.Memory{{Bytes: Bytes(between)}}, ir.Whole(0, from.Shape()), from)
	} else if err := src.Read(Bytes(between), 0); err != nil {
		return err
	}
	return dst.Write(Bytes(between))
}

// Discard frees v now if it is on a GPU, whose memory the collector does not weigh.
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

// Invalidate has those of the values that are on a GPU fail from now on, if there is an error. It returns that.
func Invalidate(err error, being string, values ...G.Value) error {
	for _, v := range values {
		if a := offload.ArrayOf(v); err != nil && a != nil {
			a.Spoil(fmt.Errorf("the GPU failed while it was being %s, so its numbers are unknown: %w", being, err))
		}
	}
	return err
}
