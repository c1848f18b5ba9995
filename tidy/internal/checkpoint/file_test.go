package checkpoint_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/internal/safetensors"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/internal/checkpoint"
)

// vector is a tensor of a file, which is named for its type.
type vector struct {
	dtype    string
	length   int
	elements any
}

func fileOf(t *testing.T, vectors ...vector) (checkpoint.File, string) {
	var h safetensors.Header
	var file bytes.Buffer
	for _, v := range vectors {
		require.NoError(t, h.Add(v.dtype, v.dtype, []int{v.length}, int64(binary.Size(v.elements))))
	}
	require.NoError(t, h.Write(&file))
	for _, v := range vectors {
		require.NoError(t, binary.Write(&file, binary.LittleEndian, v.elements))
	}
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))
	return open(t, path), path
}

func open(t *testing.T, path string) checkpoint.File {
	file, err := checkpoint.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	return file
}

// repeats makes a vector of three elements longer than the buffer that conversion uses.
const repeats = 50_001

// convertsEveryFloat reads into values that place returns, with a function that fetches their elements.
func convertsEveryFloat(t *testing.T, place func(*tensor.Dense) (G.Value, func() any)) {
	bits := map[string][]uint16{"F16": slices.Repeat([]uint16{0x3e00, 0xc000, 0x0001}, repeats), "BF16": slices.Repeat([]uint16{0x3fc0, 0xc000, 0x3380}, repeats)}
	singles, doubles := slices.Repeat([]float32{1.5, -2, 0x1p-24}, repeats), slices.Repeat([]float64{1.5, -2, 0x1p-24}, repeats)
	const n = 3 * repeats
	file, _ := fileOf(t, vector{"F8_E4M3", 1, uint8(0)}, // which leaves the rest unaligned
		vector{"F16", n, bits["F16"]}, vector{"BF16", n, bits["BF16"]}, vector{"F32", n, singles}, vector{"F64", n, doubles})
	read := func(name string, dt tensor.Dtype) any {
		into, fetch := place(tensor.New(tensor.Of(dt), tensor.WithShape(n)))
		require.NoError(t, file.Read(name, into))
		return fetch()
	}
	for _, name := range []string{"F16", "BF16", "F32", "F64"} {
		require.True(t, slices.Equal(singles, read(name, tensor.Float32).([]float32)), name)
		require.True(t, slices.Equal(doubles, read(name, tensor.Float64).([]float64)), name)
	}
	for name, want := range bits {
		require.True(t, slices.Equal(want, read(name, tensor.Uint16).([]uint16)), name)
	}
}

func TestReadConvertsEveryFloat(t *testing.T) {
	convertsEveryFloat(t, func(d *tensor.Dense) (G.Value, func() any) { return d, d.Data })
}

func TestOnAGPUReadConvertsEveryFloat(t *testing.T) {
	gputest.Need(t)
	device := gputest.Open(t)
	convertsEveryFloat(t, func(d *tensor.Dense) (G.Value, func() any) {
		onGPU, err := device.Upload(d)
		require.NoError(t, err)
		t.Cleanup(func() { tidy.Dispose(onGPU) })
		return onGPU, func() any {
			require.NoError(t, offload.ArrayOf(onGPU).Read(d.Raw, 0))
			return d.Data()
		}
	})
}

func TestOnlyAFiniteFloat64ThatRoundsToInfinityIsRefused(t *testing.T) {
	const halfway = math.MaxFloat32 + 0x1p103
	into := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(4))
	file, _ := fileOf(t, vector{"F64", 4, []float64{math.Nextafter(halfway, 0), math.Inf(-1), 1e-300, math.NaN()}})
	require.NoError(t, file.Read("F64", into))
	require.Equal(t, []float32{math.MaxFloat32, float32(math.Inf(-1)), 0}, into.Float32s()[:3])
	require.True(t, math.IsNaN(float64(into.Float32s()[3])))
	file, _ = fileOf(t, vector{"F64", 4, []float64{0, 0, 0, -halfway}})
	require.ErrorContains(t, file.Read("F64", into), "too large for a float32")
}

func TestFormAsChangesOnlyFloatsAndChecksTheStoredSize(t *testing.T) {
	file, _ := fileOf(t, vector{"F16", 2, [2]uint16{}}, vector{"F64", 2, [2]float64{}}, vector{"I64", 2, [2]int64{}},
		vector{"BF16", 2, [2]float32{}}, vector{"F8_E4M3", 2, [2]uint8{}})
	for name, want := range map[string]tensor.Dtype{"F16": tensor.Float32, "F64": tensor.Float32, "I64": tensor.Int} {
		form, err := file.FormAs(name, tensor.Float32, true)
		require.NoError(t, err)
		require.Equal(t, want, form.Dtype)
		require.EqualValues(t, []int{2}, form.Shape)
	}
	for name, cause := range map[string]string{"BF16": "has 8 bytes, and its shape needs 4", "F8_E4M3": "cannot be read", "other": "no tensor named"} {
		_, err := file.FormAs(name, tensor.Float32, true)
		require.ErrorContains(t, err, cause)
	}
	_, err := file.FormOf("F16", false)
	require.ErrorContains(t, err, "cannot be read")
}

func TestWriteCopiesStoredTensorsAlignedOverTheirOwnFile(t *testing.T) {
	old, path := fileOf(t, vector{"F4", 6, []uint8{1, 2, 3}}, vector{"BF16", 3, []uint16{4, 5, 6}}, vector{"U8", 0, []uint8{}},
		vector{"F8_E5M2", 4, []uint8{7, 8, 9, 10}}, vector{"C64", 1, []float32{11, 12}})
	values := []checkpoint.Named{{Name: "F64", Value: tensor.Ones(tensor.Float64, 3)}, {Name: "F32", Value: tensor.Ones(tensor.Float32, 3)}}
	for _, name := range old.Names() {
		values = append(values, checkpoint.Named{Name: name, Stored: old.Tensors[name]})
	}
	slices.Reverse(values)
	require.NoError(t, old.Detach(path))
	require.NoError(t, checkpoint.Write(path, nil, values))
	file := open(t, path)
	for name, want := range old.Tensors {
		isEqual, err := file.Tensors[name].Equal(want)
		require.NoError(t, err)
		require.True(t, isEqual, name)
	}
	for name, width := range map[string]int64{"F64": 8, "C64": 8, "F32": 4, "BF16": 2} {
		require.Zero(t, file.Tensors[name].Offsets[0]%width, name)
	}
	data, err := io.ReadAll(file.Tensors["BF16"].Section())
	require.NoError(t, err)
	require.Equal(t, []byte{4, 0, 5, 0, 6, 0}, data)
}
