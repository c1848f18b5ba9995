// Package seeded offers weight initialisers for gorgonia.WithInit that repeat
// from a seed. Gorgonia's own seed themselves from the clock, as do its dropout
// and random nodes, which this package does not change.
package seeded

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"

	"gorgonia.org/tensor"
)

// Init is what gorgonia.WithInit takes. It returns a []float32 or []float64, and
// panics on any other dtype.
type Init = func(dt tensor.Dtype, shape ...int) any

// Source is one stream of random numbers. Its initialisers draw from it in the
// order in which they are called, so building the same nodes in the same order
// gives the same weights. It is safe across goroutines.
type Source struct {
	mu  sync.Mutex
	rng *rand.Rand
}

// New returns the Source for a seed.
func New(seed uint64) *Source { return &Source{rng: rand.New(rand.NewPCG(seed, 0))} }

// Uniform draws evenly from between low and high.
func (s *Source) Uniform(low, high float64) Init {
	return s.init(func(r *rand.Rand) float64 { return low + float64((high-low)*r.Float64()) })
}

// Normal draws from a normal distribution.
func (s *Source) Normal(mean, stddev float64) Init {
	return s.init(func(r *rand.Rand) float64 { return mean + float64(stddev*r.NormFloat64()) })
}

// GlorotUniform draws evenly, with the variance of GlorotNormal.
func (s *Source) GlorotUniform(gain float64) Init {
	return func(dt tensor.Dtype, shape ...int) any {
		bound := math.Sqrt(3) * glorot(gain, shape)
		return s.Uniform(-bound, bound)(dt, shape...)
	}
}

// GlorotNormal draws with a standard deviation of gain × √(2 / (fan in + fan out)).
// The first two dimensions are the fans, each multiplied by the others.
func (s *Source) GlorotNormal(gain float64) Init {
	return func(dt tensor.Dtype, shape ...int) any { return s.Normal(0, glorot(gain, shape))(dt, shape...) }
}

func glorot(gain float64, shape tensor.Shape) float64 {
	fans := 1 + shape.TotalSize()
	if len(shape) >= 2 {
		fans = (shape[0] + shape[1]) * shape[2:].TotalSize()
	}
	return gain * math.Sqrt(2/float64(fans))
}

func (s *Source) init(draw func(*rand.Rand) float64) Init {
	return func(dt tensor.Dtype, shape ...int) any {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch n := tensor.ProdInts(shape); dt {
		case tensor.Float32:
			return fill[float32](n, s.rng, draw)
		case tensor.Float64:
			return fill[float64](n, s.rng, draw)
		}
		panic(fmt.Sprintf("seeded: cannot initialise a tensor of %v, only float32 and float64", dt))
	}
}

func fill[T float32 | float64](n int, r *rand.Rand, draw func(*rand.Rand) float64) []T {
	values := make([]T, n)
	for i := range values {
		values[i] = T(draw(r))
	}
	return values
}
