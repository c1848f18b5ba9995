package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/safetensors"
)

// FuzzHeader checks that a header that Read accepts is JSON, and that its tensors share out the data exactly.
// lengthError is added to the length that the file claims for it.
func FuzzHeader(f *testing.F) {
	for _, header := range []string{
		"{" + pair + "}",
		` {"__metadata__":{"format":"pt"},` + entry("b", "[]", "[4,8]") + "," + entry("a", "[1,1]", "[0,4]") + "}  ",
		`{"__metadata__":null,"\u00e9":{"dtype":"F8_E4M3","shape":[8],"data_offsets":[0,8]},` + entry("empty", "[0,9223372036854775807]", "[8,8]") + "}",
		"{" + pair + "," + pair + "}",
		"{" + entry("w", "[-1]", "[8,0]") + "}",
		`{"w":null}`,
	} {
		f.Add(header, int64(0), uint32(8))
	}
	f.Add("{}", int64(-3), uint32(0))
	f.Fuzz(func(t *testing.T, header string, lengthError int64, data uint32) {
		file := append(binary.LittleEndian.AppendUint64(nil, uint64(int64(len(header))+lengthError)), header...)
		size := int64(len(file)) + int64(data)
		h, err := safetensors.Read(bytes.NewReader(file), size)
		if err != nil {
			require.Less(t, len(err.Error()), 2000)
			return
		}
		require.True(t, json.Valid(file[8:h.Start]))
		total := h.Start
		for name, a := range h.Tensors {
			require.True(t, 0 <= a.Offsets[0] && a.Offsets[0] <= a.Offsets[1] && a.Offsets[1] <= size-h.Start, name)
			for other, b := range h.Tensors {
				require.True(t, other == name || a.Offsets[1] <= b.Offsets[0] || b.Offsets[1] <= a.Offsets[0], "%q overlaps %q", name, other)
			}
			for _, length := range a.Shape {
				require.GreaterOrEqual(t, length, int64(0))
			}
			total += a.Bytes()
		}
		require.Equal(t, size, total)
	})
}
