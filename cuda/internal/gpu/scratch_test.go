package gpu

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// These tests only compile, so they need no device.

const mebibyte = 1 << 20

// residentProgram has one instruction, all of whose operands lie on the device. So its peak is that instruction's scratch.
type residentProgram struct {
	ir.Program
	resident []ir.ID
}

func (p *residentProgram) array(t ir.Type, shape ...int) ir.View {
	v := p.Temp(t, shape)
	p.Values[v.Value].External, p.resident = true, append(p.resident, v.Value)
	return v
}

func (p *residentProgram) floats(shape ...int) ir.View { return p.array(ir.Float32, shape...) }

func (p *residentProgram) compile(t *testing.T, features Features, op ir.Op, out []ir.View, in ...ir.View) *executable {
	p.Instrs = []ir.Instr{p.NewInstr(op, out, in...)}
	require.NoError(t, p.Verify())
	e, err := new(Device).compile(backend.Job{Program: &p.Program, Resident: p.resident}, features)
	require.NoError(t, err)
	require.NotEmpty(t, e.stages[0].commands)
	return e
}

// compileAttention compiles one of 12 heads of 64, which are stored before time or after it.
func compileAttention(t *testing.T, features Features, op ir.Attention, tokens int, isTimeFirst bool) *executable {
	p := new(residentProgram)
	heads := func() ir.View {
		if isTimeFirst {
			return p.floats(1, tokens, 12, 64).Permute([]int{0, 2, 1, 3})
		}
		return p.floats(1, 12, tokens, 64)
	}
	in, out := []ir.View{heads(), heads(), heads()}, []ir.View{heads(), p.floats(1, 12, tokens, 2)}
	if op.Gradient {
		in, out = append(in, out[0], out[1], heads()), []ir.View{heads(), heads(), heads()}
	}
	if op.Masked {
		in = append(in, p.floats(1, 1, 1, tokens).Broadcast([]int{1, 12, tokens, tokens}))
	}
	if op.Appended > 0 {
		in = append(in, p.array(ir.Int64))
	}
	return p.compile(t, features, op, out, in...)
}

func TestTheScratchOfAnAttentionGrowsWithItsTokensAndNotTheirSquare(t *testing.T) {
	for _, tokens := range []int{2048, 4096, 16384} { // the last has over 2³¹ scores
		for variant := range 32 {
			op := ir.Attention{Scale: 0.125, Masked: true, Gradient: variant&1 != 0, Causal: variant&2 != 0}
			if variant&4 != 0 {
				op.Appended = tokens
			}
			most := int64(8 * mebibyte * tokens / 2048)
			if op.Gradient {
				most *= 2
			}
			e := compileAttention(t, Features{BLAS: variant&8 != 0}, op, tokens, variant&16 != 0)
			assert.Less(t, e.plan.PeakBytes, most, "%d tokens, variant %d", tokens, variant)
		}
	}
}

func TestACausalAttentionSkipsMostOfWhatIsHidden(t *testing.T) {
	multiplications := func(op ir.Attention) (count float64) {
		for _, c := range compileAttention(t, Features{BLAS: true}, op, 2048, false).stages[0].commands {
			if g := c.gemm; g != nil {
				count += float64(g.Batch * g.M * g.N * g.K)
			}
		}
		return count
	}
	all := 2.0 * 12 * 2048 * 2048 * 64
	require.Equal(t, all, multiplications(ir.Attention{}))
	require.LessOrEqual(t, multiplications(ir.Attention{Causal: true}), all*5/8)
}

func TestOneTokenOfGroupedHeadsCopiesNoneOfItsCache(t *testing.T) {
	p := new(residentProgram)
	out := []ir.View{p.floats(2, 32, 1, 128), p.floats(2, 32, 1, 2)}
	in := []ir.View{p.floats(2, 32, 1, 128), p.floats(2, 8, 4096, 128), p.floats(2, 8, 4096, 128), p.array(ir.Int64)}
	e := p.compile(t, Features{BLAS: true}, ir.Attention{Causal: true, Appended: 1}, out, in...)
	require.Less(t, e.plan.PeakBytes, int64(2*mebibyte), "the keys alone have 32 MiB")
	require.Less(t, len(e.stages[0].commands), 12)
}

func TestALossTakesLittleMoreThanItsBlock(t *testing.T) {
	const rows, width, classes = 1024, 512, 16384
	for _, features := range []Features{{}, {BLAS: true}} {
		p := new(residentProgram)
		in := []ir.View{p.floats(rows, width), p.floats(classes, width), p.floats(rows), p.floats(classes), p.floats(rows), p.floats(rows), p.floats(rows)}
		out := []ir.View{p.floats(rows, width), p.floats(classes, width), p.Temp(ir.Float32, []int{1024, 1024})}
		e := p.compile(t, features, ir.LinearCrossEntropy{ToX: true, ToW: true}, out, in...)
		require.Less(t, e.plan.PeakBytes, int64(8*mebibyte))
	}
}

func TestAScatterThatAccumulatesHasNoThreadsForTheRowsThatAreNotPicked(t *testing.T) {
	const rows, width, picks = 50257, 768, 1024
	p := new(residentProgram)
	e := p.compile(t, Features{}, ir.Scatter{Accumulate: true}, []ir.View{p.floats(1, rows, width)}, p.floats(1, picks, width), p.array(ir.Int64, picks))
	for _, c := range e.stages[0].commands {
		require.LessOrEqual(t, c.blocks*kernels.Threads, picks*width)
	}
	require.Less(t, e.plan.PeakBytes, int64(mebibyte))
}
