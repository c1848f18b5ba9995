// A libcublas.so.12 for tests, which queues its products on the test driver's streams.
// It refuses what cuBLAS does, and takes a missing or misaligned workspace for misuse.
#include "testdriver.h"

enum { NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13, ALLOW_TF32 = 3 };

typedef struct { void *resource; CUstream stream; u64 workspace, size; int mode; } *Handle;

int cublasCreate_v2(Handle *handle) {
	void *resource;
	if (test_create_blas(&resource)) return NOT_INITIALIZED;
	(*handle = calloc(1, sizeof **handle))->resource = resource;
	return 0;
}

int cublasDestroy_v2(Handle h) { return test_destroy_blas(h->resource) ? NOT_INITIALIZED : (free(h), 0); }
int cublasSetStream_v2(Handle h, CUstream stream) { return h->stream = stream, h->workspace = 0, 0; }
int cublasSetWorkspace_v2(Handle h, u64 workspace, size_t size) { return h->workspace = workspace, h->size = size, 0; }
int cublasSetMathMode(Handle h, int mode) { return h->mode = mode, 0; }

static int queue(Handle h, struct gemm g) {
	int rows[3] = {g.transposed[0] ? g.k : g.m, g.transposed[1] ? g.n : g.k, g.m};
	if (g.m < 0 || g.n < 0 || g.k < 0 || g.batch < 0) return test_misuse("gemm", "a negative size"), INVALID_VALUE;
	for (int i = 0; i < 3; i++)
		if (g.leading[i] < rows[i] || g.leading[i] < 1) return test_misuse("gemm", "a leading dimension is below the rows"), INVALID_VALUE;
	if (!h->workspace || h->workspace % 256) return test_misuse("gemm", "the workspace is not set, or not aligned"), INVALID_VALUE;
	g.workspace = h->workspace, g.workspaceSize = h->size, g.tf32 = h->mode == ALLOW_TF32;
	return test_queue(h->stream, &(struct work){.what = GEMM, .gemm = g}) ? EXECUTION_FAILED : 0;
}

#define PRODUCTS(letter, T) \
	int cublas##letter##gemmStridedBatched(Handle h, int ta, int tb, int m, int n, int k, const T *alpha, u64 a, int lda, long long sa, \
	                                       u64 b, int ldb, long long sb, const T *beta, u64 c, int ldc, long long sc, int batch) { \
		return queue(h, (struct gemm){.wide = sizeof(T) == 8, .transposed = {ta, tb}, .m = m, .n = n, .k = k, .batch = batch, \
		                              .leading = {lda, ldb, ldc}, .stride = {sa, sb, sc}, .at = {a, b, c}, .alpha = *alpha, .beta = *beta}); \
	} \
	int cublas##letter##gemm_v2(Handle h, int ta, int tb, int m, int n, int k, const T *alpha, u64 a, int lda, u64 b, int ldb, const T *beta, u64 c, int ldc) { \
		return cublas##letter##gemmStridedBatched(h, ta, tb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1); \
	}
PRODUCTS(S, float)
PRODUCTS(D, double)
