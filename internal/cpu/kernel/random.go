package kernel

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Random carries out op with the given key, for the elements from a position on.
func Random[T Float](op ir.Random, dst []T, key uint64, position int) {
	base := Mix(Mix(key) ^ Mix(op.Stream+golden))
	unit := func(counter int) float64 { return float64(Mix(base+uint64(counter)*golden)>>11) * 0x1p-53 }
	switch op.Distribution {
	case ir.Uniform:
		for i := range dst {
			x := T(op.A + float64((op.B-op.A)*unit(position+i)))
			dst[i] = choose(x == T(op.B), T(op.A), x) // rounding can reach the bound
		}
	case ir.Normal:
		for i := range dst {
			radius, angle := math.Sqrt(-2*math.Log(1-unit(2*(position+i)))), 2*math.Pi*unit(2*(position+i)+1)
			dst[i] = T(op.A + float64(op.B*radius*math.Cos(angle)))
		}
	case ir.Binomial:
		b := BinomialOf(op)
		for i := range dst {
			dst[i] = T(b.draw(unit(position + i)))
		}
	}
}

// golden is SplitMix64's step.
const golden = 0x9e3779b97f4a7c15

// Mix is SplitMix64's finaliser.
func Mix(z uint64) uint64 {
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// Binomial inverts the distribution outwards from its mode, which takes about a
// standard deviation's steps.
type Binomial struct{ Trials, Odds, Mode, ChanceOfMode float64 }

// BinomialOf takes an op of that distribution.
func BinomialOf(op ir.Random) Binomial {
	trials, p := math.Trunc(op.A), op.B
	if p == 0 || p == 1 {
		return Binomial{Mode: trials * p, ChanceOfMode: 1}
	}
	mode := math.Min(math.Floor((trials+1)*p), trials)
	logFactorial := func(n float64) float64 {
		log, _ := math.Lgamma(n + 1)
		return log
	}
	ways := logFactorial(trials) - logFactorial(mode) - logFactorial(trials-mode)
	return Binomial{trials, p / (1 - p), mode, math.Exp(ways + mode*math.Log(p) + (trials-mode)*math.Log1p(-p))}
}

func (b Binomial) draw(u float64) float64 {
	const negligible = 1e-20
	low, high, below, above := b.Mode, b.Mode, b.ChanceOfMode, b.ChanceOfMode
	for u -= b.ChanceOfMode; u >= 0 && below+above > negligible; {
		above *= (b.Trials - high) / (high + 1) * b.Odds
		high++
		if u -= above; u < 0 {
			return high
		}
		below *= low / (b.Trials - low + 1) / b.Odds
		low--
		if u -= below; u < 0 {
			return low
		}
	}
	return b.Mode
}
