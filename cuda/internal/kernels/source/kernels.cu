// The device kernels. nvcc turns this file into kernels.ptx. internal/nvidia/driver/kernels.go
// describes the parameters, which are all 8 bytes wide because cu's Launch copies that much for each.

typedef unsigned long long u64;

#define KERNEL extern "C" __global__

#define PARAMETERS u64 op, u64 count, void *dst, const void *a, const void *b, u64 scalar

#define EACH(i) \
	for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (u64)gridDim.x * blockDim.x)

enum { ADD, SUB, MUL, DIV, NEG, EXP, TANH, SQRT };

#define MAP(name, T, BITS, exp, tanh, sqrt)                            \
	KERNEL void name(PARAMETERS) {                                     \
		union { BITS bits; T number; } s;                              \
		s.bits = (BITS)scalar;                                         \
		EACH(i) {                                                      \
			T x = a ? ((const T *)a)[i] : s.number;                    \
			T y = b ? ((const T *)b)[i] : s.number;                    \
			switch (op) {                                              \
			case ADD: x = x + y; break;                                \
			case SUB: x = x - y; break;                                \
			case MUL: x = x * y; break;                                \
			case DIV: x = x / y; break;                                \
			case NEG: x = -x; break;                                   \
			case EXP: x = exp(x); break;                               \
			case TANH: x = tanh(x); break;                             \
			case SQRT: x = sqrt(x); break;                             \
			}                                                          \
			((T *)dst)[i] = x;                                         \
		}                                                              \
	}

MAP(tidy_map32, float, unsigned, expf, tanhf, sqrtf)
MAP(tidy_map64, double, u64, exp, tanh, sqrt)

KERNEL void tidy_fill(PARAMETERS) {
	(void)a;
	(void)b;
	EACH(i) {
		switch (op) {
		case 1: ((unsigned char *)dst)[i] = (unsigned char)scalar; break;
		case 2: ((unsigned short *)dst)[i] = (unsigned short)scalar; break;
		case 4: ((unsigned *)dst)[i] = (unsigned)scalar; break;
		case 8: ((u64 *)dst)[i] = scalar; break;
		}
	}
}
