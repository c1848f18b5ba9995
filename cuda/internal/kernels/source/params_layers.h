// The parameters of the kernels that serve the layers of a network. params_layers.go mirrors these types and describes them.

enum { WAYS = 4 };
typedef struct { u64 to, from; Failure failure; u32 count, rows, indexType; Axis run; } Sort;
typedef struct { u64 to, from, sorted, sums; u32 count, rows; Axis inner, picks, chunk, chunks; } Spread;

typedef struct { Operand to, from; u64 at; Failure failure; u32 count, room, toStep, fromStep, type; Shape shape; } Shift;
typedef struct { u64 to, from, classes; Failure failure; u32 count, classCount, indexType, unused; } Label;

typedef struct {
	u64 block, gradients, mask, key, greatest, totals, statistics, means;
	Cache cache;
	u64 stream, first, bound;
	double scale, factor;
	u32 count, isCausal, firstQuery, allHeads, allQueries, allKeys, maskStrides[4];
	Axis heads, queries, keys;
	u32 unused;
} Scores;

typedef struct {
	u64 images, filters, results;
	Slide slide;
	u32 resultStride, filterStride, n;
	Axis each, filterCount, parts;
} Depthwise;
