// A scatter sorts its indices, so that the picks of a row are neighbours and one thread can add them with no atomic operation.

#ifndef ROW
#define ROW(entry) (u32)((entry) >> 32)

HELPER u64 entryAt(const Sort &p, u32 i) {
	if (p.run.size > 1) return AT(u64, p.from, i);
	return LEAST(rowOf(p.indexType, p.from, i), (u64)p.rows) << 32 | i;
}

// merge moves each entry to its place among WAYS runs: after all the lesser entries of each, which a binary search counts.
KERNEL(merge, Sort) {
	u32 t = THREAD, run = t;
	if (t >= p.count) return;
	u64 entry = entryAt(p, t);
	if (p.run.size == 1 && ROW(entry) == p.rows) { FAIL(p.failure); }
	u32 place = take(&run, p.run), start = run / WAYS * WAYS * p.run.size;
	place += start;
	for (u32 way = 0; way < WAYS && start < p.count; way++, start += p.run.size) {
		if (way == run % WAYS) continue;
		u32 low = start, high = LEAST(start + p.run.size, p.count);
		while (low < high) {
			u32 middle = (low + high) / 2;
			if (entryAt(p, middle) < entry) low = middle + 1;
			else high = middle;
		}
		place += low - start;
	}
	AT(u64, p.to, place) = entry;
}

// endOfRow returns where the sorted entries of a row end, given their first. Its steps double and then halve, so a rare row takes few.
HELPER u32 endOfRow(u64 sorted, u32 count, u32 last, u32 row) {
	u32 step = 1;
	for (; last + step < count && ROW(AT(u64, sorted, last + step)) == row; step *= 2) last += step;
	for (step /= 2; step > 0; step /= 2)
		if (last + step < count && ROW(AT(u64, sorted, last + step)) == row) last += step;
	return last + 1;
}
#endif

// sumOfPicks adds element i of the picks that a range of the sorted entries names.
HELPER double TYPED(sumOfPicks)(const Spread &p, u32 group, u32 i, u32 at, u32 end) {
	double sum = 0;
	UNROLL4 for (; at < end; at++) {
		u32 pick = (u32)AT(u64, p.sorted, at);
		pick = LEAST(pick, p.picks.size - 1); // so that a wrong sort fails the self-check, and does not fault
		sum += AT(T, p.from, (group * p.picks.size + pick) * p.inner.size + i);
	}
	return sum;
}

// scatter is launched for the chunks and then for the table. There the thread of a row's first entry adds the sums of the
// row's whole chunks, and the picks before and after those. It adds in float64, since a row may be picked millions of times.
KERNEL(TYPED(scatter), Spread) {
	u32 t = THREAD, group = t, length = p.chunk.size;
	if (t >= p.count) return;
	u32 i = take(&group, p.inner);
	if (!p.to) {
		u32 at = take(&group, p.chunks) * length;
		if (ROW(AT(u64, p.sorted, at)) == ROW(AT(u64, p.sorted, at + length - 1)))
			AT(double, p.sums, t) = TYPED(sumOfPicks)(p, group, i, at, at + length);
		return;
	}
	u32 at = take(&group, p.picks), row = ROW(AT(u64, p.sorted, at));
	if (row >= p.rows || (at > 0 && ROW(AT(u64, p.sorted, at - 1)) == row)) return;
	u32 end = endOfRow(p.sorted, p.picks.size, at, row), to = (group * p.rows + row) * p.inner.size + i;
	u32 chunk = quotient(at, p.chunk), endChunk = quotient(end, p.chunk);
	chunk += chunk * length < at;
	double sum = AT(T, p.to, to);
	if (chunk < endChunk) {
		sum += TYPED(sumOfPicks)(p, group, i, at, chunk * length);
		UNROLL4 for (; chunk < endChunk; chunk++) sum += AT(double, p.sums, (group * p.chunks.size + chunk) * p.inner.size + i);
		at = endChunk * length;
	}
	AT(T, p.to, to) = (T)(sum + TYPED(sumOfPicks)(p, group, i, at, end));
}
