// Each thread writes one element, so the gradients gather where the host's loops scatter.
// A position before the first row or column wraps round, and so compares as one past the last.

KERNEL(TYPED(unfold), Slide) {
	u32 t = THREAD, image = t;
	if (t >= p.count) return;
	u32 x = take(&image, p.size[1]) * p.dilation[1] - p.pad[1];
	u32 y = take(&image, p.size[0]) * p.dilation[0] - p.pad[0];
	u32 channel = take(&image, p.channels);
	x += take(&image, p.places[1]) * p.stride[1].size;
	y += take(&image, p.places[0]) * p.stride[0].size;
	u32 width = p.plane[1].size;
	AT(T, p.to, t) = x < width && y < p.plane[0].size ? AT(T, p.from, image * p.imageStride + channel * p.channelStride + y * width + x) : 0;
}

// refold's threads go through the channels first, as the columns do.
KERNEL(TYPED(refold), Slide) {
	u32 image = THREAD;
	if (image >= p.count) return;
	u32 channel = take(&image, p.channels), x = take(&image, p.plane[1]), y = take(&image, p.plane[0]);
	T sum = 0;
	for (u32 ky = 0; ky < p.size[0].size && ky * p.dilation[0] <= y + p.pad[0]; ky++) {
		u32 down = y + p.pad[0] - ky * p.dilation[0];
		if (take(&down, p.stride[0]) || down >= p.places[0].size) continue;
		for (u32 kx = 0; kx < p.size[1].size && kx * p.dilation[1] <= x + p.pad[1]; kx++) {
			u32 across = x + p.pad[1] - kx * p.dilation[1];
			if (take(&across, p.stride[1]) || across >= p.places[1].size) continue;
			u32 place = (image * p.places[0].size + down) * p.places[1].size + across;
			sum += AT(T, p.from, ((place * p.channels.size + channel) * p.size[0].size + ky) * p.size[1].size + kx);
		}
	}
	AT(T, p.to, image * p.imageStride + channel * p.channelStride + y * p.plane[1].size + x) = sum;
}

// pool adds in float64, since a window may be a whole image.
KERNEL(TYPED(pool), Slide) {
	u32 t = THREAD, plane = t, height = p.plane[0].size, width = p.plane[1].size;
	if (t >= p.count) return;
	u32 left = take(&plane, p.places[1]) * p.stride[1].size - p.pad[1];
	u32 top = take(&plane, p.places[0]) * p.stride[0].size - p.pad[0];
	double sum = 0;
	T best = sizeof(T) == 4 ? -3.4028234663852886e38 : -1.7976931348623157e308;
	int winner = -1;
	for (u32 y = top; y != top + p.size[0].size; y++)
		for (u32 x = left; y < height && x != left + p.size[1].size; x++) {
			if (x >= width) continue;
			T pixel = AT(T, p.from, (plane * height + y) * width + x);
			if (p.isMean) sum += pixel;
			else if (winner < 0 || pixel > best || best != best) best = pixel, winner = y * width + x;
		}
	AT(T, p.to, t) = p.isMean ? (T)sum / (p.size[0].size * p.size[1].size) : best;
	if (p.winners) AT(int, p.winners, t) = winner;
}

KERNEL(TYPED(unpool), Slide) {
	u32 t = THREAD, plane = t, first[2], end[2];
	if (t >= p.count) return;
	u32 x = take(&plane, p.plane[1]), y = take(&plane, p.plane[0]);
	UNROLL for (int axis = 0; axis < 2; axis++) { // the places whose windows cover the pixel
		u32 at = (axis ? x : y) + p.pad[axis];
		first[axis] = at < p.size[axis].size ? 0 : quotient(at - p.size[axis].size, p.stride[axis]) + 1;
		end[axis] = LEAST(quotient(at, p.stride[axis]) + 1, p.places[axis].size);
	}
	T sum = 0;
	for (u32 down = first[0]; down < end[0]; down++)
		for (u32 across = first[1]; across < end[1]; across++) {
			u32 place = (plane * p.places[0].size + down) * p.places[1].size + across;
			if (p.isMean) sum += AT(T, p.from, place) / (p.size[0].size * p.size[1].size);
			else if (AT(u32, p.winners, place) == y * p.plane[1].size + x) sum += AT(T, p.from, place);
		}
	AT(T, p.to, t) = sum;
}
