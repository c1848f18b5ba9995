//go:build !race && !purego

#include "go_asm.h"
#include "textflag.h"

// DI is the destination, SI and DX the operands, R8 and R9 their steps, and CX
// the turns left. Y14 holds the sign bit and Y15 holds 1 in every lane.

DATA one32<>(SB)/4, $0x3f800000
GLOBL one32<>(SB), RODATA|NOPTR, $4
DATA sign32<>(SB)/4, $0x80000000
GLOBL sign32<>(SB), RODATA|NOPTR, $4
DATA one64<>(SB)/8, $0x3ff0000000000000
GLOBL one64<>(SB), RODATA|NOPTR, $8
DATA sign64<>(SB)/8, $0x8000000000000000
GLOBL sign64<>(SB), RODATA|NOPTR, $8

// Each of these turns Y0, which holds a, into the result for the 32 bytes at off.
#define BINARY(I, J, off)  I off(DX), Y0, Y0
#define COMPARE(I, J, off) I J, off(DX), Y0, Y0; VANDPS Y15, Y0, Y0
#define NEGATE(I, J, off)  VXORPS Y14, Y0, Y0
#define UNARY(I, J, off)   I Y0, Y0

#define LANE(F, I, J, off) VMOVUPS off(SI), Y0; F(I, J, off); VMOVUPS Y0, off(DI)

#define KERNEL(op, loop, next, F, I, J) \
	CMPB AL, op        \
	JNE  next          \
loop:                  \
	LANE(F, I, J, 0)   \
	LANE(F, I, J, 32)  \
	LANE(F, I, J, 64)  \
	LANE(F, I, J, 96)  \
	ADDQ $128, DI      \
	ADDQ R8, SI        \
	ADDQ R9, DX        \
	DECQ CX            \
	JNZ  loop          \
	VZEROUPPER         \
	RET                \
next:

// 30 and 29 are the quiet, ordered predicates for > and >=.
#define KERNELS(ADD, SUB, MUL, DIV, CMP, SQRT) \
	KERNEL($const_opAdd, add, notAdd, BINARY, ADD, 0)            \
	KERNEL($const_opSub, sub, notSub, BINARY, SUB, 0)            \
	KERNEL($const_opMul, mul, notMul, BINARY, MUL, 0)            \
	KERNEL($const_opDiv, div, notDiv, BINARY, DIV, 0)            \
	KERNEL($const_opGt, gt, notGt, COMPARE, CMP, $30)            \
	KERNEL($const_opGte, gte, notGte, COMPARE, CMP, $29)         \
	KERNEL($const_opNeg, neg, notNeg, NEGATE, 0, 0)              \
	KERNEL($const_opSqrt, sqrt, notSqrt, UNARY, SQRT, 0)         \
	UNDEF

// func wide32(op ir.Func, dst, a, b unsafe.Pointer, turns, stepA, stepB uintptr)
TEXT ·wide32(SB), NOSPLIT, $0-56
	MOVBLZX      op+0(FP), AX
	MOVQ         dst+8(FP), DI
	MOVQ         a+16(FP), SI
	MOVQ         b+24(FP), DX
	MOVQ         turns+32(FP), CX
	MOVQ         stepA+40(FP), R8
	MOVQ         stepB+48(FP), R9
	VBROADCASTSS sign32<>(SB), Y14
	VBROADCASTSS one32<>(SB), Y15
	KERNELS(VADDPS, VSUBPS, VMULPS, VDIVPS, VCMPPS, VSQRTPS)

// func wide64(op ir.Func, dst, a, b unsafe.Pointer, turns, stepA, stepB uintptr)
TEXT ·wide64(SB), NOSPLIT, $0-56
	MOVBLZX      op+0(FP), AX
	MOVQ         dst+8(FP), DI
	MOVQ         a+16(FP), SI
	MOVQ         b+24(FP), DX
	MOVQ         turns+32(FP), CX
	MOVQ         stepA+40(FP), R8
	MOVQ         stepB+48(FP), R9
	VBROADCASTSD sign64<>(SB), Y14
	VBROADCASTSD one64<>(SB), Y15
	KERNELS(VADDPD, VSUBPD, VMULPD, VDIVPD, VCMPPD, VSQRTPD)
