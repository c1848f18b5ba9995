// The products of the test cuBLAS. Like a GPU's, they add with fused multiply-adds in the precision of their type.
#include <tgmath.h>

#include "testdriver.h"

// TF32 keeps ten bits of a fraction.
static float shortened(float x) {
	union { float x; unsigned bits; } u = {x};
	if (isfinite(x)) u.bits = (u.bits + 0x1000) & ~0x1fffu;
	return u.x;
}

// matrix returns where A, B or C of one product of the batch really is, or NULL if any of it is bad.
static void *matrix(CUcontext context, const struct gemm *g, int which, int batch, int rows, int columns) {
	int isTransposed = which < 2 && g->transposed[which];
	u64 width = g->wide ? 8 : 4, address = g->at[which] + batch * g->stride[which] * width;
	u64 span = (u64)((isTransposed ? rows : columns) - 1) * g->leading[which] + (isTransposed ? columns : rows);
	return address % width ? NULL : translate(context, address, span * width);
}

// element is the index of an element of A or B.
static size_t element(const struct gemm *g, int which, size_t row, size_t column) {
	return g->transposed[which] ? row * g->leading[which] + column : column * g->leading[which] + row;
}

// multiply takes the first k terms of each sum. It copies A, so that the innermost loop is over neighbours.
#define MULTIPLY(T) \
	static void multiply_##T(const struct gemm *g, size_t k, const T *a, const T *b, T *c) { \
		size_t m = g->m; \
		T *sums = malloc(sizeof(T) * m * (k + 1)), *dense = sums + m; \
		for (size_t l = 0; l < k; l++) \
			for (size_t row = 0; row < m; row++) dense[l * m + row] = g->tf32 && !g->wide ? shortened(a[element(g, 0, row, l)]) : a[element(g, 0, row, l)]; \
		for (int column = 0; column < g->n; column++, c += g->leading[2]) { \
			memset(sums, 0, sizeof(T) * m); \
			for (size_t l = 0; l < k; l++) { \
				T factor = g->tf32 && !g->wide ? shortened(b[element(g, 1, l, column)]) : b[element(g, 1, l, column)]; \
				for (size_t row = 0; row < m; row++) sums[row] = fma(dense[l * m + row], factor, sums[row]); \
			} \
			for (size_t row = 0; row < m; row++) c[row] = g->beta ? g->alpha * sums[row] + g->beta * c[row] : g->alpha * sums[row]; \
		} \
		free(sums); \
	}
MULTIPLY(float)
MULTIPLY(double)

// run_gemm scribbles on the workspace, as cuBLAS may. A broken product loses the last term of each sum.
const char *run_gemm(CUcontext context, const struct gemm *g, int isBroken) {
	void *workspace = translate(context, g->workspace, g->workspaceSize);
	if (!workspace) return "cuBLAS's workspace is outside the device's allocations";
	memset(workspace, 0xff, 4096);
	for (int i = 0; i < g->batch && g->m && g->n; i++) {
		void *a = matrix(context, g, 0, i, g->m, g->k), *b = matrix(context, g, 1, i, g->k, g->n), *c = matrix(context, g, 2, i, g->m, g->n);
		if (!c || (g->k && (!a || !b))) return "a matrix is misaligned, or outside the device's allocations";
		if (g->wide) multiply_double(g, g->k - (isBroken && g->k), a, b, c);
		else multiply_float(g, g->k - (isBroken && g->k), a, b, c);
	}
	return NULL;
}
