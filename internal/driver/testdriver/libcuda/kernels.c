// Runs the GPU's own source, one thread after another, and checks every address that it touches.
#include <math.h>
#include <setjmp.h>

#include "testdriver.h"

static struct { unsigned x; } blockIdx, blockDim, threadIdx, gridDim;

// The state of the kernel that is running. The driver's lock guards it.
static CUcontext running;
static jmp_buf fault;
static struct range { u64 base, size; char *data; } recent[2];

static __attribute__((noinline)) void *look_up(u64 address, u64 size) {
	struct resource *r = memory_at(MEMORY, running, address, size);
	if (!r) longjmp(fault, 1);
	recent[1] = recent[0], recent[0] = (struct range){(u64)r->handle, r->size, r->data};
	return r->data + (address - (u64)r->handle);
}

// element returns where an element of device memory really is. A GPU faults on one that is not aligned.
static inline __attribute__((always_inline)) void *element(u64 address, u64 size) {
	if (address % size) longjmp(fault, 1);
	for (int i = 0; i < 2; i++) {
		u64 offset = address - recent[i].base;
		if (offset < recent[i].size && offset + size <= recent[i].size) return recent[i].data + offset;
	}
	return look_up(address, size);
}

#define AT(type, address, i) (*(type *)element((address) + (u64)(i) * sizeof(type), sizeof(type)))

// The kernels for tensors take whole arrays, and have names that graph.cu has too.
#define KERNEL static
#define ADD TENSOR_ADD
#define SUB TENSOR_SUB
#define MUL TENSOR_MUL
#define DIV TENSOR_DIV
#define NEG TENSOR_NEG
#define EXP TENSOR_EXP
#define TANH TENSOR_TANH
#define SQRT TENSOR_SQRT
#include "kernels.cu"
#undef KERNEL
#undef ADD
#undef SUB
#undef MUL
#undef DIV
#undef NEG
#undef EXP
#undef TANH
#undef SQRT

#define ON_ARRAYS(name, width) static void on_##name(const void *args) { \
	const u64 *a = args; \
	void *at[3]; \
	for (int i = 0; i < 3; i++) at[i] = a[2 + i] ? look_up(a[2 + i], a[1] * (width)) : NULL; \
	for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) name(a[0], a[1], at[0], at[1], at[2], a[5]); \
}
ON_ARRAYS(tidy_map32, 4)
ON_ARRAYS(tidy_map64, 8)
ON_ARRAYS(tidy_fill, a[0])

// A parameter is named through a pointer, which saves copying it for each thread.
#define p (*params)
#define KERNEL(name, Params) static inline __attribute__((always_inline)) void name(const Params *restrict params)
#define LEAN_KERNEL KERNEL
#define HELPER static inline
#define RARE static
#define UNROLL _Pragma("GCC unroll 4")
#define UNROLL4
#include "graph.cu"
#undef p

#define BOTH(X, name, Params) X(name##32, Params) X(name##64, Params)
#define EVERY(X) X(move, Move) X(gather, Pick) X(chain, Pick) BOTH(X, scatter, Pick) BOTH(X, map, Pass) BOTH(X, fold, Pass) \
	BOTH(X, product, Product) BOTH(X, draw, Draw) BOTH(X, unfold, Slide) BOTH(X, refold, Slide) BOTH(X, pool, Slide) BOTH(X, unpool, Slide)
#define DEFINE(name, Params) static void on_##name(const void *args) { for (threadIdx.x = blockDim.x; threadIdx.x--;) name(args); }
#define LIST(name, Params) {#name, on_##name, 1, sizeof(Params)},
EVERY(DEFINE)

static struct CUfunc_st functions[] = {
	EVERY(LIST) {"tidy_map32", on_tidy_map32, 6, 8}, {"tidy_map64", on_tidy_map64, 6, 8}, {"tidy_fill", on_tidy_fill, 6, 8},
};

CUfunction function_named(const char *name) {
	for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
		if (!strcmp(functions[i].name, name)) return &functions[i];
	return NULL;
}

int function_number(CUfunction f) { return f - functions; }

static void begin(CUcontext context) { running = context, memset(recent, 0, sizeof recent); }

// run_kernel reports whether every address was good. Threads run last first, so that none can
// count on another. A broken kernel loses its first block.
int run_kernel(CUcontext context, const struct work *w, int isBroken) {
	begin(context);
	if (setjmp(fault)) return 0;
	gridDim.x = w->blocks, blockDim.x = w->threads;
	for (blockIdx.x = gridDim.x; blockIdx.x-- > (unsigned)isBroken;) w->function->run(w->args);
	return 1;
}

// TF32 keeps ten bits of a fraction.
static double shortened(float x) {
	union { float x; unsigned bits; } u = {x};
	if (isfinite(x)) u.bits = (u.bits + 0x1000) & ~0x1fffu;
	return u.x;
}

// run_gemm scribbles on the workspace, as cuBLAS may. A broken product loses the last term of each sum.
int run_gemm(CUcontext context, const struct gemm *g, int isBroken) {
	static double *factors[2];
	begin(context);
	if (setjmp(fault)) return 0;
	memset(look_up(g->workspace, g->workspaceSize), 0xff, 4096);
	size_t lines[2] = {g->m, g->n}, k = g->k;
	for (int batch = 0; batch < g->batch; batch++) {
		for (int f = 0; f < 2; f++) {
			factors[f] = realloc(factors[f], sizeof(double) * (lines[f] * k + 1));
			for (size_t line = 0; line < lines[f]; line++)
				for (size_t l = 0; l < k; l++) {
					u64 i = batch * g->stride[f] + (g->transposed[f] != f ? line * g->leading[f] + l : l * g->leading[f] + line);
					factors[f][line * k + l] = g->wide ? AT(double, g->at[f], i) : g->tf32 ? shortened(AT(float, g->at[f], i)) : AT(float, g->at[f], i);
				}
		}
		for (size_t column = 0; column < lines[1]; column++)
			for (size_t row = 0; row < lines[0]; row++) {
				const double *x = factors[0] + row * k, *y = factors[1] + column * k;
				double sums[4] = {0};
				size_t l = 0;
				for (; l + 4 + isBroken <= k; l += 4) LANES sums[v] += x[l + v] * y[l + v];
				for (; l + isBroken < k; l++) sums[0] += x[l] * y[l];
				double sum = g->alpha * (sums[0] + sums[1] + sums[2] + sums[3]);
				u64 i = batch * g->stride[2] + column * g->leading[2] + row;
				if (g->beta != 0) sum += g->beta * (g->wide ? AT(double, g->at[2], i) : AT(float, g->at[2], i));
				if (g->wide) AT(double, g->at[2], i) = sum;
				else AT(float, g->at[2], i) = sum;
			}
	}
	return 1;
}
