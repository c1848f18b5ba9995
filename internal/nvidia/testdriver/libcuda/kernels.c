// Runs a kernel of a translated module, one thread after another, and checks each access to device
// memory that the module's own quick test does not pass. The driver's lock guards all that is here.
#include <setjmp.h>

#include "testdriver.h"

struct machine machine = {.current = 2};

static CUcontext running;
static const struct kernel *kernel;
static jmp_buf fault;
static char why[256];

// Volatile accesses do not race with each other, so one made-up thread makes them all.
static mark volatile_mark(void) { return machine.launch + 2; }

void bad_access(u32 size, const char *reason, int line) {
	snprintf(why, sizeof why, "kernel %s, line %d, block %u, thread %u: an access of %u bytes %s",
	         kernel->name, line, machine.block, machine.thread, size, reason);
	longjmp(fault, 1);
}

static void touch_or_fail(mark *m, u32 size, int kind, int line) {
	if (touch(m, kind & VOLATILE ? volatile_mark() : machine.current, kind & STORE)) return;
	bad_access(size, !(kind & STORE) ? "is a race: it reads what another thread wrote" :
	                 *m & 1 ? "is a race: it writes what another thread wrote" : "is a race: it writes what another thread read", line);
}

// touch_word follows an access to the bytes from offset up to end, which lie in one word. Neighbouring
// threads may each have a part of a word, so such an access gives its bytes a mark each.
static void touch_word(struct region *r, u64 offset, u64 end, u32 size, int kind, int line) {
	mark *word = &r->wordMarks[offset / 4];
	if (size >= 4 && *word != SPLIT) return touch_or_fail(word, size, kind, line);
	if (!r->byteMarks) r->byteMarks = calloc(r->size + 3, sizeof(mark));
	mark *bytes = &r->byteMarks[offset / 4 * 4];
	pred isStale = 1;
	for (int i = 0; i < 4; i++) {
		if (*word != SPLIT) bytes[i] = *word;
		isStale &= bytes[i] < machine.launch;
	}
	if (size >= 4 && isStale) return *word = 0, touch_or_fail(word, size, kind, line);
	*word = SPLIT;
	for (; offset < end; offset++) touch_or_fail(&r->byteMarks[offset], size, kind, line);
}

void *checked_access(u64 address, u32 size, int kind, int line) {
	struct region **cached = &machine.pages[address / PAGE % CACHED_PAGES], *r = *cached;
	if (!r || address - r->address >= r->size || address - r->address + size > r->size) {
		struct resource *memory = memory_at(MEMORY, running, address, size);
		if (!memory) bad_access(size, "is outside the device's allocations", line);
		r = *cached = &memory->region;
	}
	if (address % size) bad_access(size, "is misaligned", line);
	u64 offset = address - r->address, step = size < 4 ? size : 4;
	for (u64 at = offset; at < offset + size; at += step) touch_word(r, at, at + step, size, kind, line);
	return r->data + offset;
}

void watch_region(struct region *r, u64 address, u64 size, char *data) {
	*r = (struct region){address, size, data, calloc(size / 4 + 1, sizeof(mark)), NULL};
}

void forget_region(struct region *r) {
	for (u64 page = r->address / PAGE; page <= (r->address + r->size) / PAGE; page++) machine.pages[page % CACHED_PAGES] = NULL;
	free(r->wordMarks);
	free(r->byteMarks);
}

// Threads run last first, so that none can count on their order. A broken kernel loses its first block.
const char *run_kernel(CUcontext context, struct work *w, int isBroken) {
	if (context != running) memset(machine.pages, 0, sizeof machine.pages);
	running = context, kernel = w->kernel;
	machine.blocks = w->blocks, machine.threads = w->threads, machine.params = (char *)w->args;
	machine.launch = machine.current + 2, machine.current = volatile_mark();
	if (setjmp(fault)) return why;
	for (machine.block = machine.blocks; machine.block-- > (unsigned)isBroken;)
		for (machine.thread = machine.threads; machine.thread--;) machine.current += 2, kernel->run_thread();
	return NULL;
}
