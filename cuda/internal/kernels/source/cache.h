// A cache's position is read from memory by each launch, so that a captured graph serves every position.

// positionIn keeps the position within the cache. One that is outside has already failed the run.
HELPER u32 positionIn(Cache cache) { return cache.at ? (u32)LEAST(AT(u64, cache.at, 0), (u64)cache.room) : 0; }

// filledOf returns how many of all the positions are filled.
HELPER u32 filledOf(Cache cache, u32 all) { return cache.at ? positionIn(cache) + cache.appended : all; }

KERNEL(shift, Shift) {
	u32 first = blockIdx.x * blockDim.x * V + threadIdx.x, index[V], from[V], to[V];
	u64 bits[V];
	if (first >= p.count) return;
	u64 at = AT(u64, p.at, 0); // a negative one becomes huge
	if (at > p.room) {
		FAIL(p.failure);
		return;
	}
	LANES index[v] = LEAST(first + v * blockDim.x, p.count - 1);
	LOCATE(from, index, p.shape, p.from)
	LOCATE(to, index, p.shape, p.to)
	LANES bits[v] = load(p.type, p.from.address, from[v] + (u32)at * p.fromStep);
	LANES if (first + v * blockDim.x < p.count) store(p.type, p.to.address, to[v] + (u32)at * p.toStep, bits[v]);
}
