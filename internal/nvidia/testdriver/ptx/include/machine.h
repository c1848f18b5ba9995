// The interface between the test driver and a module that package ptx has translated.

typedef _Bool pred;
typedef unsigned char u8, b8;
typedef unsigned short u16, b16;
typedef unsigned u32, b32;
typedef unsigned long long u64, b64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))

// A module exports an array of these, named "kernels", which ends with one that has no name.
struct kernel {
	const char *name;
	void (*run_thread)(void);
	u32 mostThreads;                             // in a block
	struct { u32 offset, size; } params[16 + 1]; // they end with one of no size
};

// A mark tells which thread last touched a piece of memory, and its lowest bit whether that wrote.
// Each thread that ever runs has a higher mark than those before it, so no mark needs clearing.
typedef u64 mark;

// A region is one allocation of device memory.
struct region {
	u64 address, size;
	char *data;
	mark *wordMarks; // one for every four bytes
	mark *byteMarks; // for the words whose mark is SPLIT; NULL until there is one
};

#define SPLIT (~(mark)0)

enum { PAGE = 4096, CACHED_PAGES = 1 << 16, STACK_SIZE = 4096 };

// machine is the state of the launch that is running. Its threads run one after another, each to its end.
extern struct machine {
	u32 thread, threads, block, blocks;
	mark current; // this thread's
	mark launch;  // below it are the marks of earlier launches; it stands itself for several readers
	char *params;
	_Alignas(16) char stack[STACK_SIZE];
	struct region *pages[CACHED_PAGES]; // the region that was last found in each page, or NULL
} machine;

enum { LOAD = 0, STORE = 1, VOLATILE = 2 };

// touch updates a mark for an access by a thread, unless that would race: within a launch,
// what one thread writes no other may read or write.
INLINE pred touch(mark *m, mark thread, pred isStore) {
	if (*m < machine.launch) *m = thread | isStore;
	else if ((*m | 1) == (thread | 1)) *m |= isStore;
	else if (isStore || *m & 1) return 0;
	else *m = machine.launch;
	return 1;
}

// The driver has these two. A line is one of the PTX.

// checked_access returns where some bytes of device memory really are, or ends the launch.
void *checked_access(u64 address, u32 size, int kind, int line);

// bad_access ends the launch. The reason follows the words "an access of so many bytes".
_Noreturn void bad_access(u32 size, const char *reason, int line);
