// The kernels for floats of type T. F(name) is the function of math.h for T, and TYPED(name) is our own name for T.

#include "pass.h"
#include "product.h"
#include "random.h"
#include "windows.h"

// scatter adds in float64, since one thread takes all the picks of a row, and there may be millions.
KERNEL(TYPED(scatter), Pick) {
	u32 t = THREAD, group = t;
	if (t >= p.count) return;
	u32 i = take(&group, p.inner), row = take(&group, p.rows);
	double sum = 0;
	for (int at = AT(int, p.links, p.picks.size + row); at >= 0; at = AT(int, p.links, at))
		sum += AT(T, p.from, (group * p.picks.size + at) * p.inner.size + i);
	AT(T, p.to, t) = (T)sum;
}

#undef T
#undef F
#undef TYPED
