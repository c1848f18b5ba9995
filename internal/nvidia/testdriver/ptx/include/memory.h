// The state spaces of a translated module. Each function checks an access, and returns where its bytes really are.

// The spaces begin far apart, so that an address in one is bad in the others. LOCAL_WINDOW turns
// a local address into a generic one.
#define FIRST_PARAM 0x10000ull
#define FIRST_LOCAL 0x20000ull
#define LOCAL_WINDOW (1ull << 60)

INLINE void *within(char *data, u64 length, u64 offset, u32 size, const char *outside, int line) {
	if (offset >= length || size > length - offset) bad_access(size, outside, line);
	if (offset % size) bad_access(size, "is misaligned", line);
	return data + offset;
}

INLINE void *in_params(u64 address, u32 size, u64 paramsSize, int line) {
	return within(machine.params, paramsSize, address - FIRST_PARAM, size, "is outside the parameters", line);
}

INLINE void *in_stack(u64 address, u32 size, u64 top, int line) {
	return within(machine.stack, top - FIRST_LOCAL, address - FIRST_LOCAL, size, "is outside the thread's local memory", line);
}

// push puts a poisoned variable on the thread's stack, and returns its address.
INLINE u64 push(u64 *top, u32 size, u32 align, int line) {
	u64 address = (*top + align - 1) / align * align;
	*top = address + size;
	if (*top > FIRST_LOCAL + STACK_SIZE) bad_access(size, "overflows the stack", line);
	__builtin_memset(machine.stack + (address - FIRST_LOCAL), 0xff, size);
	return address;
}

// The module's global variables, which end with one of no size.
extern const struct table { const void *data; u64 size; } tables[];

static __attribute__((noinline)) void *in_table_or_region(u64 address, u32 size, int kind, int line) {
	for (const struct table *t = tables; t->size && kind == LOAD; t++)
		if (address - (u64)t->data < t->size) return within((char *)t->data, t->size, address - (u64)t->data, size, "is outside its table", line);
	return checked_access(address, size, kind, line);
}

// in_global deals itself with the common case: whole words of a region that was lately used, and no race.
INLINE void *in_global(u64 address, u32 size, int kind, int line) {
	struct region *r = machine.pages[address / PAGE % CACHED_PAGES];
	if (__builtin_expect(r && size >= 4 && !(kind & VOLATILE) && address % size == 0, 1)) {
		u64 offset = address - r->address;
		pred isGood = offset < r->size && offset + size <= r->size;
		for (u32 word = 0; word < size / 4; word++) isGood = isGood && touch(&r->wordMarks[offset / 4 + word], machine.current, kind);
		if (__builtin_expect(isGood, 1)) return r->data + offset;
	}
	return in_table_or_region(address, size, kind, line);
}
