// What the files of the test driver, and the test cuBLAS, share.
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../ptx/include/machine.h"

struct CUctx_st { int retained; size_t used; };

// Everything that the driver hands out is a resource.
enum kind { MEMORY, PINNED, STREAM, EVENT, MODULE, GRAPH, EXEC, BLAS };
struct resource {
	struct resource *next;
	enum kind kind;
	CUcontext context;
	void *handle;
	size_t size;              // of memory
	char *data;               // of memory
	struct region region;     // of device memory
	const void *kernels;      // of a module
	struct work *head, *tail; // of a stream or a graph
	u64 queued, finished;     // of a stream
	unsigned flags;           // of a stream
	struct resource *capture; // of a stream: the graph that its work goes to
	int ruined;               // of a graph
	void *stream;             // of an event, which is done when that has finished `queued`
};

// A batch of column-major products.
struct gemm { int wide, transposed[2], m, n, k, leading[3], batch, tf32; long long stride[3]; u64 at[3], workspace, workspaceSize; double alpha, beta; };

struct work {
	struct work *next;
	enum { UPLOAD, DOWNLOAD, COPY, SET, LAUNCH, GEMM } what;
	u64 dst, src, size;
	int isPinned; // the host's side of a copy
	const struct kernel *kernel;
	unsigned blocks, threads;
	union { _Alignas(16) u64 args[4096 / 8]; struct gemm gemm; }; // as much as a GPU takes
};

// modules.c. If it cannot load them, it says why.
const struct kernel *load_kernels(const char *ptx, const char **why);

// kernels.c and gemm.c. A run returns what went wrong, or NULL.
void watch_region(struct region *r, u64 address, u64 size, char *data);
void forget_region(struct region *r);
const char *run_kernel(CUcontext context, struct work *w, int isBroken);
const char *run_gemm(CUcontext context, const struct gemm *g, int isBroken);

// libcuda.c
struct resource *memory_at(enum kind kind, CUcontext context, u64 address, u64 size);
void *translate(CUcontext context, u64 address, u64 size);
CUresult test_queue(CUstream stream, const struct work *work);
CUresult test_create_blas(void **handle);
CUresult test_destroy_blas(void *handle);
int test_misuse(const char *where, const char *why);
