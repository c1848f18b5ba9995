// label converts the labels, and numbers the classes. A label that fails the run becomes -1.
KERNEL(TYPED(label), Label) {
	u32 t = THREAD;
	if (t < p.classCount) AT(T, p.classes, t) = (T)t;
	if (t >= p.count) return;
	u64 label = rowOf(p.indexType, p.from, t);
	if ((i64)label >= (i64)p.classCount) { FAIL(p.failure); }
	AT(T, p.to, t) = label < p.classCount ? (T)(u32)label : -1;
}
