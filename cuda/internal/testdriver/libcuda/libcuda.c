// A libcuda.so.1 for tests, which runs on the CPU and is strict where a GPU is
// merely unforgiving:
//
//   - a device address faults on the host, and the data lives elsewhere;
//   - each thread has its own stack of contexts, and calls need the right one;
//   - a stream runs its work only when something waits for it;
//   - there are two devices, of TIDY_TEST_CAPACITY bytes each, or none if that is 0.
//
// It counts misuse and leaks, and can fail any call: see the tidy_test functions.
#include <cuda.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static struct { unsigned x; } blockIdx, blockDim, threadIdx, gridDim;
#define KERNEL static
#include "../../kernels/kernels.cu"

enum { DEVICES = 2, MOST_CONTEXTS = 16 };

struct CUctx_st { int retained; size_t used; };
struct CUfunc_st { const char *name; void (*run)(PARAMETERS); };

// Everything that the driver hands out is a resource.
enum kind { MEMORY, STREAM, EVENT, MODULE };
struct resource {
	struct resource *next;
	enum kind kind;
	CUcontext context;
	void *handle;
	size_t size;              // of memory
	char *data;               // of memory; a module's PTX
	struct work *head, *tail; // of a stream
	u64 queued, finished;     // of a stream
	void *stream;             // of an event, which is done when that has finished `queued`
};

struct work {
	struct work *next;
	enum { UPLOAD, DOWNLOAD, COPY, SET, LAUNCH } what;
	u64 dst, src, size;
	CUfunction function;
	unsigned blocks, threads;
	u64 args[6];
};

static struct CUfunc_st functions[] = {{"tidy_map32", tidy_map32}, {"tidy_map64", tidy_map64}, {"tidy_fill", tidy_fill}};
static struct CUctx_st contexts[DEVICES];
static struct resource *resources;
static size_t capacity;
static int initialised, fail_in, misuses, memory_calls;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread CUcontext stack[MOST_CONTEXTS];
static __thread int depth;

static void unlock(int *held) { (void)held; pthread_mutex_unlock(&lock); }
#define LOCK int held __attribute__((cleanup(unlock))) = pthread_mutex_lock(&lock)
#define MISUSE(result, why) (misuses++, fprintf(stderr, "test libcuda: %s: %s\n", __func__, why), result)
#define CALL \
	LOCK; \
	if (!initialised) return CUDA_ERROR_NOT_INITIALIZED; \
	if (fail_in > 0 && --fail_in == 0) return CUDA_ERROR_UNKNOWN
#define CALL_IN_CONTEXT \
	CALL; \
	if (depth == 0 || !stack[depth - 1]->retained) return MISUSE(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread"); \
	CUcontext current __attribute__((unused)) = stack[depth - 1]
#define FIND(name, kind, handle) \
	struct resource *name = find(kind, (void *)(handle), current); \
	if (!name) return MISUSE(CUDA_ERROR_INVALID_HANDLE, "a handle that is freed, unknown or of another context")

static struct resource *create(enum kind kind, CUcontext context) {
	struct resource *r = calloc(1, sizeof *r);
	*r = (struct resource){.next = resources, .kind = kind, .context = context, .handle = r};
	return resources = r;
}

static struct resource *find(enum kind kind, void *handle, CUcontext context) {
	struct resource *r = resources;
	while (r && (r->kind != kind || r->handle != handle || r->context != context)) r = r->next;
	return r;
}

static CUresult destroy(struct resource *r) {
	struct resource **at = &resources;
	while (*at != r) at = &(*at)->next;
	*at = r->next;
	free(r->data);
	free(r);
	return CUDA_SUCCESS;
}

// translate returns where size bytes of device memory really are, and clears *ok if nowhere.
static void *translate(CUcontext context, u64 address, u64 size, int *ok) {
	if (!address) return NULL;
	for (struct resource *r = resources; r; r = r->next) {
		u64 offset = address - (u64)r->handle;
		if (r->kind == MEMORY && r->context == context && offset < r->size && size <= r->size - offset) return r->data + offset;
	}
	*ok = 0;
	return NULL;
}

static CUresult perform(CUcontext c, struct work *w) {
	int ok = 1;
	if (w->what == LAUNCH) {
		u64 *a = w->args, size = a[1] * (w->function->run == tidy_fill ? a[0] : w->function->run == tidy_map32 ? 4 : 8);
		void *dst = translate(c, a[2], size, &ok), *x = translate(c, a[3], size, &ok), *y = translate(c, a[4], size, &ok);
		gridDim.x = w->blocks, blockDim.x = w->threads;
		for (blockIdx.x = 0; ok && blockIdx.x < gridDim.x; blockIdx.x++)
			for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) w->function->run(a[0], a[1], dst, x, y, a[5]);
	} else {
		void *dst = w->what == DOWNLOAD ? (void *)w->dst : translate(c, w->dst, w->size, &ok);
		void *src = w->what == UPLOAD || w->what == SET ? (void *)w->src : translate(c, w->src, w->size, &ok);
		if (ok && w->what == SET) memset(dst, (int)w->src, w->size);
		else if (ok) memmove(dst, src, w->size);
	}
	return ok ? CUDA_SUCCESS : MISUSE(CUDA_ERROR_ILLEGAL_ADDRESS, "queued work uses memory that is freed or on another device");
}

static CUresult drain(struct resource *s) {
	CUresult result = CUDA_SUCCESS;
	for (struct work *w; (w = s->head); s->finished++) {
		if (perform(s->context, w)) result = CUDA_ERROR_ILLEGAL_ADDRESS;
		s->head = w->next;
		free(w);
	}
	return result;
}

static CUresult enqueue(CUstream stream, struct work work) {
	CALL_IN_CONTEXT;
	FIND(s, STREAM, stream);
	struct work *w = malloc(sizeof *w);
	*w = work;
	if (s->head) s->tail->next = w;
	else s->head = w;
	s->tail = w;
	s->queued++;
	return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
	LOCK;
	const char *text = getenv("TIDY_TEST_CAPACITY");
	capacity = text ? strtoull(text, NULL, 10) : 256 << 20;
	initialised = capacity > 0 && flags == 0;
	return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count) { CALL; *count = DEVICES; return CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
	CALL;
	*device = ordinal;
	return ordinal >= 0 && ordinal < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
	CALL;
	(*context = &contexts[device])->retained++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
	CALL;
	if (!contexts[device].retained) return MISUSE(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
	contexts[device].retained--;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
	CALL;
	if (depth == MOST_CONTEXTS) return MISUSE(CUDA_ERROR_INVALID_VALUE, "contexts are pushed and never popped");
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
	CALL;
	if (depth == 0) return MISUSE(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
	*context = stack[--depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
	CALL_IN_CONTEXT;
	CUresult result = CUDA_SUCCESS;
	for (struct resource *r = resources; r; r = r->next)
		if (r->kind == STREAM && r->context == current && drain(r)) result = CUDA_ERROR_ILLEGAL_ADDRESS;
	return result;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
	CALL_IN_CONTEXT;
	*available = capacity - current->used, *total = capacity;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size) {
	CALL_IN_CONTEXT;
	memory_calls++;
	if (size == 0) return MISUSE(CUDA_ERROR_INVALID_VALUE, "no bytes");
	if (size > capacity - current->used) return CUDA_ERROR_OUT_OF_MEMORY;
	struct resource *r = create(MEMORY, current);
	// The range is never unmapped, so a stale address is never a valid one again.
	r->handle = mmap(NULL, size + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	r->data = memset(malloc(size), 0xff, size);
	current->used += r->size = size;
	*pointer = (CUdeviceptr)r->handle;
	return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer) {
	CALL_IN_CONTEXT;
	memory_calls++;
	FIND(r, MEMORY, pointer);
	current->used -= r->size;
	return destroy(r);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void *src, size_t size, CUstream stream) {
	return enqueue(stream, (struct work){.what = UPLOAD, .dst = dst, .src = (u64)src, .size = size});
}

CUresult cuMemcpyDtoHAsync(void *dst, CUdeviceptr src, size_t size, CUstream stream) {
	return enqueue(stream, (struct work){.what = DOWNLOAD, .dst = (u64)dst, .src = src, .size = size});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
	return enqueue(stream, (struct work){.what = COPY, .dst = dst, .src = src, .size = size});
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t size, CUstream stream) {
	return enqueue(stream, (struct work){.what = SET, .dst = dst, .src = value, .size = size});
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **params, void **extra) {
	if (gx == 0 || bx == 0 || bx > 1024 || gy * gz * by * bz != 1 || shared || extra) return CUDA_ERROR_INVALID_VALUE;
	struct work w = {.what = LAUNCH, .function = f, .blocks = gx, .threads = bx};
	for (int i = 0; i < 6; i++) w.args[i] = *(u64 *)params[i];
	return enqueue(stream, w);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
	CALL_IN_CONTEXT;
	(void)flags;
	*stream = create(STREAM, current)->handle;
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) { CALL_IN_CONTEXT; FIND(s, STREAM, stream); return drain(s); }

CUresult cuStreamDestroy(CUstream stream) { CALL_IN_CONTEXT; FIND(s, STREAM, stream); drain(s); return destroy(s); }

CUresult cuEventCreate(CUevent *event, unsigned flags) {
	CALL_IN_CONTEXT;
	(void)flags;
	*event = create(EVENT, current)->handle;
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
	CALL_IN_CONTEXT;
	FIND(e, EVENT, event);
	FIND(s, STREAM, stream);
	e->stream = stream, e->queued = s->queued;
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
	CALL_IN_CONTEXT;
	FIND(e, EVENT, event);
	struct resource *s = find(STREAM, e->stream, current);
	return !s || s->finished >= e->queued ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventDestroy(CUevent event) { CALL_IN_CONTEXT; FIND(e, EVENT, event); return destroy(e); }

CUresult cuModuleLoadData(CUmodule *module, const void *ptx) {
	CALL_IN_CONTEXT;
	if (!strstr(ptx, ".target sm_")) return CUDA_ERROR_INVALID_PTX;
	struct resource *m = create(MODULE, current);
	m->data = strdup(ptx);
	*module = m->handle;
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
	CALL_IN_CONTEXT;
	FIND(m, MODULE, module);
	char entry[128];
	snprintf(entry, sizeof entry, ".entry %s(", name);
	for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
		if (!strcmp(functions[i].name, name) && strstr(m->data, entry)) return *function = &functions[i], CUDA_SUCCESS;
	return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) { CALL_IN_CONTEXT; FIND(m, MODULE, module); return destroy(m); }

// tidy_test_fail_in makes the nth call from now fail, and says whether an earlier one was still to come.
int tidy_test_fail_in(int n) { LOCK; int pending = fail_in > 0; fail_in = n; return pending; }

// tidy_test_misuses returns the misuses since it was last called, double frees among them.
int tidy_test_misuses(int unused) { LOCK; (void)unused; int n = misuses; misuses = 0; return n; }

// tidy_test_memory_calls counts cuMemAlloc and cuMemFree.
int tidy_test_memory_calls(int unused) { LOCK; (void)unused; return memory_calls; }

// tidy_test_leaks counts what has not been given back.
int tidy_test_leaks(int unused) {
	LOCK;
	(void)unused;
	int n = contexts[0].retained + contexts[1].retained;
	for (struct resource *r = resources; r; r = r->next) n++;
	return n;
}
