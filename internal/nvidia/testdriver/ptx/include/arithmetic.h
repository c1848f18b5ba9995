// What a GPU's instructions do that C has no operator or function for.
#include <tgmath.h>

INLINE u32 f32_bits(f32 x) { return (union { f32 x; u32 bits; }){x}.bits; }
INLINE u64 f64_bits(f64 x) { return (union { f64 x; u64 bits; }){x}.bits; }
INLINE f32 f32_from_bits(u32 bits) { return (union { u32 bits; f32 x; }){bits}.x; }
INLINE f64 f64_from_bits(u64 bits) { return (union { u64 bits; f64 x; }){bits}.x; }

// set_carry takes a sum or a difference of words, and keeps its carry or its borrow.
INLINE u32 set_carry(pred *carry, u64 result) {
	*carry = result >> 32 & 1;
	return result;
}

INLINE u64 low_bits(u8 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

INLINE u64 extract_field(u64 from, u8 start, u8 length) { return start < 64 ? from >> start & low_bits(length) : 0; }

INLINE u64 insert_field(u64 field, u64 into, u8 start, u8 length) {
	return start < 64 ? (into & ~(low_bits(length) << start)) | (field & low_bits(length)) << start : into;
}

// canonical replaces any NaN by the one that a GPU's float32 arithmetic gives.
INLINE f32 canonical(f32 x) { return __builtin_expect(isnan(x), 0) ? f32_from_bits(0x7fffffff) : x; }

// flushed replaces a subnormal number by zero.
INLINE f32 flushed(f32 x) { return fabs(x) < 0x1p-126f ? copysign(0.0f, x) : x; }

// greater prefers a number to a NaN, and +0 to -0.
INLINE f64 greater(f64 a, f64 b) { return a > b || isnan(b) || (a == b && signbit(b)) ? a : b; }

// below and above return the next float32 in their direction.
INLINE f32 below(f32 x) { return x == 0 ? -0x1p-149f : f32_from_bits(f32_bits(x) + (x > 0 ? -1 : 1)); }
INLINE f32 above(f32 x) { return -below(-x); }

// sum_rounded_down rounds the exact a + b to float32. The sum in float64 may have been rounded too,
// so Knuth's two-sum finds what that lost.
INLINE f32 sum_rounded_down(f64 a, f64 b) {
	f64 sum = a + b, ofB = sum - a, lost = (a - (sum - ofB)) + (b - ofB);
	if (sum == 0) return signbit(a) || signbit(b) ? -0.0f : 0.0f;
	f32 nearest = sum;
	return nearest > sum || (nearest == sum && lost < 0) ? below(nearest) : nearest;
}

INLINE f32 sum_rounded_to_zero(f64 a, f64 b) {
	return a + b > 0 ? sum_rounded_down(a, b) : a + b < 0 ? -sum_rounded_down(-a, -b) : a + b;
}

// approximate stands in for an approximate instruction, whose bits NVIDIA does not publish. Of the two
// float32s around the true result it gives the farther, which is an ulp from the right one and within
// the published bounds. A result that is exact, or that overflows or underflows, stays as it is.
INLINE f32 approximate(f64 exact) {
	f32 nearest = exact;
	if (nearest == exact || nearest == 0 || !isfinite(nearest)) return nearest;
	return nearest > exact ? below(nearest) : above(nearest);
}

// high_word keeps what the approximate reciprocal of a float64 reads and writes: the high 32 bits, if they are not subnormal.
INLINE f64 high_word(f64 x) {
	if (isnan(x)) return f64_from_bits(0x7fffffffull << 32);
	return fabs(x) < 0x1p-1022 ? copysign(0.0, x) : f64_from_bits(f64_bits(x) >> 32 << 32);
}

// saturated truncates a float to a signed integer, and gives the nearest one if it is out of range.
// A NaN gives 0 if both have 32 bits, and otherwise the least integer.
INLINE s64 saturated(f64 x, int fromBits, int toBits) {
	s64 most = low_bits(toBits - 1), least = -most - 1;
	if (isnan(x)) return fromBits == 32 && toBits == 32 ? 0 : least;
	return x >= -(f64)least ? most : x <= (f64)least ? least : (s64)x;
}
