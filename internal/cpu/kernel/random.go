package kernel

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Random fills dst with the elements of op's output from position on, for the given key.
func Random[T Float](op ir.Random, dst []T, key uint64, position int) {
	base := streamBase(key, op.Stream)
	unit := func(counter int) float64 { return float64(randomBits(base, uint64(counter))) * 0x1p-53 }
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
	default:
		panic("kernel: Random lacks this ir.Distribution")
	}
}

// Dropout fills dst with the factors of a dropout from position on: 0 with the chance rate, and otherwise 1 / (1 - rate). See [ir.Attention].
func Dropout[T Float](dst []T, rate float64, key, stream, position uint64) {
	base, bound, factors := streamBase(key, stream), uint64(math.Ceil((1-rate)*0x1p53)), [2]T{0, T(1 / (1 - rate))}
	for i := range dst {
		isKept := (randomBits(base, position+uint64(i)) - bound) >> 63 // a branch would often be mispredicted
		dst[i] = factors[isKept]
	}
}

func streamBase(key, stream uint64) uint64 { return Mix(Mix(key) ^ Mix(stream+splitMixStep)) }

// randomBits returns 53 bits for a position in the stream that begins at base.
func randomBits(base, position uint64) uint64 { return Mix(base+position*splitMixStep) >> 11 }

// splitMixStep is what SplitMix64 adds to its state for each number.
const splitMixStep = 0x9e3779b97f4a7c15

// Mix scrambles the bits of z, as SplitMix64 does those of its state.
func Mix(z uint64) uint64 {
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// Binomial is what sampling a binomial distribution needs. A sample inverts the cumulative distribution,
// going outwards from the mode, which takes about as many steps as the standard deviation.
type Binomial struct{ Trials, Odds, Mode, ChanceOfMode float64 }

// BinomialOf returns the Binomial for op, whose distribution is [ir.Binomial].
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

// draw returns the sample for u, which is uniform from 0 to 1.
func (b Binomial) draw(u float64) float64 {
	const negligible = 1e-20
	low, high, below, above := b.Mode, b.Mode, b.ChanceOfMode, b.ChanceOfMode
	for u -= b.ChanceOfMode; u >= 0 && below+above > negligible; {
		above *= (b.Trials - high) / (high + 1) * b.Odds
		high++
		u -= above
		if u < 0 {
			return high
		}
		below *= low / (b.Trials - low + 1) / b.Odds
		low--
		u -= below
		if u < 0 {
			return low
		}
	}
	return b.Mode
}
