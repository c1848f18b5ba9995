package gpu_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy"
)

// runOnResident runs a program whose first value is narrow and lies on the device, in a tensor of Uint16s.
// It returns the float32s of the first result, and how many steps ran on the host.
func runOnResident(t *testing.T, d *cuda.Device, text string, numbers []float64) (result []float32, fallbacks int) {
	t.Helper()
	p, device := irtest.MustParse(t, text), offload.Behind(d)
	stored, err := device.Lasting("a test's weight", tensor.Uint16, []int{len(numbers)})
	require.NoError(t, err)
	defer tidy.Dispose(stored)
	array, raw := offload.ArrayOf(stored), backendtest.Encode(p.Values[0].Type, numbers)
	require.NoError(t, array.WriteAt(raw[:2], 0))
	require.NoError(t, array.WriteAt(raw[2:], 2))
	back := make([]byte, len(raw)-2)
	require.NoError(t, array.Read(back, 2))
	require.Equal(t, raw[2:], back)

	e, err := device.Backend().Compile(backend.Job{Program: p, Resident: []ir.ID{0}, Download: p.Results, HostFallback: true, Once: true})
	require.NoError(t, err)
	r := backend.NewRunner(e, backend.NoHooks{})
	defer r.Release()
	r.Memory[0].Address = array.Address()
	require.NoError(t, r.Run())
	return append(result, kernel.Elements[float32](r.Memory[p.Results[0]].Bytes)...), len(e.FallbackSteps())
}

func TestANarrowOperandIsWidenedFirstOrLeftToTheHost(t *testing.T) {
	gputest.Need(t)
	d, numbers, square := gputest.Open(t), []float64{9, 1, 2, 3, -0.5}, []float32{7, 1, 1.5, 6.25}
	for _, narrow := range []ir.Type{ir.Float16, ir.BFloat16} {
		declaration := fmt.Sprintf("v0: %v[5] external\n", narrow)
		got, fallbacks := runOnResident(t, d, declaration+"v1: f32[5] = convert(v0)\nv2: f32[1,2,2] = product(v1[1,2,2]+1, v1[1,2,2]+1)\nresults v2", numbers)
		require.Equal(t, square, got)
		require.Zero(t, fallbacks)

		direct := declaration + "v1: f32[1,2,2] = product(v0[1,2,2]+1, v0[1,2,2]+1)\nresults v1"
		got, fallbacks = runOnResident(t, d, direct, numbers)
		require.Equal(t, square, got)
		require.Equal(t, 1, fallbacks)
		_, err := offload.Behind(d).Backend().Compile(backend.Job{Program: irtest.MustParse(t, direct)})
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
}

func TestTheArenaHoldsOneWideWeightAtATime(t *testing.T) {
	gputest.Need(t)
	const layers, width, wideBytes = 6, 128, 4 * 128 * 128
	var text strings.Builder
	job := backend.Job{Once: true}
	for i := range layers {
		fmt.Fprintf(&text, "v%d: bf16[1,%d,%[2]d] external\nv%d: f32[1,%[2]d,%[2]d] = convert(v%[1]d)\n", i, width, layers+i)
		job.Resident = append(job.Resident, ir.ID(i))
	}
	fmt.Fprintf(&text, "v%d: f32[1,1,%d] external\n", 2*layers, width)
	for i := range layers {
		fmt.Fprintf(&text, "v%d: f32[1,1,%d] = product(v%d, v%d)\n", 2*layers+i+1, width, 2*layers+i, layers+i)
	}
	job.Program = irtest.MustParse(t, fmt.Sprint(&text, "results v", 3*layers))
	e, err := offload.Behind(gputest.Open(t)).Backend().Compile(job)
	require.NoError(t, err)
	require.InDelta(t, wideBytes, e.ArenaBytes(), wideBytes/10)
}
