package host_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/host"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// randomMaps makes Maps of functions whose results are exact, on dense and broadcast inputs.
type randomMaps struct {
	*rand.Rand
	ir.Program
	float  ir.Type
	inputs backendtest.Data
}

func newRandomMaps(seed uint64) *randomMaps {
	return &randomMaps{Rand: rand.New(rand.NewPCG(seed, 0)), float: []ir.Type{ir.Float32, ir.Float64}[seed%2]}
}

// external adds a value with a margin on either side. A few of its elements are zeros, or not finite.
func (m *randomMaps) external(shape []int) ir.View {
	const margin = 3
	special, data := []float64{0, math.Copysign(0, -1), 1, math.Inf(1), math.NaN()}, make([]float64, ir.Size(shape)+2*margin)
	for i := range data {
		data[i] = float64(float32(m.NormFloat64()))
		if m.IntN(50) == 0 {
			data[i] = special[m.IntN(len(special))]
		}
	}
	v := ir.Whole(m.Add(ir.Value{Type: m.float, Len: len(data), External: true}), shape)
	m.inputs = append(m.inputs, make(backendtest.Data, len(m.Values)-len(m.inputs))...)
	m.inputs[v.Value], v.Offset = data, margin
	return v
}

// broadcast adds an input that repeats along any of the axes of shape.
func (m *randomMaps) broadcast(shape []int) ir.View {
	own := slices.Clone(shape)
	for axis := range own {
		if m.IntN(2) == 0 {
			own[axis] = 1
		}
	}
	return m.external(own).Broadcast(shape)
}

// expr returns an expression of all of so many inputs, and the same with each MulAdd written out.
func (m *randomMaps) expr(inputs, results int) (e, plain ir.Expr) {
	funcs := []ir.Func{
		ir.Add, ir.Add, ir.Add, ir.Sub, ir.Sub, ir.Mul, ir.Mul, ir.Div, ir.Min, ir.Max, ir.Lt, ir.Lte, ir.Gt, ir.Gte, ir.Eq, ir.Ne,
		ir.Where, ir.Neg, ir.Abs, ir.Sqrt, ir.Floor, ir.MulAdd,
	}
	if kernel.MayFuse {
		funcs = funcs[:len(funcs)-1]
	}
	last := e.Input(0)
	earlier := func() ir.Ref { return ir.Ref(m.IntN(len(e.Terms))) }
	for i := range inputs + m.IntN(2)*m.IntN(16) {
		f, args := funcs[m.IntN(len(funcs))], []ir.Ref{last, earlier(), earlier()}
		switch {
		case i+1 < inputs:
			f, args[1] = funcs[m.IntN(10)], e.Input(i+1)
		case m.IntN(3) == 0:
			args[1] = e.Constant(float64(m.IntN(3)))
		case m.IntN(6) == 0:
			args[0] = earlier()
		}
		args = args[:f.Arity()]
		m.Shuffle(len(args), func(i, j int) { args[i], args[j] = args[j], args[i] })
		last = e.Apply(f, args...)
	}
	e.Results = []ir.Ref{last, earlier(), earlier()}[:results]

	var plainTerms []ir.Ref
	for _, t := range e.Terms {
		for i, operand := range t.Operands() {
			t.Args[i] = plainTerms[operand]
		}
		if t.Func == ir.MulAdd {
			t = ir.Term{Func: ir.Add, Args: [3]ir.Ref{t.Args[2], plain.Apply(ir.Mul, t.Args[0], t.Args[1])}}
		}
		plainTerms, plain.Terms = append(plainTerms, ir.Ref(len(plain.Terms))), append(plain.Terms, t)
	}
	for _, result := range e.Results {
		plain.Results = append(plain.Results, plainTerms[result])
	}
	return e, plain
}

// prepare returns the kernel of a new Map, and every value as the reference interpreter leaves it.
func (m *randomMaps) prepare(t *testing.T, out, in []ir.View) (backend.Kernel, backendtest.Data) {
	e, plain := m.expr(len(in), len(out))
	m.Instrs = []ir.Instr{m.NewInstr(ir.Map{Expr: plain}, out, in...)}
	want, err := backendtest.Evaluate(&m.Program, m.inputs)
	require.NoError(t, err)
	m.Instrs[0].Op = ir.Map{Expr: e}
	k, err := withGonum.Prepare(m.Values, &m.Instrs[0])
	require.NoError(t, err)
	return k, want
}

// memory returns the external values.
func (m *randomMaps) memory() []backend.Memory {
	memory := make([]backend.Memory, len(m.Values))
	for id, data := range m.inputs {
		memory[id].Bytes = backendtest.Encode(m.float, data)
	}
	return memory
}

// numbers returns the elements of a value.
func (m *randomMaps) numbers(value []byte) []float64 {
	if m.float == ir.Float64 {
		return kernel.Elements[float64](value)
	}
	numbers := make([]float64, len(value)/4)
	kernel.Convert(numbers, kernel.Elements[float32](value))
	return numbers
}

// requireBits checks that got has the bits of want, except that any NaN will do for another.
func (m *randomMaps) requireBits(t *testing.T, want []float64, got []byte) {
	numbers := m.numbers(got)
	for i, x := range want {
		if y := numbers[i]; math.Float64bits(x) != math.Float64bits(y) && (!math.IsNaN(x) || !math.IsNaN(y)) {
			require.Failf(t, "wrong result", "element %d is %v and not %v in\n%v", i, y, x, &m.Program)
		}
	}
}

func TestMapsOfBroadcastsHaveTheBitsOfPlainLoops(t *testing.T) {
	testkit.WithThreads(t, func(t *testing.T) {
		for seed := range uint64(150) {
			m := newRandomMaps(testkit.Seed(t) + seed)
			shape := []int{1 + m.IntN(3), 1 + m.IntN(4), 1 + m.IntN(2), 14 + m.IntN(70)}
			if m.IntN(25) == 0 { // rows that are longer than a block
				shape = []int{2, 1, 2045 + m.IntN(12)}
			}
			in := []ir.View{m.external(shape)}
			for range m.IntN(5) {
				in = append(in, m.broadcast(shape))
			}
			out := []ir.View{m.external(shape), m.external(shape), m.external(shape)}[:1+m.IntN(2)*m.IntN(3)]
			if m.IntN(2) == 0 {
				out[m.IntN(len(out))] = in[0]
			}
			k, want := m.prepare(t, out, in)
			memory := m.memory()
			require.NoError(t, k.Run(memory))
			for id := range memory {
				m.requireBits(t, want[id], memory[id].Bytes)
			}
		}
	})
}

// A block of a Reduce may begin or end inside a matrix of its chains, and is then computed in pieces.
func TestChainsChangeNoBitOfASum(t *testing.T) {
	for seed := range uint64(100) {
		m := newRandomMaps(seed)
		shape := []int{1 + m.IntN(3), 2 + m.IntN(4), 1 + m.IntN(3), 14 + m.IntN(140)}
		in := []ir.View{m.external(shape), m.broadcast(shape), m.broadcast(shape)}
		out := m.external(ir.WithLength(shape, m.IntN(len(shape)), 1))
		e, _ := m.expr(len(in), 1)
		instr := m.NewInstr(ir.Reduce{Expr: e, Fold: ir.Sum}, []ir.View{out}, in...)
		chained, err := withGonum.Prepare(m.Values, &instr)
		require.NoError(t, err)
		plain, err := withGonum.Prepare(m.Values, &instr)
		require.NoError(t, err)
		host.DropChains(plain)

		want, got := m.memory(), m.memory()
		require.NoError(t, plain.Run(want))
		require.NoError(t, chained.Run(got))
		m.requireBits(t, m.numbers(want[out.Value].Bytes), got[out.Value].Bytes)
	}
}
