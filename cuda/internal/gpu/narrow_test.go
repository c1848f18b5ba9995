package gpu_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/cuda/internal/gpu"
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

func TestAResidentNarrowValueIsReadOnTheGPUAndByAStepOnTheHost(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t)
	require.NoError(t, start(d))
	gpu.Shrink(t)
	for _, narrow := range []ir.Type{ir.Float16, ir.BFloat16} {
		for length, wantFallbacks := range map[int]int{4: 0, 1600: 1} {
			numbers := append([]float64{9}, slices.Repeat([]float64{-1.5}, length)...)
			for _, factor := range []string{"v0", "v1"} { // as it is stored, and widened
				text := fmt.Sprintf(`
					v0: %v[%d] external
					v1: f32[%[2]d] = convert(v0)
					v2: f32[1,1,1] = product(%s[1,1,%d]+1, %[3]s[1,%d,1]+1)
					results v2`, narrow, 1+length, factor, length)
				got, fallbacks := runOnResident(t, d, text, numbers)
				require.Equal(t, []float32{2.25 * float32(length)}, got, text)
				require.Equal(t, wantFallbacks, fallbacks, text)
			}
		}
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
