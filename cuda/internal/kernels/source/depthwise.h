// A depthwise convolution and its gradients. Neighbouring threads take neighbouring pixels of a row.
// A position before the first row or column wraps round, and so compares as one past the last.

KERNEL(TYPED(depthwise), Depthwise) {
	const Slide &w = p.slide;
	u32 image = THREAD, width = w.plane[1].size;
	if (image >= w.count) return;
	u32 across = take(&image, w.places[1]), down = take(&image, w.places[0]), filter = take(&image, p.filterCount);
	u32 plane = image * w.imageStride + quotient(filter, p.each) * w.channelStride;
	u32 top = down * w.stride[0].size - w.pad[0], left = across * w.stride[1].size - w.pad[1];
	T sum = 0;
	for (u32 ky = 0; ky < w.size[0].size; ky++) {
		u32 y = top + ky * w.dilation[0], taps = (filter * w.size[0].size + ky) * w.size[1].size;
		if (y >= w.plane[0].size) continue;
		for (u32 kx = 0; kx < w.size[1].size; kx++) {
			u32 x = left + kx * w.dilation[1];
			if (x < width) sum = F(fma)(AT(T, p.images, plane + y * width + x), AT(T, p.filters, taps + kx), sum);
		}
	}
	AT(T, p.results, image * p.resultStride + filter * p.filterStride + down * w.places[1].size + across) = sum;
}

KERNEL(TYPED(toimages), Depthwise) {
	const Slide &w = p.slide;
	u32 image = THREAD;
	if (image >= w.count) return;
	u32 x = take(&image, w.plane[1]), y = take(&image, w.plane[0]), channel = take(&image, w.channels);
	T sum = 0;
	for (u32 filter = channel * p.each.size; filter < (channel + 1) * p.each.size; filter++)
		for (u32 ky = 0; ky < w.size[0].size && ky * w.dilation[0] <= y + w.pad[0]; ky++) {
			u32 down = y + w.pad[0] - ky * w.dilation[0], taps = (filter * w.size[0].size + ky) * w.size[1].size;
			if (take(&down, w.stride[0]) || down >= w.places[0].size) continue;
			u32 row = image * p.resultStride + filter * p.filterStride + down * w.places[1].size;
			for (u32 kx = 0; kx < w.size[1].size && kx * w.dilation[1] <= x + w.pad[1]; kx++) {
				u32 across = x + w.pad[1] - kx * w.dilation[1];
				if (take(&across, w.stride[1]) || across >= w.places[1].size) continue;
				sum = F(fma)(AT(T, p.results, row + across), AT(T, p.filters, taps + kx), sum);
			}
		}
	AT(T, p.images, image * w.imageStride + channel * w.channelStride + y * w.plane[1].size + x) = sum;
}

// In tofilters, each thread adds every parts-th of the n terms of one element of a filter.
KERNEL(TYPED(tofilters), Depthwise) {
	const Slide &w = p.slide;
	u32 t = THREAD, filter = t, width = w.plane[1].size;
	if (t >= w.count) return;
	u32 part = take(&filter, p.parts);
	u32 left = take(&filter, w.size[1]) * w.dilation[1] - w.pad[1];
	u32 top = take(&filter, w.size[0]) * w.dilation[0] - w.pad[0];
	u32 plane = quotient(filter, p.each) * w.channelStride;
	T sum = 0;
	UNROLL4 for (u32 term = part; term < p.n; term += p.parts.size) {
		u32 image = term, across = take(&image, w.places[1]), down = take(&image, w.places[0]);
		u32 x = left + across * w.stride[1].size, y = top + down * w.stride[0].size;
		if (x >= width || y >= w.plane[0].size) continue;
		T result = AT(T, p.results, image * p.resultStride + filter * p.filterStride + down * w.places[1].size + across);
		sum = F(fma)(AT(T, p.images, image * w.imageStride + plane + y * width + x), result, sum);
	}
	AT(T, p.filters, t) = sum;
}
