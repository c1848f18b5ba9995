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
	"strconv"
	"strings"
	"unicode/utf8"
)

// A list of numbers or a map of strings takes many times the memory of its text, so each has a bound.
const (
	mostEntryBytes   = 64 << 10
	mostMetadataKeys = 1 << 16
)

const whiteSpace = " \t\r\n"

// Read reads the header of a file of the given size, and checks that its tensors fill the rest.
// It stops at the first bad entry. Whether a tensor's size fits its type and shape is for the caller to check.
func Read(r io.Reader, size int64) (*Header, error) {
	text, err := readText(r, size)
	if err != nil {
		return nil, err
	}
	h := &Header{Tensors: map[string]Tensor{}, Start: 8 + int64(len(text))}
	if err = h.decode(bytes.Trim(text, whiteSpace)); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	} else if err == nil {
		err = h.findEnd()
	}
	switch has := size - h.Start; {
	case err != nil:
		return nil, fmt.Errorf("its header is damaged: %w", err)
	case has < h.end:
		return nil, fmt.Errorf("it is truncated: it has %d bytes of data, of %d", has, h.end)
	case has > h.end:
		return nil, fmt.Errorf("it has %d bytes after its last tensor", has-h.end)
	}
	return h, nil
}

// readText returns the header's JSON.
func readText(r io.Reader, size int64) ([]byte, error) {
	var start [9]byte
	if size < int64(len(start)) {
		return nil, fmt.Errorf("it is truncated, or no safetensors file: it has %d bytes", size)
	}
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(start[:])
	switch {
	case strings.IndexByte("{"+whiteSpace, start[8]) < 0:
		return nil, errors.New("it is no safetensors file")
	case length > MostHeaderBytes:
		return nil, fmt.Errorf("its header claims %d bytes, and the most is %d", length, MostHeaderBytes)
	case 8+int64(length) > size:
		return nil, fmt.Errorf("it is truncated: it ends within its header, after %d bytes", size)
	}
	text := make([]byte, length)
	_, err := io.ReadFull(io.MultiReader(bytes.NewReader(start[8:]), r), text)
	return text, err
}

// findEnd checks that the tensors' data has no gap or overlap, and notes where it ends.
func (h *Header) findEnd() error {
	names := slices.AppendSeq(make([]string, 0, len(h.Tensors)), maps.Keys(h.Tensors))
	slices.SortFunc(names, func(a, b string) int {
		x, y := h.Tensors[a].Offsets, h.Tensors[b].Offsets
		return cmp.Or(slices.Compare(x[:], y[:]), cmp.Compare(a, b))
	})
	for _, name := range names {
		offsets := h.Tensors[name].Offsets
		if offsets[0] != h.end {
			return fmt.Errorf("the data of %.100q does not follow that of the tensor before", name)
		}
		h.end = offsets[1]
	}
	return nil
}

// decode fills h from JSON that has no white space around it.
func (h *Header) decode(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("it is not UTF-8")
	}
	if !bytes.HasPrefix(text, []byte("{")) {
		return errors.New("it is no JSON object")
	}
	d := &decoder{Decoder: json.NewDecoder(bytes.NewReader(text))}
	err := d.members(func(name string) (err error) {
		switch _, repeats := h.Tensors[name]; {
		case repeats || name == metadataKey && h.Metadata != nil:
			return fmt.Errorf("it has %.100q twice", name)
		case name == metadataKey:
			h.Metadata, err = d.metadata()
		default:
			h.Tensors[name], err = d.tensor()
		}
		if err != nil {
			return fmt.Errorf("%.100q: %w", name, err)
		}
		return nil
	})
	if rest := text[d.InputOffset():]; err == nil && len(rest) > 0 {
		return fmt.Errorf("it has %.20q after its closing brace", rest)
	}
	return err
}

// decoder reads a header's entries, and reuses its memory from one to the next.
type decoder struct {
	*json.Decoder
	text  json.RawMessage
	entry entry
}

// entry is a Tensor that has not been checked.
type entry struct {
	Dtype   string  `json:"dtype"`
	Shape   []count `json:"shape"`
	Offsets []count `json:"data_offsets"`
}

// count is a length or an offset. Unlike an int64, it is not decoded from a null or a negative number.
type count int64

func (c *count) UnmarshalJSON(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 63)
	if err != nil {
		return fmt.Errorf("%.30q is no length or offset", text)
	}
	*c = count(n)
	return nil
}

// members reads an object or a null. It calls readValue after each key, since a map would hide one that repeats.
func (d *decoder) members(readValue func(key string) error) error {
	switch first, err := d.Token(); {
	case err != nil || first == nil:
		return err
	case first != json.Delim('{'):
		return errors.New("it is no JSON object")
	}
	for d.More() {
		token, err := d.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string) // Token has refused anything else
		if err := readValue(key); err != nil {
			return err
		}
	}
	_, err := d.Token()
	return err
}

func (d *decoder) metadata() (map[string]string, error) {
	metadata, keys := map[string]string{}, 0
	return metadata, d.members(func(key string) error {
		if keys++; keys > mostMetadataKeys {
			return fmt.Errorf("it has over %d keys", mostMetadataKeys)
		}
		var value string
		err := d.Decode(&value)
		metadata[key] = value
		return err
	})
}

func (d *decoder) tensor() (Tensor, error) {
	if err := d.Decode(&d.text); err != nil {
		return Tensor{}, err
	}
	if len(d.text) > mostEntryBytes {
		return Tensor{}, fmt.Errorf("a tensor's entry has %d bytes", len(d.text))
	}
	const noShape = -1 // which an entry with a shape replaces, be that empty
	e := &d.entry
	*e = entry{Shape: append(e.Shape[:0], noShape), Offsets: e.Offsets[:0]}
	switch err := json.Unmarshal(d.text, e); {
	case err != nil:
		return Tensor{}, err
	case e.Dtype == "" || e.Shape == nil || slices.Contains(e.Shape, noShape) || len(e.Offsets) != 2:
		return Tensor{}, errors.New("its entry needs a dtype, a shape and two offsets")
	case e.Offsets[1] < e.Offsets[0]:
		return Tensor{}, errors.New("its data ends before it begins")
	}
	return Tensor{e.Dtype, widened(e.Shape), [2]int64{int64(e.Offsets[0]), int64(e.Offsets[1])}}, nil
}
