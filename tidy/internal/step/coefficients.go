package step

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// The positions of the coefficients. Those are the numbers that an update takes from the solver's settings.
// It reads them as an input, so that a change of the rate needs no new program, and a replay on a GPU sees it.
const (
	negatedRate = iota
	epsilon
	decay
	oneMinusDecay
	l1Rate
	l2Rate
	inverseBatch
	upperBound
	lowerBound
	beta1
	beta2
	oneMinusBeta1
	oneMinusBeta2
	biasCorrection1
	biasCorrection2
	gradientScale
	numCoefficients
)

// coefficientIDs gives the external value that holds the coefficients, for each type that a weight may have.
var coefficientIDs = map[ir.Type]ir.ID{ir.Float32: 0, ir.Float64: 1}

// newProgram returns a program whose only values are the coefficients.
func newProgram() *ir.Program {
	p := &ir.Program{Values: make([]ir.Value, len(coefficientIDs))}
	for t, id := range coefficientIDs {
		p.Values[id] = ir.Value{Type: t, Len: numCoefficients, External: true}
	}
	return p
}

// coefficientValues are one step's coefficients, in each type.
type coefficientValues struct {
	single [numCoefficients]float32
	double [numCoefficients]float64
}

func (c *coefficientValues) set(s *stock.Solver) {
	c.single, c.double = coefficientsOf[float32](s), coefficientsOf[float64](s)
}

func (c *coefficientValues) bind(memory []backend.Memory) {
	memory[coefficientIDs[ir.Float32]].Bytes = kernel.Bytes(c.single[:])
	memory[coefficientIDs[ir.Float64]].Bytes = kernel.Bytes(c.double[:])
}

// coefficientsOf rounds the settings at the same points as Gorgonia does.
func coefficientsOf[T kernel.Float](s *stock.Solver) (c [numCoefficients]T) {
	c[negatedRate], c[epsilon], c[decay], c[oneMinusDecay] = T(-s.Rate), T(s.Epsilon), T(s.Decay), T(1-s.Decay)
	c[l1Rate], c[l2Rate], c[inverseBatch], c[upperBound], c[lowerBound] = T(s.L1Rate), T(s.L2Rate), 1/T(s.BatchSize), T(s.Bound), T(-s.Bound)
	c[beta1], c[beta2], c[oneMinusBeta1], c[oneMinusBeta2] = T(s.Beta1), T(s.Beta2), 1-T(s.Beta1), 1-T(s.Beta2)
	c[gradientScale] = T(s.Scale)
	if s.Method == stock.AdamW {
		c[decay], c[oneMinusBeta1], c[oneMinusBeta2] = T(1-s.Rate*s.Decay), T(1-s.Beta1), T(1-s.Beta2)
	}
	if s.CountsSteps() {
		steps := s.Progress()
		c[biasCorrection1], c[biasCorrection2] = 1/T(1-math.Pow(s.Beta1, steps)), 1/T(1-math.Pow(s.Beta2, steps))
	}
	return c
}
