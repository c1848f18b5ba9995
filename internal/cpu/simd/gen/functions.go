package main

import (
	"fmt"
	"math"
)

// The functions named for stock repeat math32's operations one for one, so that they have the bits of Gorgonia as released.

// stockExp is exp of float32s up to 88.
func (f *formula) stockExp(x value) value {
	whole := f.do("VCVTPS2DQ", f.mul(x, f.number(1.44269502162933349609375)))
	k := f.do("VCVTDQ2PS", whole)
	r := f.sub(x, f.mul(k, f.number(0.693145751953125)))
	r = f.sub(r, f.mul(k, f.number(1.428606765330187045e-06)))
	r = f.mul(r, f.number(1.0/16))
	p := k // math32 starts from k where it means 0, which costs it little
	for _, c := range []float64{0.00836596917361021041870117, 0.0416710823774337768554688, 0.166665524244308471679688, 0.5, 1} {
		p = f.mul(f.add(p, f.number(c)), r)
	}
	for range 4 {
		p = f.mul(p, f.add(p, f.number(2)))
	}
	exponent := f.do("VPMAXSD", f.do("VPADDD", whole, f.bits(127)), f.bits(0))
	y := f.mul(f.add(p, f.number(1)), f.do("VPSLLD $23,", exponent))
	return f.unless(f.do("VPCMPEQD", exponent, f.bits(0)), y)
}

// tanhSaturates is a number beyond which tanh rounds to 1 in either type.
const tanhSaturates = 20

func (f *formula) stockTanh(x value) value {
	z := f.atMost(f.unless(f.signBit(), x), f.number(tanhSaturates))
	far := f.add(f.stockExp(f.add(z, z)), f.number(1))
	far = f.div(f.number(2), far)
	far = f.sub(f.number(1), far)
	square := f.mul(z, z)
	p := f.mul(square, f.number(-5.70498872745e-3))
	for _, c := range []float64{2.06390887954e-2, -5.37397155531e-2, 1.33314422036e-1, -3.33332819422e-1} {
		p = f.mul(f.add(p, f.number(c)), square)
	}
	near := f.add(f.mul(p, z), z)
	y := f.choose(f.is(z, atLeast, f.number(0.625)), far, near)
	return f.or(y, f.and(x, f.signBit()))
}

// stockSigmoid is of float32s. Stock computes it in float64 and rounds, so any good
// exp gives its bits, unless the result is almost halfway between two float32s.
func (f *formula) stockSigmoid() {
	const dropped, margin = 29, 256 // the bits that rounding to float32 drops, and how near a tie is too near, in units of the last
	f.size, f.lanes = 8, 4
	x := f.push(step{format: "VCVTPS2PD @(SI)(AX*4), Y%[1]d", stride: 16})
	f.stopIf(f.is(x, notAtLeast, f.number(-87)))
	y := f.fastSigmoid(x)
	distance := f.and(f.do("VPSUBQ", y, f.bits(1<<(dropped-1)-margin)), f.bits(1<<dropped-2*margin))
	f.stopIf(f.do("VPCMPEQQ", distance, f.bits(0)))
	y = f.choose(f.is(x, greater, f.number(15)), f.number(1), y)
	f.push(step{format: "VCVTPD2PSY Y%[2]d, X%[1]d; VMOVUPS X%[1]d, @(DI)(AX*4)", operands: []value{y}, stride: 16})
}

// The fast functions are series that are cut off below the type's precision.

// forType returns narrow if f is of float32s, and wide if it is of float64s.
func forType[T any](f *formula, narrow, wide T) T { return map[int]T{4: narrow, 8: wide}[f.size] }

func (f *formula) mantissaBits() int { return forType(f, 23, 52) }

// series gives the sum of coefficient(i) times x to the i, for i below n.
func (f *formula) series(x value, n int, coefficient func(i int) float64) value {
	sum := f.number(coefficient(n - 1))
	for i := n - 2; i >= 0; i-- {
		sum = f.fused(sum, x, f.number(coefficient(i)))
	}
	return sum
}

// reduced does the range reduction of exp, splitting x into k ln 2 + r. It gives exp(r) - 1, and 2 to the power of k + shift.
func (f *formula) reduced(x value, shift float64) (rest, power value) {
	rounder := math.Ldexp(1.5, f.mantissaBits()) // adding it rounds to a whole number, which is left in the low bits
	rounded := f.fused(x, f.number(math.Log2E), f.number(rounder))
	k := f.sub(rounded, f.number(rounder))
	power = f.do("VPADD!", f.do(fmt.Sprintf("VPSLL! $%d,", f.mantissaBits()), rounded), f.number(math.Exp2(shift)))
	const coarse = 0x1.62e4p-1 // so few bits of ln 2 that its product with k is exact
	r := f.fused(k, f.number(-coarse), x)
	r = f.fused(k, f.number(coarse-math.Ln2), r)
	tail := f.series(r, forType(f, 6, 12), func(i int) float64 { return 1 / math.Round(math.Gamma(float64(i+3))) })
	return f.fused(f.mul(tail, r), r, r), power
}

// fastExp gives zero where the result would be within a factor of 3 of the least normal number, or below it.
func (f *formula) fastExp(x value) value {
	least := forType(f, -86.5, -707.5)
	vanishes := f.is(x, less, f.number(least))
	rest, half := f.reduced(f.unless(vanishes, f.atMost(x, f.number(forType(f, 88.9, 709.9)))), -1)
	y := f.fused(rest, half, half)
	return f.unless(vanishes, f.add(y, y))
}

func (f *formula) fastSigmoid(x value) value {
	sum := f.add(f.fastExp(f.do("VXORP?", x, f.signBit())), f.number(1))
	return f.div(f.number(1), sum)
}

// fastTanh is t / (t + 2), where t is exp(2x) - 1.
func (f *formula) fastTanh(x value) value {
	z := f.atMost(f.unless(f.signBit(), x), f.number(tanhSaturates))
	rest, power := f.reduced(f.add(z, z), 0)
	t := f.fused(rest, power, f.sub(power, f.number(1)))
	return f.or(f.div(t, f.add(t, f.number(2))), f.and(x, f.signBit()))
}

// fastLog splits x into m times a power of 2, with m within a factor of √2 of 1.
// Then log m is twice the inverse tanh of (m - 1) / (m + 1).
func (f *formula) fastLog(x value) value {
	bits := f.mantissaBits()
	whole, bias, low := math.Ldexp(1, bits), forType(f, 127.0, 1023.0), f.bitsOf(math.Sqrt2/2)
	subnormal := f.is(x, less, f.number(math.Exp2(1-bias)))
	moved := f.do("VPADD!", f.choose(subnormal, f.mul(x, f.number(whole)), x), f.bits(f.bitsOf(1)-low))
	exponent := f.sub(f.or(f.do(fmt.Sprintf("VPSRL! $%d,", bits), moved), f.number(whole)), f.number(whole+bias))
	exponent = f.sub(exponent, f.and(subnormal, f.number(float64(bits))))
	m := f.do("VPADD!", f.and(moved, f.bits(1<<bits-1)), f.bits(low))
	s := f.div(f.sub(m, f.number(1)), f.add(m, f.number(1)))
	y := f.mul(s, f.series(f.mul(s, s), forType(f, 5, 10), func(i int) float64 { return 2 / float64(2*i+1) }))
	y = f.fused(exponent, f.number(math.Ln2), y)
	y = f.choose(f.is(x, equal, f.number(0)), f.number(math.Inf(-1)), y)
	y = f.choose(f.is(x, equal, f.number(math.Inf(1))), x, y)
	return f.or(y, f.is(x, notAtLeast, f.number(0))) // all ones is a NaN
}

// fastNormalCDF finds the tail beyond a = |x| as exp(-a²/2) t, times a polynomial in t = c / (a + c).
// That last factor is nearly constant, so a low degree gives the whole tail a small relative error.
// It loads x for each use, which leaves registers for more vectors at once.
func (f *formula) fastNormalCDF() {
	const c, vanishes = 3.5, 13.27 // there the exponent of exp(-a²/2) rounds to -127
	coefficients := interpolate(9, c/(vanishes+c), 1, func(t float64) float64 {
		a := c/t - c
		return math.Erfc(a/math.Sqrt2) / 2 * math.Exp(a*a/2) / t
	})
	x := f.load("SI", true)
	bell := f.powerOfTwo(f.atMost(f.mul(x, x), f.number(vanishes*vanishes)), -math.Log2E/2)
	t := f.add(f.unless(f.signBit(), f.load("SI", true)), f.number(c))
	t = f.div(f.number(c), t)
	bell = f.mul(bell, t)
	tail := f.mul(bell, f.series(t, len(coefficients), func(i int) float64 { return coefficients[i] }))
	rest := f.sub(f.number(1), tail)
	f.store(f.choose(f.load("SI", true), tail, rest)) // the sign bit is all that counts in a mask
}

// powerOfTwo gives 2 to the power of x times factor, in float32. That exponent must round to between -127, which gives zero, and 127.
func (f *formula) powerOfTwo(x value, factor float64) value {
	const rounder = 0x1.8p23 + 127 // adding it rounds to a whole number, which is left in the low bits with an exponent's bias
	coefficients := interpolate(7, -0.5, 0.5, math.Exp2)
	rounded := f.fused(x, f.number(factor), f.number(rounder))
	minusWhole := f.sub(f.number(rounder), rounded)
	fraction := f.fused(x, f.number(factor), minusWhole)
	y := f.series(fraction, len(coefficients), func(i int) float64 { return coefficients[i] })
	return f.mul(y, f.do("VPSLLD $23,", rounded))
}

// interpolate returns the n coefficients, lowest first, of the polynomial that equals fn at the Chebyshev points between low and high.
func interpolate(n int, low, high float64, fn func(float64) float64) []float64 {
	points, differences := make([]float64, n), make([]float64, n)
	for i := range points {
		points[i] = (low+high)/2 + (high-low)/2*math.Cos(math.Pi*(float64(i)+0.5)/float64(n))
		differences[i] = fn(points[i])
	}
	for order := 1; order < n; order++ { // Newton's divided differences
		for i := n - 1; i >= order; i-- {
			differences[i] = (differences[i] - differences[i-1]) / (points[i] - points[i-order])
		}
	}
	coefficients := make([]float64, n)
	for i := n - 1; i >= 0; i-- { // multiply by (u - point), and add the next difference
		for j := n - 1; j > 0; j-- {
			coefficients[j] = coefficients[j-1] - points[i]*coefficients[j]
		}
		coefficients[0] = differences[i] - points[i]*coefficients[0]
	}
	return coefficients
}
