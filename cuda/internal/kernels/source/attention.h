// The steps of an attention that depend on a score's position. Each thread takes V scores, and loads all before it stores any.

#ifndef EACH_SCORE
// Position says where a score lies. row counts the block's queries, and query those of the whole array from the block's first.
typedef struct { u32 index, row, query, key, inMask; bool isLive, isSeen; } Position;

HELPER Position positionOf(const Scores &p, u32 index, u32 at, u32 filled) {
	Position s;
	s.isLive = index < p.count;
	s.row = s.index = LEAST(index, p.count - 1);
	s.key = take(&s.row, p.keys);
	u32 batch = s.row, time = take(&batch, p.queries), head = take(&batch, p.heads);
	s.query = (batch * p.allHeads + head) * p.allQueries + time;
	s.inMask = batch * p.maskStrides[0] + head * p.maskStrides[1] + time * p.maskStrides[2] + s.key * p.maskStrides[3];
	s.isSeen = s.isLive && s.key < filled && (!p.isCausal || s.key <= at + p.firstQuery + time);
	return s;
}

// EACH_SCORE declares the positions s of a thread's scores.
#define EACH_SCORE(s) \
	u32 first = blockIdx.x * blockDim.x * V + threadIdx.x; \
	if (first >= p.count) return; \
	u32 at = positionIn(p.cache), filled = filledOf(p.cache, p.allKeys); \
	Position s[V]; \
	LANES s[v] = positionOf(p, first + v * blockDim.x, at, filled);

HELPER u64 dropoutBase(const Scores &p) { return p.key ? streamBase(AT(u64, p.key, 0), p.stream) : 0; }
#endif

HELPER T TYPED(scoreAt)(const Scores &p, Position s) {
	if (!s.isSeen) return -INFINITY;
	T score = AT(T, p.block, s.index) * (T)p.scale;
	return p.mask ? score + AT(T, p.mask, s.inMask) : score;
}

// dropoutAt returns the factor of a weight. It follows the host's Dropout, so that one key drops the same weights on both.
HELPER T TYPED(dropoutAt)(const Scores &p, Position s, u64 base) {
	if (!p.key) return 1;
	return mix(base + (p.first + (u64)s.query * p.allKeys + s.key) * GOLDEN) >> 11 < p.bound ? (T)p.factor : 0;
}

// score turns dot products into scores, which are -Inf for the keys that a query does not see.
KERNEL(TYPED(score), Scores) {
	EACH_SCORE(s)
	T x[V];
	LANES x[v] = TYPED(scoreAt)(p, s[v]);
	LANES if (s[v].isLive) AT(T, p.block, s[v].index) = x[v];
}

// weigh turns dot products into weights after dropout. The thread of a query's first key writes its statistics.
KERNEL(TYPED(weigh), Scores) {
	EACH_SCORE(s)
	u64 base = dropoutBase(p);
	T x[V], greatest[V], total[V];
	LANES x[v] = TYPED(scoreAt)(p, s[v]), greatest[v] = AT(T, p.greatest, s[v].row), total[v] = AT(T, p.totals, s[v].row);
	LANES if (s[v].isLive) {
		T inverse = total[v] == 0 ? 0 : 1 / total[v];
		AT(T, p.block, s[v].index) = s[v].isSeen ? F(exp)(x[v] - greatest[v]) * inverse * TYPED(dropoutAt)(p, s[v], base) : 0;
		if (s[v].key == 0) AT(T, p.statistics, 2 * s[v].query) = greatest[v], AT(T, p.statistics, 2 * s[v].query + 1) = inverse;
	}
}

// unweigh turns dot products into weights after dropout, and the gradients of those weights into the gradients of the dot products.
KERNEL(TYPED(unweigh), Scores) {
	EACH_SCORE(s)
	u64 base = dropoutBase(p);
	T weight[V], gradient[V];
	LANES {
		weight[v] = gradient[v] = 0;
		if (!s[v].isSeen) continue;
		T greatest = AT(T, p.statistics, 2 * s[v].query), inverse = AT(T, p.statistics, 2 * s[v].query + 1);
		T share = F(exp)(TYPED(scoreAt)(p, s[v]) - greatest) * inverse, factor = TYPED(dropoutAt)(p, s[v], base);
		weight[v] = share * factor;
		gradient[v] = (AT(T, p.gradients, s[v].index) * factor - AT(T, p.means, s[v].query)) * share * (T)p.scale;
	}
	LANES if (s[v].isLive) AT(T, p.block, s[v].index) = weight[v], AT(T, p.gradients, s[v].index) = gradient[v];
}
