package backendtest

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Sample returns a small program with one instruction of the given kind, which is one of [Kinds], and its inputs.
// Others come before it only if it needs their results, as an Unpool does a MaxPool's. Every output that can be compared is a result.
//
// The inputs are fractions with no ties, so the program can be differentiated numerically. Successive seeds go through
// every function of a Map, fold, routine, distribution and variant of a Convolve or a SoftMax: [SampleSeeds] of them reach all.
// It panics, and names the file to edit, if the suite lacks the kind.
func Sample(kind ir.Kind, seed uint64, float ir.Type) (*ir.Program, Data) {
	g := newGenerator(seed, float)
	g.isSample, g.variant = true, seed
	g.instruction(kind)
	g.returnAll()
	return g.Program, g.inputs
}

// returnAll makes a result of every temporary that can be compared.
func (g *generator) returnAll() {
	for id, v := range g.Values {
		if !v.External && !g.unchecked[ir.ID(id)] {
			g.Results = append(g.Results, ir.ID(id))
		}
	}
}

// SampleSeeds returns how many seeds, counting from any, take [Sample] through every variant of a kind.
func SampleSeeds(kind ir.Kind) uint64 {
	if kind == ir.KindMap {
		return uint64(len(Funcs()))
	}
	return 24
}

// RandomProgram returns a program of up to a few dozen instructions that read each other's results, and its inputs.
// Those are small whole numbers, so that most results are exact in any order of addition.
// It uses what target promises, and may have composite instructions that target lacks.
func RandomProgram(seed uint64, target ir.Capabilities) (*ir.Program, Data) {
	g := newGenerator(seed, floatTypes[seed/8%2])
	g.target = target
	// Most instructions are elementwise, since those are what the planner fuses, repeats and runs in place.
	kinds := Kinds()
	for range g.upTo(14) {
		g.variant = g.Uint64()
		switch n := g.IntN(20); {
		case n < 7:
			g.instruction(ir.KindMap)
		case n < 9:
			g.instruction(ir.KindReduce)
		case n == 9:
			g.rectifier()
		case n == 10:
			g.storedComparison()
		default:
			g.instruction(pick(g, kinds...))
		}
	}
	g.instruction(ir.KindMap)
	for id, v := range g.Values {
		if !v.External && !g.unchecked[ir.ID(id)] && (g.IntN(2+int(seed%8)) == 0 || id == len(g.Values)-1) {
			g.Results = append(g.Results, ir.ID(id))
		}
	}
	return g.Program, g.inputs
}

var floatTypes = []ir.Type{ir.Float32, ir.Float64}

// generator writes a random program, and runs the reference as it goes.
type generator struct {
	*rand.Rand
	*ir.Program
	float  ir.Type
	target ir.Capabilities

	isSample  bool
	low, high float64 // the range of a sample's inputs
	variant   uint64  // the choices that nextVariant has yet to make
	shape     []int   // of the elementwise instructions, which must have one in order to be fused

	inputs   Data    // the external values, as they are before a run
	data     Data    // every value, as it is after the instructions so far
	readable []ir.ID // the results that are small whole numbers, which later instructions may read

	unchecked map[ir.ID]bool // the temporaries that are never results
}

func newGenerator(seed uint64, float ir.Type) *generator {
	return &generator{Rand: rand.New(rand.NewPCG(seed, 9)), Program: new(ir.Program), float: float, low: -2, high: 2, unchecked: map[ir.ID]bool{}}
}

// upTo returns a number from 1 to n.
func (g *generator) upTo(n int) int { return 1 + g.IntN(n) }

func (g *generator) coin() bool { return g.IntN(2) == 0 }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// nextVariant is pick for a choice that successive samples must go through in turn.
func nextVariant[T any](g *generator, choices ...T) T {
	n := uint64(len(choices))
	choice := choices[g.variant%n]
	g.variant /= n
	return choice
}

// elementwiseShape returns the shape of the program's elementwise instructions.
func (g *generator) elementwiseShape() []int {
	switch {
	case g.shape != nil:
	case g.isSample:
		g.shape = []int{1 + g.upTo(2), g.upTo(3), 1 + g.upTo(4)}
	default:
		g.shape = make([]int, g.IntN(5))
		for i := range g.shape {
			g.shape[i] = g.upTo(5)
		}
		if len(g.shape) > 0 && g.IntN(3) == 0 { // longer than the blocks that kernels work in
			g.shape[g.IntN(len(g.shape))] = 1 + g.upTo(6000/ir.Size(g.shape))
		}
	}
	return g.shape
}

// length returns a number from 1 to most, which is smaller in a sample.
func (g *generator) length(most int) int { return g.upTo(choose(g.isSample, min(most, 6), most)) }

func (g *generator) temp(t ir.Type, shape ...int) ir.View {
	g.inputs, g.data = append(g.inputs, nil), append(g.data, make([]float64, ir.Size(shape)))
	return g.Temp(t, shape)
}

// external adds an external value, and calls element for each of its elements in turn.
func (g *generator) external(t ir.Type, shape []int, element func(i int) float64) ir.View {
	v := g.temp(t, shape...)
	g.Values[v.Value].External = true
	for i := range g.data[v.Value] {
		g.data[v.Value][i] = round(t, element(i))
	}
	g.inputs[v.Value] = slices.Clone(g.data[v.Value])
	return v
}

// integers adds an external value of whole numbers from low up to, but not including, high.
func (g *generator) integers(t ir.Type, low, high int, shape ...int) ir.View {
	return g.external(t, shape, func(int) float64 { return float64(low + g.IntN(high-low)) })
}

// dense returns floats in row-major order: an earlier result or a new input.
func (g *generator) dense(shape ...int) ir.View {
	size := ir.Size(shape)
	if g.isSample { // one element from the middle of each of size equal intervals, so that no two are close
		order := g.Perm(size)
		return g.external(g.float, shape, func(i int) float64 {
			return g.low + (g.high-g.low)*(float64(order[i])+0.25+g.Float64()/2)/float64(size)
		})
	}
	for _, id := range slices.Backward(g.readable) {
		if g.Values[id].Len == size && g.IntN(4) > 0 {
			return ir.Whole(id, shape)
		}
	}
	return g.integers(g.float, -3, 4, shape...)
}

// permuted returns a view of the given shape whose axes are stored in a random order. dense supplies the storage.
func (g *generator) permuted(shape []int, dense func(...int) ir.View) ir.View {
	order := g.Perm(len(shape))
	return dense(ir.Whole(0, shape).Permute(order).Shape...).Permute(ir.Inverse(order))
}

// strided is dense, or a transposition or a slice of that, or with mayRepeat a broadcast.
func (g *generator) strided(shape []int, mayRepeat bool) ir.View {
	if len(shape) == 0 {
		return g.dense()
	}
	switch axis, n := g.IntN(len(shape)), g.IntN(6); {
	case n == 0:
		return g.permuted(shape, g.dense)
	case n == 1:
		return g.dense(ir.WithLength(shape, axis, 2*shape[axis]+1)...).Slice(axis, 1, shape[axis], g.upTo(2))
	case n == 2 && mayRepeat:
		return g.dense(ir.WithLength(shape, axis, 1)...).Broadcast(shape)
	}
	return g.dense(shape...)
}

// instruction adds one of the given kind.
func (g *generator) instruction(kind ir.Kind) {
	if generators[kind] == nil {
		panic(missingRow(kind, "generators", "instructions.go"))
	}
	generators[kind](g)
}

// emit adds an instruction and runs it.
func (g *generator) emit(op ir.Op, out []ir.View, in ...ir.View) {
	instr := g.NewInstr(op, out, in...)
	g.Instrs = append(g.Instrs, instr)
	if err := interpret(g.Program, g.data, &instr); err != nil {
		panic(err)
	}
	switch op.(type) {
	case ir.SoftMax, ir.Moments, ir.MeanPool, ir.MeanUnpool, ir.Attention, ir.LinearCrossEntropy: // a back end may round where the reference gets a whole number
		return
	}
	for _, v := range out {
		isSmallAndWhole := !slices.ContainsFunc(g.data[v.Value], func(x float64) bool { return x != math.Trunc(x) || x*x > 50 })
		if g.TypeOf(v) == g.float && isSmallAndWhole && !g.Values[v.Value].External {
			g.readable = append(g.readable, v.Value)
		}
	}
}

// result adds an instruction with one output, of floats, and returns that.
func (g *generator) result(op ir.Op, shape []int, in ...ir.View) ir.View {
	out := g.temp(g.float, shape...)
	g.emit(op, []ir.View{out}, in...)
	return out
}
