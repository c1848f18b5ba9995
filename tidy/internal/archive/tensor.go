package archive

import (
	"bytes"
	"io"
	"runtime"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/safetensors"
)

// Tensor is one tensor of an archive. Its bytes lie within its file. Whether their number fits its type and shape is for the caller to check.
type Tensor struct {
	safetensors.Tensor
	Name string

	shard *shard
	start int64 // of its bytes in the file
}

// Section returns a reader of its bytes, which maps nothing. It fails if the file has been cut short, or the archive closed.
func (t *Tensor) Section() *io.SectionReader { return io.NewSectionReader(t.shard, t.start, t.Bytes()) }

// Map returns its bytes in place, which need not be aligned. They are read-only, and last until [Archive.Close] or [Archive.Detach].
// The first call for a shard maps it, and later ones are cheap.
func (t *Tensor) Map() ([]byte, error) {
	data, err := t.shard.bytes()
	if err != nil {
		return nil, err
	}
	end := t.start + t.Bytes()
	return data[t.start:end:end], nil
}

// Release drops its whole pages from the process's resident memory, if it is mapped and the system can.
// Its bytes stay valid, so other goroutines may be reading them.
func (t *Tensor) Release() { t.shard.release(t.start, t.start+t.Bytes()) }

var floatTypes = map[string]ir.Type{"F16": ir.Float16, "BF16": ir.BFloat16, "F32": ir.Float32, "F64": ir.Float64}

// FloatType returns its type, if that is a float of 16, 32 or 64 bits.
func (t *Tensor) FloatType() (ir.Type, bool) {
	floatType, ok := floatTypes[t.Dtype]
	return floatType, ok
}

// Equal reports whether two tensors have the same type, shape and bytes. It streams them.
func (t *Tensor) Equal(other *Tensor) (bool, error) {
	if t.Dtype != other.Dtype || !slices.Equal(t.Shape, other.Shape) || t.Bytes() != other.Bytes() {
		return false, nil
	}
	const partBytes = 256 << 10
	ours, theirs := make([]byte, min(partBytes, t.Bytes())), make([]byte, min(partBytes, t.Bytes()))
	for at := int64(0); at < t.Bytes(); at += partBytes {
		size := min(partBytes, t.Bytes()-at)
		if _, err := t.shard.ReadAt(ours[:size], t.start+at); err != nil {
			return false, err
		}
		if _, err := other.shard.ReadAt(theirs[:size], other.start+at); err != nil {
			return false, err
		}
		if !bytes.Equal(ours[:size], theirs[:size]) {
			return false, nil
		}
	}
	return true, nil
}

// IsAligned reports whether its elements, which are of the given type, can be read in place.
func (t *Tensor) IsAligned(element ir.Type) bool {
	return element.Size > 0 && t.start%int64(element.Size) == 0
}

// Touch is the reverse of Release: it reads a byte of each of its pages. That is a fault if the file has been cut short.
func (t *Tensor) Touch() error {
	const page = 4096
	data, err := t.Map()
	var sum byte
	for i := 0; i < len(data); i += page {
		sum += data[i] + data[len(data)-1]
	}
	runtime.KeepAlive(sum)
	return err
}
