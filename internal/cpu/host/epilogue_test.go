package host_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
	"github.com/tensortidy/tensortidy/internal/cpu/host"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

func TestAnEpilogueOnRectanglesHasTheBitsOfPlainLoops(t *testing.T) {
	for seed := range uint64(300) {
		m := newRandomMaps(seed)
		shape := []int{1 + m.IntN(3), 2 + m.IntN(4), 14 + m.IntN(70)}
		in := []ir.View{m.external(shape)}
		for range m.IntN(4) {
			in = append(in, m.broadcast(shape))
		}
		k, want := m.prepare(t, in[:1], in)
		memory := m.memory()
		e := host.EpilogueOf(k, memory)

		pitch := ir.Size(shape[1+m.IntN(2):])
		rows := ir.Size(shape) / pitch
		for top := 0; top < rows; {
			height := 1 + m.IntN(rows-top)
			for left := 0; left < pitch; {
				width := 1 + m.IntN(pitch-left)
				scratch := bytes.Repeat([]byte{0xff}, e.ScratchBytes()) // NaNs
				e.Finish(kernel.Rectangle{At: top*pitch + left, Rows: height, Cols: width, Pitch: pitch}, scratch)
				left += width
			}
			top += height
		}
		m.requireBits(t, want[0], memory[0].Bytes)
	}
}

func TestJoiningAMapToItsProducerChangesNoBit(t *testing.T) {
	host.JoinAllSizes(t)
	const (
		images = `
			v0: f32[12,2,13,13] external
			v1: f32[12,108] external
			v2: f32[12] external`
		window = "Size=[3,3] Stride=[1,1] Dilation=[1,1] Pad=[1,1] Places=[13,13] To=ToResults"
		norm   = `
			v4: f32[12] = map(v2) {sqrt(abs($0))}
			v5: f32[12,2,13,13] = map(v3[12,2,13,13], v2[12,2,13,13:1,0,0,0], v4[12,2,13,13:1,0,0,0], v0) {max(add(mul(sub($0, $1), $2), $3), 0)}
			results v5`
		byChannel = "[2,12,13,13:169,338,13,1]"
		depthwise = images + `
			v3: f32[12,2,13,13]
			v3` + byChannel + ` = depthwise(v0` + byChannel + `, v1[12,9]) ` + window
	)
	hasVectors := simd.Best != simd.None
	for name, c := range map[string]struct {
		text   string
		joined bool
	}{
		"a convolution": {images + `
			v3: f32[1,12,338] = convolve(v0` + byChannel + `, v1[1,12,108]) ` + window + norm, true},
		"a depthwise convolution": {depthwise + norm, hasVectors},
		"a bias and GELU": {depthwise + `
			v4: f32[12,338] = map(v3[12,338], v2[12,338:1,0]) {t = add($0, $1); mul(t, normalcdf(t))}
			results v4`, hasVectors},
		"the convolution is a result too": {depthwise + `
			v4: f32[12,2,13,13] = map(v3) {neg($0)}
			results v3, v4`, false},
		"the convolution is read transposed": {depthwise + `
			v4: f32[24,13,13] = map(v3[24,13,13], v3[24,13,13:169,1,13]) {sub($0, $1)}
			results v4`, false},
	} {
		for _, fast := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", fast ", fast), func(t *testing.T) {
				checkJoined(t, backend.Job{Program: irtest.MustParse(t, c.text), Fast: fast}, c.joined)
			})
		}
	}
}

// checkJoined compares the results of a job with those of its plan's steps, run one by one.
func checkJoined(t *testing.T, job backend.Job, isJoined bool) {
	b := withGonum
	b.Fast = job.Fast
	e, err := b.Compile(job)
	require.NoError(t, err)
	require.Equal(t, isJoined, len(host.JoinedKernels(e)) == 1)

	plan, random := e.Plan(), rand.New(rand.NewPCG(1, 2))
	want := make([]backend.Memory, len(plan.Values))
	for id, v := range plan.Values {
		numbers := make([]float64, v.Len)
		for i := range numbers {
			numbers[i] = random.NormFloat64()
		}
		want[id].Bytes = backendtest.Encode(v.Type, numbers)
	}
	for i := range plan.Steps {
		k, err := b.Prepare(plan.Values, &plan.Steps[i].Instr)
		require.NoError(t, err)
		require.NoError(t, k.Run(want))
	}
	testkit.WithThreads(t, func(t *testing.T) {
		r := backend.NewRunner(e, backend.NoHooks{})
		defer r.Release()
		copy(r.Memory, want[:3])
		require.NoError(t, r.Run())
		for _, id := range plan.Results {
			require.True(t, bytes.Equal(want[id].Bytes, r.Memory[id].Bytes))
		}
	})
	for _, k := range host.JoinedKernels(e) {
		if !testkit.Race { // the race detector makes sync.Pool drop entries
			require.Zero(t, testing.AllocsPerRun(5, func() { _ = k.Run(want) }))
		}
	}
}
