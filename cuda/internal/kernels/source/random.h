// draw follows the host's Random, so that one key gives the same numbers on both.

#ifndef GOLDEN
#define GOLDEN 0x9e3779b97f4a7c15ull

HELPER u64 mix(u64 z) {
	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
	z = (z ^ z >> 27) * 0x94d049bb133111ebull;
	return z ^ z >> 31;
}

HELPER u64 streamBase(u64 key, u64 stream) { return mix(mix(key) ^ mix(stream + GOLDEN)); }

HELPER double unit(u64 base, u64 counter) { return (double)(mix(base + counter * GOLDEN) >> 11) / 9007199254740992.0; }

RARE double normal(double spread, double u, double turn) { return spread * sqrt(-2 * log(1 - u)) * cos(6.283185307179586 * turn); }

RARE double binomial(double trials, double odds, double mode, double chanceOfMode, double u) {
	double low = mode, high = mode, below = chanceOfMode, above = chanceOfMode;
	for (u -= chanceOfMode; u >= 0 && below + above > 1e-20;) {
		above *= (trials - high) / (high + 1) * odds, high++;
		if ((u -= above) < 0) return high;
		below *= low / (trials - low + 1) / odds, low--;
		if ((u -= below) < 0) return low;
	}
	return mode;
}
#endif

KERNEL(TYPED(draw), Draw) {
	u32 t = THREAD;
	if (t >= p.count) return;
	u64 base = streamBase(AT(u64, p.key, 0), p.stream);
	T x;
	if (p.distribution == UNIFORM) {
		x = (T)(p.a + (p.b - p.a) * unit(base, t));
		if (x == (T)p.b) x = (T)p.a;
	} else if (p.distribution == NORMAL) {
		x = (T)(p.a + normal(p.b, unit(base, 2ull * t), unit(base, 2ull * t + 1)));
	} else {
		x = (T)binomial(p.a, p.b, p.mode, p.chanceOfMode, unit(base, t));
	}
	AT(T, p.to, t) = x;
}
