package kernel

import (
	"math"
	"testing"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// decoded works out a float of 16 bits from its fields.
func decoded(bits uint16, fractionBits int) float64 {
	sign, top := 1-2*float64(bits>>15), 1<<(15-fractionBits)-1
	exponent, fraction := int(bits)>>fractionBits&top, float64(int(bits)&(1<<fractionBits-1))
	switch {
	case exponent == top && fraction != 0:
		return math.NaN()
	case exponent == top:
		return sign * math.Inf(1)
	case exponent == 0:
		return sign * math.Ldexp(fraction, 1-top/2-fractionBits)
	}
	return sign * math.Ldexp(1+math.Ldexp(fraction, -fractionBits), exponent-top/2)
}

func TestEveryNarrowFloatIsWidenedExactly(t *testing.T) {
	all := make([]uint16, 1<<16+11) // past one call of assembly, and with a tail
	for i := range all {
		all[i] = uint16(i)
	}
	for from, fractionBits := range map[ir.Type]int{ir.Float16: 10, ir.BFloat16: 7} {
		singles, doubles := make([]float32, len(all)), make([]float64, len(all))
		ReadFloats(singles, Bytes(all), from)
		ReadFloats(doubles, Bytes(all), from)
		for i, bits := range all {
			want := decoded(bits, fractionBits)
			for _, got := range []float64{float64(singles[i]), doubles[i]} {
				if math.Float64bits(got) != math.Float64bits(want) && !(math.IsNaN(got) && math.IsNaN(want)) {
					t.Fatalf("%v %#04x gave %v, not %v", from, bits, got, want)
				}
			}
		}
	}
}
