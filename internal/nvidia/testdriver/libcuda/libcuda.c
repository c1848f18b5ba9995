// A libcuda.so.1 for tests, which runs on the CPU and is strict where a GPU is
// merely unforgiving:
//
//   - a device address faults on the host, and the data lives elsewhere;
//   - each thread has its own stack of contexts, and calls need the right one;
//   - a stream runs its work only when something waits for it, and reads pinned memory only then;
//   - new memory is poisoned, and an address that has been freed is never valid again;
//   - a kernel is its real PTX, and fails on a bad address or a race between its threads;
//   - there are two devices, of TIDY_TEST_CAPACITY bytes each, or none if that is 0.
//
// Where a call fails, or ruins a capture, it answers as an H100's driver does. Calls that may wait for
// the whole context, and were not tried on one, ruin a capture too. cuInit gives TIDY_TEST_INIT, and
// cuModuleLoadData TIDY_TEST_LOAD, if those are set.
//
// It counts misuse and leaks, and can fail any call: see the tidy_test functions.
#include <sys/mman.h>

#include "testdriver.h"

enum { DEVICES = 2, MOST_CONTEXTS = 16 };

// What tidy_test_count reports.
enum { CALLS, MEMORY_CALLS, KERNELS, LAUNCHES, REPLAYS, CAPTURES, BYTES_UP, BYTES_DOWN, BINDS, COUNTERS };
static long counts[COUNTERS];

// What tidy_test_break takes.
enum { BREAK_NOTHING = -1, BREAK_BLAS = -2, BREAK_REPLAY = -3, RUIN_CAPTURES = -4, SKIP_KERNELS = -5, HIDE_BLAS = -6, BREAK_KERNEL = -7 };
static int broken = BREAK_NOTHING;
static char brokenKernel[64];

static struct CUctx_st contexts[DEVICES];
static struct resource *resources;
static size_t capacity;
static int initialised, fail_in, misuses;
static char lastMisuse[4096];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread CUcontext stack[MOST_CONTEXTS];
static __thread int depth;

static void unlock(int *held) { (void)held; pthread_mutex_unlock(&lock); }
#define LOCK int held __attribute__((cleanup(unlock))) = pthread_mutex_lock(&lock)
#define MISUSE(result, why) (note_misuse(__func__, why), result)
#define CALL \
	LOCK; \
	counts[CALLS]++; \
	if (!initialised) return CUDA_ERROR_NOT_INITIALIZED; \
	if (fail_in > 0 && --fail_in == 0) return CUDA_ERROR_UNKNOWN
#define CALL_IN_CONTEXT \
	CALL; \
	if (depth == 0 || !stack[depth - 1]->retained) return MISUSE(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread"); \
	CUcontext current __attribute__((unused)) = stack[depth - 1]
#define FIND(name, kind, handle) \
	struct resource *name = find(kind, (void *)(handle), current); \
	if (!name) return MISUSE(CUDA_ERROR_INVALID_HANDLE, "a handle that is freed, unknown or of another context")

static void note_misuse(const char *where, const char *why) {
	misuses++;
	snprintf(lastMisuse, sizeof lastMisuse, "%s", why);
	fprintf(stderr, "test driver: %s: %s\n", where, why);
}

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
	for (struct work *w; (w = r->head); free(w)) r->head = w->next;
	free(r->data);
	free(r);
	return CUDA_SUCCESS;
}

struct resource *memory_at(enum kind kind, CUcontext context, u64 address, u64 size) {
	for (struct resource *r = resources; r; r = r->next) {
		u64 offset = address - (u64)r->handle;
		if (r->kind == kind && r->context == context && offset < r->size && size <= r->size - offset) return r;
	}
	return NULL;
}

// translate returns where size bytes of device memory really are, or NULL.
void *translate(CUcontext context, u64 address, u64 size) {
	struct resource *r = memory_at(MEMORY, context, address, size);
	return r ? r->data + (address - (u64)r->handle) : NULL;
}

// ruin_captures does what a wait for the whole context does to them, and reports whether there were any.
static int ruin_captures(CUcontext context) {
	int found = 0;
	for (struct resource *r = resources; r; r = r->next)
		if (r->capture && r->context == context) found = r->capture->ruined = 1;
	return found;
}

static int transfer(CUcontext c, struct work *w) {
	void *dst = w->what == DOWNLOAD ? (void *)w->dst : translate(c, w->dst, w->size);
	if (w->what == SET) return dst && memset(dst, (int)w->src, w->size);
	void *src = w->what == UPLOAD ? (void *)w->src : translate(c, w->src, w->size);
	if (w->isPinned && !memory_at(PINNED, c, w->what == UPLOAD ? w->src : w->dst, w->size)) return 0;
	return dst && src && memmove(dst, src, w->size);
}

static CUresult perform(CUcontext c, struct work *w) {
	const char *why;
	if (w->what < LAUNCH) why = transfer(c, w) ? NULL : "a copy uses memory that is freed or on another device";
	else if (broken == SKIP_KERNELS) why = NULL;
	else if (w->what == GEMM) why = run_gemm(c, &w->gemm, broken == BREAK_BLAS);
	else why = run_kernel(c, w, broken == BREAK_KERNEL && !strcmp(w->kernel->name, brokenKernel));
	return why ? MISUSE(CUDA_ERROR_ILLEGAL_ADDRESS, why) : CUDA_SUCCESS;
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

static void append(struct resource *to, const struct work *work) {
	struct work *w = malloc(sizeof *w);
	*w = *work, w->next = NULL;
	if (to->head) to->tail->next = w;
	else to->head = w;
	to->tail = w;
	to->queued++;
	if (to->kind == STREAM && w->what >= LAUNCH) counts[KERNELS]++;
}

static CUresult enqueue(CUstream stream, struct work w) {
	CALL_IN_CONTEXT;
	FIND(s, STREAM, stream);
	if (w.what <= DOWNLOAD) {
		w.isPinned = memory_at(PINNED, current, w.what == UPLOAD ? w.src : w.dst, 1) != NULL;
		counts[w.what == UPLOAD ? BYTES_UP : BYTES_DOWN] += w.size;
		if (s->capture && !w.isPinned) return MISUSE(CUDA_ERROR_INVALID_VALUE, "a graph would keep the address of pageable memory");
	}
	if (s->capture && s->capture->ruined) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	if (s->capture && broken == RUIN_CAPTURES) s->capture->ruined = 1;
	if (!s->capture && w.what >= LAUNCH) counts[LAUNCHES]++;
	append(s->capture ? s->capture : s, &w);
	return CUDA_SUCCESS;
}

CUresult test_queue(CUstream stream, const struct work *work) { return enqueue(stream, *work); }

CUresult test_create_blas(void **handle) {
	CALL_IN_CONTEXT;
	if (broken == HIDE_BLAS) return CUDA_ERROR_NOT_SUPPORTED;
	ruin_captures(current);
	*handle = create(BLAS, current)->handle;
	return CUDA_SUCCESS;
}

CUresult test_destroy_blas(void *handle) { CALL_IN_CONTEXT; FIND(r, BLAS, handle); ruin_captures(current); return destroy(r); }

int test_misuse(const char *where, const char *why) { LOCK; return note_misuse(where, why), 0; }

static CUresult forced(const char *variable) { return getenv(variable) ? atoi(getenv(variable)) : 0; }

CUresult cuInit(unsigned flags) {
	LOCK;
	if (forced("TIDY_TEST_INIT")) return forced("TIDY_TEST_INIT");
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
	ruin_captures(&contexts[device]);
	contexts[device].retained--;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
	CALL;
	if (depth == MOST_CONTEXTS) return MISUSE(CUDA_ERROR_INVALID_VALUE, "contexts are pushed and never popped");
	stack[depth++] = context, counts[BINDS]++;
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
	if (ruin_captures(current)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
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
	counts[MEMORY_CALLS]++;
	if (size == 0) return MISUSE(CUDA_ERROR_INVALID_VALUE, "no bytes");
	if (size > capacity - current->used) return CUDA_ERROR_OUT_OF_MEMORY;
	struct resource *r = create(MEMORY, current);
	// The range is never unmapped, so a stale address is never a valid one again.
	r->handle = mmap(NULL, size + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	r->data = memset(malloc(size), 0xff, size);
	watch_region(&r->region, (u64)r->handle, size, r->data);
	current->used += r->size = size;
	*pointer = (CUdeviceptr)r->handle;
	return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer) {
	CALL_IN_CONTEXT;
	counts[MEMORY_CALLS]++;
	struct resource *r = find(MEMORY, (void *)pointer, current);
	if (!r) return MISUSE(CUDA_ERROR_INVALID_VALUE, "memory that is freed, unknown or of another context");
	current->used -= r->size;
	forget_region(&r->region);
	return destroy(r);
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
	CALL_IN_CONTEXT;
	counts[MEMORY_CALLS]++;
	if (size == 0 || flags) return MISUSE(CUDA_ERROR_INVALID_VALUE, "no bytes, or flags");
	ruin_captures(current);
	struct resource *r = create(PINNED, current);
	*pointer = r->handle = r->data = memset(malloc(r->size = size), 0xff, size);
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer) { CALL_IN_CONTEXT; counts[MEMORY_CALLS]++; FIND(r, PINNED, pointer); ruin_captures(current); return destroy(r); }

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
	const struct kernel *k = (const struct kernel *)f;
	if (gx == 0 || bx == 0 || bx > k->mostThreads || gy * gz * by * bz != 1 || shared || extra) return CUDA_ERROR_INVALID_VALUE;
	struct work w = {.what = LAUNCH, .kernel = k, .blocks = gx, .threads = bx};
	for (int i = 0; k->params[i].size; i++) memcpy((char *)w.args + k->params[i].offset, params[i], k->params[i].size);
	return enqueue(stream, w);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
	CALL_IN_CONTEXT;
	struct resource *s = create(STREAM, current);
	s->flags = flags, *stream = s->handle;
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
	CALL_IN_CONTEXT;
	FIND(s, STREAM, stream);
	return s->capture ? (s->capture->ruined = 1, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : drain(s);
}

CUresult cuStreamDestroy(CUstream stream) { CALL_IN_CONTEXT; FIND(s, STREAM, stream); drain(s); return destroy(s); }

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
	CALL_IN_CONTEXT;
	FIND(s, STREAM, stream);
	if (mode != CU_STREAM_CAPTURE_MODE_RELAXED || s->flags != CU_STREAM_NON_BLOCKING)
		return MISUSE(CUDA_ERROR_INVALID_VALUE, "in any other mode, or on a blocking stream, other threads' calls would fail");
	if (s->capture) return MISUSE(CUDA_ERROR_ILLEGAL_STATE, "the stream is captured already");
	s->capture = create(GRAPH, current), counts[CAPTURES]++;
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
	CALL_IN_CONTEXT;
	FIND(s, STREAM, stream);
	struct resource *g = s->capture;
	if (!g) return MISUSE(CUDA_ERROR_ILLEGAL_STATE, "the stream is not captured");
	s->capture = NULL, *graph = g->ruined ? NULL : g->handle;
	return g->ruined ? (destroy(g), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
	CALL_IN_CONTEXT;
	FIND(g, GRAPH, graph);
	if (flags) return CUDA_ERROR_INVALID_VALUE;
	struct resource *e = create(EXEC, current);
	for (struct work *w = g->head; w; w = w->next) append(e, w);
	*exec = e->handle;
	return CUDA_SUCCESS;
}

// A graph keeps its addresses, so one that is launched over freed memory faults when it runs.
CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
	CALL_IN_CONTEXT;
	FIND(e, EXEC, exec);
	FIND(s, STREAM, stream);
	counts[REPLAYS]++;
	for (struct work *w = e->head; w && (w->next || broken != BREAK_REPLAY); w = w->next) append(s, w);
	return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { CALL_IN_CONTEXT; FIND(g, GRAPH, graph); return destroy(g); }

CUresult cuGraphExecDestroy(CUgraphExec exec) { CALL_IN_CONTEXT; FIND(e, EXEC, exec); ruin_captures(current); return destroy(e); }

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
	if (forced("TIDY_TEST_LOAD")) return forced("TIDY_TEST_LOAD");
	ruin_captures(current);
	const char *why;
	const struct kernel *kernels = load_kernels(ptx, &why);
	if (!kernels) return MISUSE(CUDA_ERROR_INVALID_PTX, why);
	struct resource *m = create(MODULE, current);
	m->kernels = kernels;
	*module = m->handle;
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
	CALL_IN_CONTEXT;
	FIND(m, MODULE, module);
	ruin_captures(current); // it may load the kernel only now
	for (const struct kernel *k = m->kernels; k->name; k++)
		if (!strcmp(k->name, name)) return *function = (CUfunction)k, CUDA_SUCCESS;
	return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) { CALL_IN_CONTEXT; FIND(m, MODULE, module); ruin_captures(current); return destroy(m); }

// The hooks take and return a long.

// tidy_test_fail_in makes the nth call from now fail, and says whether an earlier one was still to come.
long tidy_test_fail_in(long n) { LOCK; int pending = fail_in > 0; fail_in = n; return pending; }

// tidy_test_misuses returns the misuses since it was last called, double frees among them.
long tidy_test_misuses(long unused) { LOCK; (void)unused; int n = misuses; misuses = 0; return n; }

// tidy_test_last_misuse returns a byte of the latest misuse's description.
long tidy_test_last_misuse(long index) { LOCK; return (unsigned char)lastMisuse[index]; }

long tidy_test_count(long counter) { LOCK; return counts[counter]; }

// tidy_test_break first finishes the work that is queued. It returns what was broken before.
long tidy_test_break(long part) {
	LOCK;
	for (struct resource *r = resources; r; r = r->next)
		if (r->kind == STREAM) drain(r);
	long was = broken;
	return broken = part, was;
}

// tidy_test_name_kernel takes a string, and has BREAK_KERNEL break the kernel of that name.
long tidy_test_name_kernel(long name) { LOCK; return snprintf(brokenKernel, sizeof brokenKernel, "%s", (const char *)name); }

// tidy_test_capacity sets each device's, and returns the one before.
long tidy_test_capacity(long bytes) { LOCK; long was = capacity; return capacity = bytes, was; }

// tidy_test_leaks counts what has not been given back.
long tidy_test_leaks(long unused) {
	LOCK;
	(void)unused;
	int n = contexts[0].retained + contexts[1].retained;
	for (struct resource *r = resources; r; r = r->next) n++;
	return n;
}
