package product

import "github.com/tensortidy/tensortidy/internal/cpu/kernel"

// clearMinusZeros keeps the promise of ir.Capabilities.NoMinusZero for sums that Gonum has computed, by making each -0 a +0.
// Gonum starts a sum from +0, so only a fused multiply-add can leave -0 there, when a negative sum underflows.
func clearMinusZeros[T kernel.Float](sums []T) {
	if !kernel.MayFuse {
		return
	}
	for i, sum := range sums {
		if sum == 0 {
			sums[i] = 0
		}
	}
}
