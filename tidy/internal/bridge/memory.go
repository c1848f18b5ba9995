package bridge

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/offload"
)

// MemoryOf returns where v lies, on the host or a GPU, for binding it to an external value of a program.
func MemoryOf(v G.Value) backend.Memory {
	if a := offload.ArrayOf(v); a != nil {
		return backend.Memory{Address: a.Address()}
	}
	return backend.Memory{Bytes: Bytes(v)}
}

// CanHold reports whether v is a usable host value that a result of the form f can be written over.
func CanHold(v G.Value, f Form, sameShape func(a, b []int) bool) bool {
	return Err(v) == nil && !IsBoxed(v) && v.Dtype() == f.Dtype && sameShape(v.Shape(), f.Shape)
}
