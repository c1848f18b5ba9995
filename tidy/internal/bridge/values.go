package bridge

import (
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/host"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
)

// This file makes values on the host, and copies numbers between them and a run's memory.

// Untracked returns zeros of a form that is not Boxed, on Go's heap and unknown to the tracker.
func Untracked(f Form) G.Value {
	if f.Kind == Scalar {
		return NewScalar(f.Dtype)
	}
	size := ir.Size(f.Shape) * int(f.Dtype.Size())
	return engine.Over(f.Dtype, f.Shape, make([]byte, size, (size+15)&^15), engine.Stock) // aligned as the pool's are
}

// Lasting returns zeros of a form that is not Boxed, for a value that must outlast the current scope.
// The tracker counts it under purpose, and only Go's collector frees it.
func Lasting(purpose string, f Form) (G.Value, error) {
	if f.Kind == Scalar {
		return NewScalar(f.Dtype), nil
	}
	d, err := engine.Lasting(purpose, f.Dtype, f.Shape)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// viewOf returns where the elements of v lie, in the shape of like. v is not Boxed, and its shape differs only in axes of length 1.
func viewOf(v G.Value, like ir.View) ir.View {
	if d, ok := v.(*tensor.Dense); ok && !engine.Plain(d) {
		view, _ := engine.ViewOf(d)
		view, _ = view.Reshape(like.Shape)
		return view
	}
	if like.Dense() {
		return ir.View{Shape: like.Shape, Strides: like.Strides}
	}
	return ir.Whole(0, like.Shape)
}

// CopyOut copies a view of a run's memory to a value.
func CopyOut(to G.Value, memory []backend.Memory, from ir.View) {
	host.Copy(int(to.Dtype().Size()), Bytes(to), viewOf(to, from), memory[from.Value].Bytes, from)
}

// CopyIn copies a value to a view of a run's memory.
func CopyIn(memory []backend.Memory, to ir.View, from G.Value) {
	host.Copy(int(from.Dtype().Size()), memory[to.Value].Bytes, to, Bytes(from), viewOf(from, to))
}

// IsFloats reports whether v is a float or a dense tensor of them, on the host or a GPU.
func IsFloats(v G.Value) bool {
	return (!IsBoxed(v) || offload.Where(v) != nil) && TypeOf(v.Dtype()).Class == ir.Float
}

// Clone copies a value, leaving out the gaps of a view.
func Clone(v G.Value, mode engine.Mode) (G.Value, error) {
	d, ok := v.(*tensor.Dense)
	if !ok {
		if t, ok := v.(tensor.Tensor); ok {
			return t.Clone().(G.Value), nil // G.CloneValue takes every tensor for dense
		}
		return G.CloneValue(v)
	}
	if d = engine.Private(d, mode); d.IsView() {
		return d.Materialize(), nil
	}
	return d.Clone().(*tensor.Dense), nil
}
