package backendtest

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file defines the narrow types by arithmetic, and so independently of the back ends, which move bits.

var narrowTypes = []ir.Type{ir.Float16, ir.BFloat16}

// narrowFormat says how a narrow type divides the 15 bits after its sign.
type narrowFormat struct{ exponentBits, fractionBits int }

var narrowFormats = map[ir.Type]narrowFormat{ir.Float16: {5, 10}, ir.BFloat16: {8, 7}}

// leastExponent is that of the least normal number.
func (f narrowFormat) leastExponent() int { return 2 - 1<<(f.exponentBits-1) }

func (f narrowFormat) infinity() uint16 { return (1<<f.exponentBits - 1) << f.fractionBits }

// number returns what a pattern of bits stands for.
func (f narrowFormat) number(bits uint16) float64 {
	size, sign := bits&0x7fff, choose(bits>>15 == 0, 1.0, -1.0)
	if size >= f.infinity() {
		return choose(size == f.infinity(), sign*math.Inf(1), math.NaN())
	}
	one := 1 << f.fractionBits
	exponent, significand := int(size)/one, int(size)%one
	if exponent > 0 {
		exponent, significand = exponent-1, significand+one
	}
	return sign * math.Ldexp(float64(significand), f.leastExponent()+exponent-f.fractionBits)
}

// bits returns the pattern of the number that is nearest to x.
func (f narrowFormat) bits(x float64) uint16 {
	sign := choose[uint16](math.Signbit(x), 0x8000, 0)
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return sign | f.infinity() | choose[uint16](math.IsNaN(x), 1, 0)
	}
	exponent := max(math.Ilogb(x), f.leastExponent())
	significand := math.RoundToEven(math.Ldexp(math.Abs(x), f.fractionBits-exponent))
	return sign | uint16(min((exponent-f.leastExponent())<<f.fractionBits+int(significand), int(f.infinity())))
}

// Stored is a program with its inputs.
type Stored struct {
	*ir.Program
	Inputs Data
}

// Narrowed returns two forms of a program that must give the same bits. It rounds most of the floats that the program
// only reads to a narrow type, and puts them at a random offset in their values.
//
// wide has them as floats still. narrow has them in narrow external values, each with a Convert at the start, as a file's weights are.
func Narrowed(seed uint64, p *ir.Program, inputs Data) (wide, narrow Stored) {
	r := rand.New(rand.NewPCG(seed, 16))
	wide = Stored{p, inputs}.clone()
	types := map[ir.ID]ir.Type{}
	for id := range ir.ID(len(p.Values)) {
		if v := p.Values[id]; v.External && v.Type.IsFloat() && !isWritten(p, id) && r.IntN(4) > 0 {
			types[id] = narrowTypes[r.IntN(len(narrowTypes))]
			wide.roundAndShift(id, types[id], []int{0, 0, 1, 3, 67, r.IntN(200)}[r.IntN(6)])
		}
	}
	narrow = wide.clone()
	var converts []ir.Instr
	for id := range ir.ID(len(p.Values)) {
		if t, ok := types[id]; ok {
			shape := []int{narrow.Values[id].Len}
			stored := narrow.Add(ir.Value{Type: t, Len: shape[0], External: true})
			narrow.Values[id].External, narrow.Inputs = false, append(narrow.Inputs, narrow.Inputs[id])
			converts = append(converts, narrow.NewInstr(ir.Convert{}, []ir.View{ir.Whole(id, shape)}, ir.Whole(stored, shape)))
		}
	}
	narrow.Instrs = append(converts, narrow.Instrs...)
	return wide, narrow
}

// clone returns a copy whose lists can be changed, down to each instruction's inputs. It has an entry of Inputs for every value.
func (s Stored) clone() Stored {
	c := Stored{&ir.Program{Values: slices.Clone(s.Values), Instrs: slices.Clone(s.Instrs), Results: s.Results}, make(Data, len(s.Values))}
	copy(c.Inputs, s.Inputs)
	for i := range c.Instrs {
		c.Instrs[i].In = slices.Clone(c.Instrs[i].In)
	}
	return c
}

func isWritten(p *ir.Program, id ir.ID) bool {
	return slices.ContainsFunc(p.Instrs, func(in ir.Instr) bool {
		return slices.ContainsFunc(in.Out, func(v ir.View) bool { return v.Value == id })
	})
}

// roundAndShift rounds an input to the type t, and puts so many NaNs before it, which nothing should read.
func (s Stored) roundAndShift(id ir.ID, t ir.Type, shift int) {
	numbers := slices.Repeat([]float64{math.NaN()}, shift)
	for _, x := range s.Inputs[id] {
		numbers = append(numbers, round(t, x))
	}
	s.Inputs[id], s.Values[id].Len = numbers, len(numbers)
	for _, in := range s.Instrs {
		for i, v := range in.In {
			in.In[i].Offset += choose(v.Value == id, shift, 0)
		}
	}
}
