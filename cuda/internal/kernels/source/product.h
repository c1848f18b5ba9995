// product multiplies matrices. Each block computes a tile of 64 by 64 over one range of k, and each thread V by V
// elements of that tile. It writes partial results of the shape (parts, batch, m, n), which a fold then adds.
KERNEL(TYPED(product), Product) {
	u32 matrix = blockIdx.x, column = take(&matrix, p.across) * 16 * V + threadIdx.x % 16;
	u32 row = take(&matrix, p.down) * 16 * V + threadIdx.x / 16, part = take(&matrix, p.parts);
	if (row >= p.m || column >= p.n) return;
	T sum[V][V], x[V], y[V];
	u32 a[V], b[V];
	LANES {
		a[v] = matrix * p.aStrides[0] + LEAST(row + 16 * v, p.m - 1) * p.aStrides[1];
		b[v] = matrix * p.bStrides[0] + LEAST(column + 16 * v, p.n - 1) * p.bStrides[2];
		UNROLL for (int u = 0; u < V; u++) sum[u][v] = 0;
	}
	u32 end = LEAST(filledOf(p.terms, p.k), (part + 1) * p.share);
	UNROLL4 for (u32 l = part * p.share; l < end; l++) {
		LANES x[v] = AT(T, p.a, a[v] + l * p.aStrides[2]), y[v] = AT(T, p.b, b[v] + l * p.bStrides[1]);
		UNROLL for (int u = 0; u < V; u++) LANES sum[u][v] = F(fma)(x[u], y[v], sum[u][v]);
	}
	if (p.addend && part == 0) UNROLL for (int u = 0; u < V; u++) LANES if (row + 16 * u < p.m && column + 16 * v < p.n)
		sum[u][v] += AT(T, p.addend, (matrix * p.m + row + 16 * u) * p.n + column + 16 * v);
	UNROLL for (int u = 0; u < V; u++) LANES if (row + 16 * u < p.m && column + 16 * v < p.n)
		AT(T, p.to, ((part * p.batch + matrix) * p.m + row + 16 * u) * p.n + column + 16 * v) = sum[u][v];
}
