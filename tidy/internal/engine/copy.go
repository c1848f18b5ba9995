package engine

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tracker"
)

// Memcpy serves Clone, Materialize, tensor.Copy and the like, and is called on the engine of src.
// They take some tensors for contiguous that are not, so it follows the strides of those.
func (e *Engine) Memcpy(dst, src tensor.Memory) error {
	if e.gone != nil {
		return tracker.Misuse(e.gone)
	}
	if _, err := begin(nil, asTensor(dst), asTensor(src)); err != nil {
		return err
	}
	if err := tracker.Find(start(rawOf(src))).Err(); err != nil {
		return tracker.Misuse(err)
	}
	raw := rawOf(dst)
	if (len(raw) == 0 || start(raw) == nil) && len(rawOf(src)) > 0 {
		return errCopyToEmpty
	}
	b := tracker.Find(start(raw))
	if err := b.Err(); err != nil {
		return tracker.Misuse(err)
	}
	if !b.Live() && callerName(1) != inTensor+"copyDense" { // see denseAround
		return std.Memcpy(dst, src)
	}
	to, from := denseAround(dst), denseAround(src)
	if to != nil && b.Live() {
		attachNew(b, to)
	}
	if to == nil || from == nil || strided(from) == nil {
		return std.Memcpy(dst, src)
	}
	if Plain(to) && Plain(from) {
		return copyData(to, from)
	}
	switch caller, above := callerName(2), callerName(3); {
	case caller == inTensor+"(*Dense).Clone" && above == inTensor+"(*Dense).TensorMul":
		// Contract transposes and reshapes its clones in ways that suit only plain ones.
		defer makePlain(to)
		return repack(to, ir.Whole(0, from.Shape()), from.Raw, viewAs(from, from.Shape()))
	case caller == inTensor+"(*Dense).SafeT" && above == inTensor+"Transpose" && from.IsVector():
		// Transpose gives a vector a stride of 1, and moves nothing.
		return repack(to, ir.Whole(0, from.Shape()), from.Raw, viewAs(from, from.Shape()))
	case caller == inTensor+"(*Dense).CopyTo" || laidOutAlike(to, from): // CopyTo is meant to copy the data as it lies
		return copyData(to, from)
	}
	tracker.Scratch(int64(len(from.Raw)), func(scratch []byte) { // the two may overlap
		copyBytes(scratch, from.Raw)
		copyView(int(to.Dtype().Size()), to.Raw, viewAs(to, to.Shape()), scratch, viewAs(from, to.Shape()))
	})
	return nil
}

// copyData copies the data of a strided tensor as it lies. It leaves to stock whatever is unusual.
func copyData(to, from *tensor.Dense) error {
	if to.Dtype() != from.Dtype() || len(to.Raw) != len(from.Raw) || overlap(to, from) {
		return std.Memcpy(to, from)
	}
	copyBytes(to.Raw, from.Raw)
	return nil
}

// repack gives d, a copy that package tensor is making and nobody else has seen,
// a new buffer with no gaps, and fills a view of that from a view of src.
func repack(d *tensor.Dense, to ir.View, src []byte, from ir.View) error {
	old, size := Owned(d), int(d.Dtype().Size())
	if err := back(d, int64(from.Size()*size), true); err != nil {
		return err
	}
	copyView(size, d.Raw, to, src, from)
	old.Dispose()
	return nil
}

// laidOutAlike reports false if two tensors have one shape, and yet a copy of the data
// would put elements in other places, or overwrite the gaps of a view.
func laidOutAlike(to, from *tensor.Dense) bool {
	if !to.Shape().Eq(from.Shape()) || strided(to) == nil {
		return true
	}
	return viewAs(to, to.Shape()).Equal(viewAs(from, to.Shape())) && (!to.IsView() || !hasGaps(to))
}
