package backendtest

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// This file checks that external values of a narrow type give exactly the bits that widening them first would.

func (s suite) narrowValues(t *testing.T) {
	t.Run("every pattern", s.everyNarrowPattern)
	t.Run("every kind", s.narrowSamples)
	t.Run("products", s.narrowProducts)
	t.Run("convolutions", s.narrowConvolutions)
	t.Run("several readers", s.narrowReaders)
	t.Run("random programs", s.narrowRandomPrograms)
	t.Run("recomputation", s.narrowRecomputation)
	t.Run("operands that no pass has widened", s.narrowOperands)
}

// everyNarrowPattern converts from an odd offset, and ends short of a whole vector.
func (s suite) everyNarrowPattern(t *testing.T) {
	const offset, count = 3, 1<<16 + 5
	patterns := make([]uint16, offset+count)
	for i := range patterns {
		patterns[i] = uint16(i)
	}
	for _, from := range narrowTypes {
		for _, to := range floatTypes {
			p := new(ir.Program)
			all := ir.Whole(p.Add(ir.Value{Type: from, Len: len(patterns), External: true}), []int{len(patterns)})
			out := p.Temp(to, []int{count})
			p.Instrs, p.Results = []ir.Instr{p.NewInstr(ir.Convert{}, []ir.View{out}, all.Slice(0, offset, count, 1))}, []ir.ID{out.Value}
			memory, _, err := Execute(s, p, []backend.Memory{{Bytes: kernel.Bytes(patterns)}})
			require.NoError(t, err)
			results := decode(to, memory[out.Value].Bytes)
			memory[out.Value].Free()
			for i, got := range results {
				if want := narrowFormats[from].number(patterns[offset+i]); !sameBits(got, want, 0) {
					t.Fatalf("the %v %#04x is %v as an %v, and should be %v", from, patterns[offset+i], got, to, want)
				}
			}
		}
	}
}

// widensExactly runs both forms that [Narrowed] makes of a program, and compares their results.
func (s suite) widensExactly(t *testing.T, name string, seed uint64, p *ir.Program, inputs Data) {
	t.Helper()
	wide, narrow := Narrowed(seed, p, inputs)
	got, err := s.execute(t, narrow.Program, narrow.Inputs)
	require.NoError(t, err, name)
	s.requireBitsOf(t, name, wide, got)
}

// requireBitsOf runs a program, whose results must be those in got.
func (s suite) requireBitsOf(t *testing.T, name string, wide Stored, got Data) {
	t.Helper()
	want, err := s.execute(t, wide.Program, wide.Inputs)
	require.NoError(t, err, name)
	for i, id := range wide.Results {
		for j, x := range want[i] {
			if !sameBits(got[i][j], x, 0) {
				t.Fatalf("%s: element %d of v%d is %v, and from wide values it is %v, in\n%v", name, j, id, got[i][j], x, wide.Program)
			}
		}
	}
}

// eachNarrowed is widensExactly for so many programs, which write adds to a generator of fractions.
func (s suite) eachNarrowed(t *testing.T, count uint64, write func(*generator)) {
	t.Helper()
	for variant := range count {
		seed := testkit.Seed(t) + variant
		g := newGenerator(seed, ir.Float32)
		g.isSample, g.variant, g.float = true, variant, pick(g, ir.Float32, ir.Float32, ir.Float64)
		write(g)
		if g.Results == nil {
			g.returnAll()
		}
		s.widensExactly(t, fmt.Sprint("seed ", seed), seed, g.Program, g.inputs)
	}
}

func (s suite) narrowSamples(t *testing.T) {
	for _, kind := range Kinds() {
		s.eachNarrowed(t, 12, func(g *generator) { g.instruction(kind) })
	}
}

// narrowProducts has sizes on both sides of those at which a product is cut into blocks, and rows with gaps between them.
func (s suite) narrowProducts(t *testing.T) {
	sizes := [][3]int{{1, 1, 1}, {1, 270, 70}, {3, 5, 300}, {7, 35, 17}, {66, 67, 65}, {130, 9, 16}}
	s.eachNarrowed(t, uint64(4*4*len(sizes)), func(g *generator) {
		op := ir.Product{Routine: nextVariant(g, ir.Gemm, ir.Gemm, ir.Gemv, ir.Inner), TransA: nextVariant(g, false, true), TransB: nextVariant(g, false, true)}
		size := nextVariant(g, sizes...)
		batch, m, n, k := g.upTo(2), size[0], size[1], size[2]
		if op.Routine != ir.Gemm {
			n, op.TransB = 1, false
		}
		if op.Routine == ir.Inner {
			m, op.TransA = 1, false
		}
		factor := func(isTransposed bool, rows, cols int) ir.View {
			if isTransposed {
				rows, cols = cols, rows
			}
			gap := choose(op.Routine == ir.Gemm, pick(g, 0, 0, 1, 6), 0)
			v := g.dense(batch, rows, gap+cols).Slice(2, gap, cols, 1)
			return choose(isTransposed, v.Transposed(), v)
		}
		g.result(op, []int{batch, m, n}, factor(op.TransA, m, k), factor(op.TransB, k, n))
	})
}

func (s suite) narrowConvolutions(t *testing.T) {
	s.eachNarrowed(t, 8, func(g *generator) {
		side, channels, filters := nextVariant(g, 1, 3), nextVariant(g, 3, 16), nextVariant(g, 7, 70)
		w := ir.Window{Size: [2]int{side, side}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Pad: [2]int{side / 2, side / 2}, Places: [2]int{5, 7}}
		op := ir.Convolve{Window: w, To: ir.ToResults}
		g.result(op, []int{1, filters, 2 * 5 * 7}, g.dense(2, channels, 5, 7), g.dense(1, filters, channels*side*side))
	})
}

// narrowReaders uses one table as a language model does, to look tokens up and to score them. It also reads parts of it.
func (s suite) narrowReaders(t *testing.T) {
	s.eachNarrowed(t, 12, func(g *generator) {
		const tokens, rows, width = 5, 37, 19
		table, shape := g.dense(1, rows, width), []int{1, tokens, width}
		x := g.result(ir.Gather{}, shape, table, g.integers(ir.Int64, 0, rows, tokens))
		x = g.result(ir.Map{Expr: Applying(ir.Add)}, shape, x, table.Slice(1, g.IntN(20), tokens, g.upTo(3)))
		x = g.result(ir.Map{Expr: Applying(ir.Mul)}, shape, x, table.Slice(1, rows-1, 1, 1).Broadcast(shape))
		g.result(ir.Product{TransB: true}, []int{1, tokens, rows}, x, table.Transposed())
		g.result(ir.Product{TransA: true}, []int{1, width, width}, table.Transposed(), table)
	})
}

func (s suite) narrowRandomPrograms(t *testing.T) {
	for seed := range uint64(testkit.Trials(100)) {
		seed += testkit.Seed(t)
		p, inputs := RandomProgram(seed, s.target)
		s.widensExactly(t, fmt.Sprintf("RandomProgram(%d)", seed), seed, p, inputs)
	}
}

// frugal is a back end that plans for the lowest peak, and counts the steps that it recomputes.
type frugal struct {
	backend.Backend
	recomputed *int
}

func (b frugal) Compile(job backend.Job) (backend.Executable, error) {
	job.Budget = 1
	e, err := b.Backend.Compile(job)
	if err == nil && slices.ContainsFunc(job.Values, func(v ir.Value) bool { return v.Type.IsNarrow() }) {
		for _, step := range e.Plan().Steps {
			*b.recomputed += choose(step.Recomputed, 1, 0)
		}
	}
	return e, err
}

// narrowRecomputation goes forward through some layers and then back, as training does.
func (s suite) narrowRecomputation(t *testing.T) {
	b := frugal{s.Backend, new(int)}
	suite{b, s.target}.eachNarrowed(t, 4, func(g *generator) {
		const layers, width = 8, 9
		shape := []int{1, 60, width}
		var weights, outputs []ir.View
		x := g.dense(shape...)
		for i := range layers {
			weights = append(weights, g.dense(1, width, width))
			x = g.result(ir.Product{}, shape, x, weights[i])
			x = g.result(ir.Map{Expr: Applying(ir.Min)}, shape, x, g.dense(1, 1, width).Broadcast(shape))
			outputs = append(outputs, x)
		}
		for i, w := range slices.Backward(weights) {
			x = g.result(ir.Product{TransB: true}, shape, x, w.Transposed())
			x = g.result(ir.Map{Expr: Applying(ir.Sub)}, shape, x, outputs[i])
		}
		g.Results = []ir.ID{x.Value}
	})
	require.Positive(t, *b.recomputed)
}

// narrowOperands gives a back end narrow operands wherever they may be. One that does not say that it widens may refuse them.
func (s suite) narrowOperands(t *testing.T) {
	for _, kind := range []ir.Kind{ir.KindProduct, ir.KindConvolve} {
		for seed := range choose(s.target.Lacks[kind], 0, SampleSeeds(kind)) {
			p, inputs := Sample(kind, seed, floatTypes[seed/12%2])
			wide, narrow := Narrowed(seed, p, inputs)
			converts, reader := narrow.Instrs[:len(narrow.Instrs)-1], &narrow.Instrs[len(narrow.Instrs)-1]
			for _, convert := range converts {
				if i := slices.IndexFunc(reader.In, func(v ir.View) bool { return v.Value == convert.Out[0].Value }); reader.MayWiden(i) {
					reader.In[i].Value = convert.In[0].Value
				}
			}
			got, err := s.execute(t, narrow.Program, narrow.Inputs)
			if s.target.Widens || !errors.Is(err, errors.ErrUnsupported) {
				require.NoError(t, err)
				s.requireBitsOf(t, fmt.Sprint(kind, " ", seed), wide, got)
			}
		}
	}
}
