package ptx

import (
	"strings"
	"sync"
)

// form describes instructions that compute one value from their operands.
type form struct {
	opcodes string // without the last type
	types   string // those that may come last
	// operands lists the types of the result and of each operand. T is the instruction's last type, W the
	// type that is twice as wide, and D the type before the last, which is that of a conversion's result.
	operands string
	// c is the value. $1 is the first operand, $T and $W are as above, and $N is the number of bits in T.
	c string
}

const (
	unary   = "T T"
	binary  = "T T T"
	ternary = "T T T T"
	test    = "pred T T"
	convert = "D T"

	numbers = integers + " " + floats
	words   = "s32 u32"
)

// forms follows NVIDIA's reference, "Parallel Thread Execution ISA". The functions are those of
// include/arithmetic.h and tgmath.h. The instruction set lets a GPU fuse an add and a mul that name
// no rounding. Here they are never fused.
var forms = []form{
	{"mov", "pred " + untyped + " " + numbers, unary, "$1"},
	{"selp", untyped + " " + numbers, "T T T pred", "$3 ? $1 : $2"},
	{"cvta.to.global", "u64", unary, "$1"},
	{"cvta.local", "u64", unary, "$1 + LOCAL_WINDOW"},
	{"cvta.to.local", "u64", unary, "$1 - LOCAL_WINDOW"},

	{"add", integers, binary, "$1 + $2"},
	{"sub", integers, binary, "$1 - $2"},
	{"neg", "s16 s32 s64", unary, "-$1"},
	{"min", integers, binary, "$1 < $2 ? $1 : $2"},
	{"max", integers, binary, "$1 > $2 ? $1 : $2"},
	{"mul.lo", integers, binary, "$1 * $2"},
	{"mul.hi", words, binary, "($W)$1 * $2 >> $N"},
	{"mul.wide", words, "W T T", "($W)$1 * $2"},
	{"mad.lo", integers, ternary, "$1 * $2 + $3"},
	{"mad.wide", words, "W T T W", "($W)$1 * $2 + $3"},

	// Arithmetic on numbers of several words, in which "cc" sets the carry and a "c" after the operation uses it.
	{"add.cc", "u32", binary, "set_carry(&carry, (u64)$1 + $2)"},
	{"addc.cc", "u32", binary, "set_carry(&carry, (u64)$1 + $2 + carry)"},
	{"addc", "u32", binary, "$1 + $2 + carry"},
	{"sub.cc", "u32", binary, "set_carry(&carry, (u64)$1 - $2)"},
	{"subc.cc", "u32", binary, "set_carry(&carry, (u64)$1 - $2 - carry)"},
	{"subc", "u32", binary, "$1 - $2 - carry"},
	{"mad.lo.cc", "u32", ternary, "set_carry(&carry, (u64)($1 * $2) + $3)"},
	{"madc.lo.cc", "u32", ternary, "set_carry(&carry, (u64)($1 * $2) + $3 + carry)"},
	{"madc.hi.cc", "u32", ternary, "set_carry(&carry, ((u64)$1 * $2 >> 32) + $3 + carry)"},
	{"madc.hi", "u32", ternary, "((u64)$1 * $2 >> 32) + $3 + carry"},

	{"and", "pred " + untyped, binary, "$1 & $2"},
	{"or", "pred " + untyped, binary, "$1 | $2"},
	{"xor", "pred " + untyped, binary, "$1 ^ $2"},
	{"not", untyped, unary, "~$1"},
	{"not", "pred", unary, "!$1"},
	{"shl", untyped, "T T u32", "$2 < $N ? $1 << $2 : 0"},
	{"shr", "u16 u32 u64", "T T u32", "$2 < $N ? $1 >> $2 : 0"},
	{"shr", "s16 s32 s64", "T T u32", "$1 >> ($2 < $N ? $2 : $N - 1)"},
	{"clz", "b32 b64", "u32 T", "$1 ? __builtin_clzll($1) - (64 - $N) : $N"},
	{"bfe", "u32 u64", "T T u32 u32", "extract_field($1, $2, $3)"},
	{"bfi", "b32 b64", "T T T u32 u32", "insert_field($1, $2, $3, $4)"},

	{"add add.rn", floats, binary, "$1 + $2"},
	{"sub sub.rn", floats, binary, "$1 - $2"},
	{"mul mul.rn", floats, binary, "$1 * $2"},
	{"div.rn", floats, binary, "$1 / $2"},
	{"rcp.rn", floats, unary, "1 / $1"},
	{"sqrt.rn", floats, unary, "sqrt($1)"},
	{"fma.rn", floats, ternary, "fma($1, $2, $3)"},
	{"neg", floats, unary, "-$1"},
	{"abs", floats, unary, "fabs($1)"},
	{"max", floats, binary, "greater($1, $2)"},
	{"min", floats, binary, "-greater(-$1, -$2)"},
	{"fma.rm", "f32", ternary, "sum_rounded_down((f64)$1 * $2, $3)"},
	{"add.rz", "f32", binary, "sum_rounded_to_zero($1, $2)"},

	{"ex2.approx", "f32", unary, "approximate(exp2((f64)$1))"},
	{"lg2.approx", "f32", unary, "approximate(log2((f64)$1))"},
	{"ex2.approx.ftz", "f32", unary, "flushed(approximate(exp2((f64)flushed($1))))"},
	{"lg2.approx.ftz", "f32", unary, "approximate(log2((f64)flushed($1)))"},
	{"rcp.approx.ftz", "f32", unary, "flushed(approximate(1.0 / flushed($1)))"},
	{"rcp.approx.ftz", "f64", unary, "high_word(1 / high_word($1))"},

	// A comparison of floats that ends in "u" holds if either is a NaN, and any other does not.
	{"setp.eq", untyped + " " + numbers, test, "$1 == $2"},
	{"setp.ne", untyped + " " + numbers, test, "$1 < $2 || $1 > $2"},
	{"setp.lt", numbers, test, "$1 < $2"},
	{"setp.le", numbers, test, "$1 <= $2"},
	{"setp.gt", numbers, test, "$1 > $2"},
	{"setp.ge", numbers, test, "$1 >= $2"},
	{"setp.equ", floats, test, "!($1 < $2 || $1 > $2)"},
	{"setp.neu", floats, test, "$1 != $2"},
	{"setp.ltu", floats, test, "!($1 >= $2)"},
	{"setp.leu", floats, test, "!($1 > $2)"},
	{"setp.gtu", floats, test, "!($1 <= $2)"},
	{"setp.geu", floats, test, "!($1 < $2)"},
	{"setp.nan", floats, test, "isunordered($1, $2)"},

	{"cvt.u16 cvt.u32 cvt.u64 cvt.s32 cvt.s64 cvt.rn.f32 cvt.rn.f64", integers, convert, "$1"},
	{"cvt.f64", "f32", convert, "$1"},
	{"cvt.rn.f32", "f64", convert, "$1"},
	{"cvt.sat.f32", "f32", convert, "$1 > 1 ? 1 : $1 > 0 ? $1 : 0"},
	{"cvt.rni.f32 cvt.rni.f64", floats, convert, "rint($1)"},
	{"cvt.rzi.f32 cvt.rzi.f64", floats, convert, "trunc($1)"},
	{"cvt.rmi.f32 cvt.rmi.f64", floats, convert, "floor($1)"},
	{"cvt.rpi.f32 cvt.rpi.f64", floats, convert, "ceil($1)"},
	{"cvt.rni.s32", floats, convert, "saturated(rint($1), $N, 32)"},
	{"cvt.rzi.s32", floats, convert, "saturated($1, $N, 32)"},
	{"cvt.rzi.s64", floats, convert, "saturated($1, $N, 64)"},
}

// formByOpcode has the forms by each of their whole opcodes, such as "mul.wide.u32".
var formByOpcode = sync.OnceValue(func() map[string]form {
	all := map[string]form{}
	for _, f := range forms {
		for opcode := range strings.FieldsSeq(f.opcodes) {
			for typ := range strings.FieldsSeq(f.types) {
				all[opcode+"."+typ] = f
			}
		}
	}
	return all
})
