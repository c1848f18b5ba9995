package bridge

import (
	"errors"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// This file has the three checks of a value that comes from the user. Each includes the one before it.

// ErrUnbound is the error of a variable that has no value.
var ErrUnbound = errors.New("no value is bound to it: call gorgonia.Let first")

var errCopyChanged = errors.New("a slice from its Data was written to, but on a GPU that is only a copy: " +
	"change the tensor with an operation and tensor.UseUnsafe, or with a solver's options, and use cuda.Download for a copy of your own")

// Err returns an error if v cannot be read: it is nil, was disposed, or was lost with its GPU.
// It has no side effect, so it suits a caller that can do without the value.
func Err(v G.Value) error {
	if d, ok := v.(*tensor.Dense); v == nil || ok && d == nil {
		return ErrUnbound
	}
	if a := offload.ArrayOf(v); a != nil {
		return a.Err()
	}
	if t, ok := v.(tensor.Tensor); ok {
		return engine.Err(t)
	}
	return nil
}

// CheckLive is [Err] for a value that the caller needs. It also reports a use after disposal to a test's checker.
func CheckLive(v G.Value) error { return tracker.Misuse(Err(v)) }

// CheckCurrent is [CheckLive], and also refuses a value whose numbers are stale: one that graph.Move has left behind,
// or one on a GPU whose copy from Data was written to.
func CheckCurrent(v G.Value) error {
	if newest, _ := newestCopy(v); newest != nil {
		return errLeftBehind
	}
	if err := CheckLive(v); err != nil {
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
