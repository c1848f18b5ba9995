// The kernels that move elements of any type.

HELPER u64 load(u32 type, u64 address, u32 i) {
	switch (type) {
	case NOTHING: return 0;
	case BYTES1: return AT(u8, address, i);
	case BYTES2: case FLOAT16: case BFLOAT16: return AT(unsigned short, address, i);
	case BYTES4: case FLOAT32: case INT32: return AT(u32, address, i);
	}
	return AT(u64, address, i);
}

HELPER void store(u32 type, u64 address, u32 i, u64 bits) {
	switch (type) {
	case BYTES1: case BOOL: AT(u8, address, i) = (u8)bits; break;
	case BYTES2: AT(unsigned short, address, i) = (unsigned short)bits; break;
	case BYTES4: case FLOAT32: case INT32: AT(u32, address, i) = (u32)bits; break;
	default: AT(u64, address, i) = bits;
	}
}

// convert gives one of its last three arguments for a float that is not in the range of an integer type.
RARE u64 convert(u32 to, u32 from, u64 bits, i64 ofNaN, i64 ofHigh, i64 ofLow) {
	union { u32 bits; float x; } narrow = {(u32)bits};
	union { u64 bits; double x; } wide = {bits};
	int isWhole = from >= INT32;
	i64 whole = from == INT32 ? (int)bits : (i64)bits;
	double x = from == FLOAT32 ? narrow.x : wide.x;
	switch (to) {
	case FLOAT32: narrow.x = isWhole ? (float)whole : (float)x; return narrow.bits;
	case FLOAT64: wide.x = isWhole ? (double)whole : x; return wide.bits;
	case BOOL: return isWhole ? whole != 0 : x != 0;
	}
	if (isWhole) return whole;
	double bound = to == INT32 ? 2147483648.0 : 9223372036854775808.0;
	return x != x ? ofNaN : x >= bound ? ofHigh : trunc(x) < -bound ? ofLow : (i64)x;
}

// widen returns the bits of the float32 that equals a float16 or a bfloat16. Like the host, it makes a float16's NaN quiet.
HELPER u32 widen(u32 type, u32 bits) {
	if (type == BFLOAT16) return bits << 16;
	const u32 infinity = 0x7c00, leastNormal = 0x0400;
	u32 size = bits & 0x7fff, wide = (size << 13) + ((127 - 15) << 23); // the exponent's bias changes
	if (size < leastNormal) wide = __float_as_uint((float)size * (1.0f / (1 << 24)));
	if (size >= infinity) wide = size << 13 | (size > infinity ? 0x7fc00000 : 0x7f800000);
	return (bits & 0x8000) << 16 | wide;
}

KERNEL(move, Move) {
	u32 first = blockIdx.x * blockDim.x * V + threadIdx.x, index[V], from[V], to[V];
	u64 bits[V];
	if (first >= p.count) return;
	LANES index[v] = LEAST(first + v * blockDim.x, p.count - 1);
	LOCATE(from, index, p.shape, p.from)
	LOCATE(to, index, p.shape, p.to)
	LANES bits[v] = load(p.fromType, p.from.address, from[v]);
	u32 type = p.fromType; // of bits
	if (type == FLOAT16 || type == BFLOAT16) {
		LANES bits[v] = widen(type, (u32)bits[v]);
		type = p.toType == FLOAT32 ? BYTES4 : FLOAT32;
	}
	if (type >= FLOAT32) LANES bits[v] = convert(p.toType, type, bits[v], p.ofNaN, p.ofHigh, p.ofLow);
	LANES if (first + v * blockDim.x < p.count) store(p.toType, p.to.address, to[v], bits[v]);
}

// rowOf loads an index. A negative one becomes huge, so that one comparison checks both bounds.
HELPER u64 rowOf(u32 type, u64 indices, u32 i) { return type == INT32 ? (u64)(i64)AT(int, indices, i) : AT(u64, indices, i); }

KERNEL(gather, Pick) {
	u32 t = THREAD, group = t;
	if (t >= p.count) return;
	u32 i = take(&group, p.inner);
	u64 row = rowOf(p.indexType, p.indices, take(&group, p.picks));
	if (row >= p.rows.size) {
		FAIL(p.failure);
		row = 0;
	}
	store(p.type, p.to, t, load(p.type, p.from, (group * p.rows.size + (u32)row) * p.inner.size + i));
}
