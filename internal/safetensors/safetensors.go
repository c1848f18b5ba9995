// Package safetensors reads and writes the header of a safetensors file, and leaves the data to
// its caller, who can then stream it.
//
// The file is eight bytes for the header's length, the header in JSON, and then each tensor's
// elements, little-endian and row-major, with nothing between or after them.
package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"unicode/utf8"
)

// MostHeaderBytes is room for some 100,000 tensors.
const MostHeaderBytes = 16 << 20

const metadataKey = "__metadata__"

// Tensor is an entry of the header. Its numbers have 64 bits on a 32-bit machine too, which may want only a part of a large file.
type Tensor struct {
	Dtype   string   `json:"dtype"`
	Shape   []int64  `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"` // of its first byte and past its last, from the header's end
}

// Bytes returns the size of its data.
func (t Tensor) Bytes() int64 { return t.Offsets[1] - t.Offsets[0] }

// IntShape returns its shape, and whether an int holds each length.
func (t Tensor) IntShape() (shape []int, fits bool) {
	shape = make([]int, len(t.Shape))
	for i, length := range t.Shape {
		if length > math.MaxInt {
			return nil, false
		}
		shape[i] = int(length)
	}
	return shape, true
}

// Header says what a file holds.
type Header struct {
	Metadata map[string]string
	Tensors  map[string]Tensor
	Start    int64 // of the data in the file; Read sets it

	end int64
}

// Add lists a tensor after those that were added before.
func (h *Header) Add(name, dtype string, shape []int, size int64) error {
	if _, repeats := h.Tensors[name]; repeats || name == metadataKey {
		return fmt.Errorf("two things would be saved as %q", name)
	}
	if !utf8.ValidString(name) {
		return fmt.Errorf("the name %q is not UTF-8", name)
	}
	if h.Tensors == nil {
		h.Tensors = map[string]Tensor{}
	}
	h.Tensors[name] = Tensor{dtype, widened(shape), [2]int64{h.end, h.end + size}}
	h.end += size
	return nil
}

func widened[T ~int | ~int64](numbers []T) []int64 {
	wide := make([]int64, len(numbers))
	for i, n := range numbers {
		wide[i] = int64(n)
	}
	return wide
}

// Write writes all that comes before the data, which then starts at a multiple of eight bytes.
func (h *Header) Write(w io.Writer) error {
	entries := map[string]any{metadataKey: h.Metadata}
	for name, t := range h.Tensors {
		entries[name] = t
	}
	text, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	if text = append(text, bytes.Repeat([]byte{' '}, -len(text)&7)...); len(text) > MostHeaderBytes {
		return fmt.Errorf("the header would have over %d bytes", MostHeaderBytes)
	}
	_, err = w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...))
	return err
}
