// Package safetensors reads and writes the header of a safetensors file, and leaves the data to
// its caller, who can then stream it.
//
// The file is eight bytes for the header's length, the header in JSON, and then each tensor's
// elements, little-endian and row-major, with nothing between or after them.
package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"
)

// MostHeaderBytes is room for some 100,000 tensors.
const MostHeaderBytes = 16 << 20

const metadataKey = "__metadata__"

// Tensor is an entry of the header.
type Tensor struct {
	Dtype   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"` // of its first byte and past its last, from the header's end
}

// Bytes returns the size of its data.
func (t Tensor) Bytes() int64 { return t.Offsets[1] - t.Offsets[0] }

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
	h.Tensors[name] = Tensor{dtype, append([]int{}, shape...), []int64{h.end, h.end + size}}
	h.end += size
	return nil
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

// Read reads the header of a file of the given size, and checks that its tensors fill the rest.
func Read(r io.Reader, size int64) (*Header, error) {
	var start [9]byte
	if size < int64(len(start)) {
		return nil, fmt.Errorf("it is truncated, or no safetensors file: it has %d bytes", size)
	}
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(start[:])
	switch {
	case start[8] != '{':
		return nil, errors.New("it is no safetensors file")
	case length > MostHeaderBytes:
		return nil, fmt.Errorf("its header claims %d bytes, and the most is %d", length, MostHeaderBytes)
	case 8+int64(length) > size:
		return nil, fmt.Errorf("it is truncated: it ends within its header, after %d bytes", size)
	}
	h := &Header{Tensors: map[string]Tensor{}, Start: 8 + int64(length)}
	if err := h.decode(json.NewDecoder(io.LimitReader(io.MultiReader(bytes.NewReader(start[8:]), r), int64(length)))); err != nil {
		return nil, fmt.Errorf("its header is damaged: %w", err)
	}
	for _, name := range slices.SortedFunc(maps.Keys(h.Tensors), func(a, b string) int {
		return cmp.Or(slices.Compare(h.Tensors[a].Offsets, h.Tensors[b].Offsets), cmp.Compare(a, b))
	}) {
		offsets := h.Tensors[name].Offsets
		if len(offsets) != 2 || offsets[0] != h.end || offsets[1] < offsets[0] {
			return nil, fmt.Errorf("its header is damaged: the data of %.100q does not follow that of the tensor before", name)
		}
		h.end = offsets[1]
	}
	switch has := size - h.Start; {
	case has < h.end:
		return nil, fmt.Errorf("it is truncated: it has %d bytes of data, of %d", has, h.end)
	case has > h.end:
		return nil, fmt.Errorf("it has %d bytes after its last tensor", has-h.end)
	}
	return h, nil
}

// decode takes one key at a time, since a map would hide one that repeats.
func (h *Header) decode(d *json.Decoder) error {
	_, err := d.Token()
	for seen := map[string]bool{}; err == nil && d.More(); {
		var key json.Token
		if key, err = d.Token(); err != nil {
			break
		}
		name, _ := key.(string)
		switch {
		case seen[name]:
			return fmt.Errorf("it has %.100q twice", name)
		case name == metadataKey:
			err = d.Decode(&h.Metadata)
		default:
			h.Tensors[name], err = decodeTensor(d)
		}
		seen[name] = true
	}
	if err == nil {
		_, err = d.Token()
	}
	return err
}

// decodeTensor bounds an entry first, since a list of numbers takes many times the memory of its text.
func decodeTensor(d *json.Decoder) (t Tensor, err error) {
	const mostBytes = 64 << 10
	var text json.RawMessage
	if err := d.Decode(&text); err != nil {
		return t, err
	}
	if len(text) > mostBytes {
		return t, fmt.Errorf("a tensor's entry has %d bytes", len(text))
	}
	err = json.Unmarshal(text, &t)
	return t, err
}
