//go:build tidycuda && linux

package ptx

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// results has some instructions on each line, and after the arrow what the last one's register must then
// hold, by NVIDIA's reference. A float32 is written as f(1.5), and a float64 as d(1.5).
const results = `
mov.u32 %r, %ntid.x => 1
mov.u32 %r, %nctaid.x => 1
mov.b32 %f, 0x7fc00001 => 0x7fc00001
mov.f32 %f, f(1); mov.b32 %r, %f => f(1)
mov.u32 %r, 1; mov.u32 %t, 2; mov.b64 %l, {%r, %t} => 0x200000001
mov.f64 %d, d(1); mov.b64 {%t, %r}, %d; mov.b32 %r, %r => 0x3ff00000
mov.u32 %r, 1; { .reg .b32 %r; mov.u32 %r, 2; } mov.b32 %r, %r => 1
setp.eq.u32 %p, 1, 2; selp.f32 %f, f(1), f(2), %p => f(2)
setp.eq.u32 %p, 1, 1; mov.u32 %r, 1; @!%p mov.u32 %r, 2; @%p add.u32 %r, %r, 4 => 5
mov.u32 %r, 0; $again: add.u32 %r, %r, 3; setp.lt.u32 %p, %r, 10; @%p bra $again; mov.b32 %r, %r => 12
cvta.to.global.u64 %l, %out; sub.u64 %l, %l, %out => 0
mov.u64 %l, depot; ld.local.u32 %r, [%l] => -1
mov.u64 %l, depot; st.local.u32 [%l], 0x1280; ld.local.s8 %l, [%l] => -128
mov.u64 %l, depot; ld.local.u8 %l, [%l] => 128
mov.u64 %l, depot; mov.u32 %r, 1; mov.u32 %t, 2; st.local.v2.u32 [%l+8], {%r, %t}; ld.local.u64 %l, [%l+8] => 0x200000001
mov.u64 %l, table; ld.global.nc.u16 %r, [%l+2] => 0x0403
mov.u64 %l, depot; cvta.local.u64 %l, %l; { .param .b64 a; .param .b32 b; st.param.b64 [a+0], %l; call.uni (b), third, (a); ld.param.u32 %r, [b+0]; } add.u32 %r, %r, 0 => 1

add.s32 %r, 0x7fffffff, 1 => 0x80000000
sub.u16 %h, 1, 2 => 0xffff
neg.s64 %l, 5 => -5
min.s32 %r, -1, 1 => -1
min.u32 %r, -1, 1 => 1
max.s32 %r, -1, 1 => 1
max.u32 %r, -1, 1 => -1
mul.lo.s64 %l, 0x100000001, 0x100000003 => 0x400000003
mul.hi.u32 %r, -1, 3 => 2
mul.hi.s32 %r, -1, 3 => -1
mul.wide.u32 %l, -1, 2 => 0x1fffffffe
mul.wide.s32 %l, -1, 2 => -2
mad.lo.s32 %r, -2, 3, 10 => 4
mad.wide.u32 %l, -1, 2, 0x100000000 => 0x2fffffffe

add.cc.u32 %r, -1, 1; addc.u32 %r, 5, 1 => 7
add.cc.u32 %r, -2, 1; addc.u32 %r, 5, 1 => 6
add.cc.u32 %r, -1, 1; addc.cc.u32 %r, -1, 0; addc.u32 %r, %r, 8 => 9
sub.cc.u32 %r, 0, 1; subc.u32 %r, 5, 1 => 3
sub.cc.u32 %r, 0, 1; subc.cc.u32 %r, 1, 1; subc.u32 %r, %r, 0 => -2
mad.lo.cc.u32 %r, -1, 3, 3; madc.hi.u32 %r, -1, 3, %r => 3
mad.lo.cc.u32 %r, -1, 3, 2; madc.hi.u32 %r, -1, 3, 0 => 2
add.cc.u32 %r, -1, 1; madc.lo.cc.u32 %r, -1, 3, 2; addc.u32 %r, %r, 0 => 1
add.cc.u32 %r, -1, 1; madc.hi.cc.u32 %r, -1, 3, -3; addc.u32 %r, %r, 0 => 1

and.b16 %h, 12, 10 => 8
or.b32 %r, 12, 10 => 14
xor.b64 %l, 12, 10 => 6
not.b32 %r, 1 => -2
setp.eq.u32 %p, 1, 1; not.pred %p, %p => 0
shl.b32 %r, 3, 31 => 0x80000000
shl.b32 %r, 3, 32 => 0
shl.b64 %l, 3, 32 => 0x300000000
shr.u32 %r, -1, 28 => 15
shr.u64 %l, -1, 64 => 0
shr.s32 %r, -16, 2 => -4
shr.s32 %r, -16, 99 => -1
clz.b64 %r, 5 => 61
clz.b32 %r, 5 => 29
clz.b64 %r, 0 => 64
bfe.u32 %r, 0xabcd1234, 20, 8 => 0xbc
bfe.u32 %r, 0xabcd1234, 28, 8 => 0xa
bfi.b32 %r, 0x1ff, 0xabcd1234, 4, 8 => 0xabcd1ff4
bfi.b64 %l, 7, -1, 32, 32 => 0x7ffffffff

add.f32 %f, f(1), f(2) => f(3)
add.rn.f32 %f, f(1), f(0x1.8p-24) => f(0x1.000002p0)
sub.f64 %d, d(1), d(3) => d(-2)
sub.rn.f32 %f, f(Inf), f(Inf) => 0x7fffffff
mul.f32 %f, f(0x1p-100), f(0x1p-40) => f(0x1p-140)
mul.rn.f32 %f, f(0x1.001p0), f(0x1.001p0); add.rn.f32 %f, %f, f(-1) => f(0x1p-11)
fma.rn.f32 %f, f(0x1.001p0), f(0x1.001p0), f(-1) => f(0x1.0008p-11)
fma.rn.f64 %d, d(0x1.00000004p0), d(0x1.00000004p0), d(-1) => d(0x1.00000002p-29)
div.rn.f32 %f, f(-1), f(0) => f(-Inf)
rcp.rn.f64 %d, d(4) => d(0.25)
sqrt.rn.f32 %f, f(2.25) => f(1.5)
neg.f64 %d, d(0) => d(-0)
abs.f32 %f, f(-2) => f(2)
max.f32 %f, f(1), f(NaN) => f(1)
max.f64 %d, d(NaN), d(1) => d(1)
max.f32 %f, f(-0), f(0) => f(0)
max.f32 %f, f(0), f(-0) => f(0)
min.f32 %f, f(2), f(1) => f(1)
min.f64 %d, d(0), d(-0) => d(-0)
fma.rm.f32 %f, f(1), f(1), f(0x1.8p-24) => f(1)
fma.rm.f32 %f, f(0x1p-60), f(-0x1p-60), f(1) => f(0x1.fffffep-1)
fma.rm.f32 %f, f(1), f(1), f(-1) => f(-0)
add.rz.f32 %f, f(1), f(0x1.8p-24) => f(1)
add.rz.f32 %f, f(-1), f(0x1p-100) => f(-0x1.fffffep-1)

ex2.approx.f32 %f, f(3) => f(8)
ex2.approx.f32 %f, f(0.5) => f(0x1.6a09e8p0)
ex2.approx.f32 %f, f(-130) => f(0x1p-130)
ex2.approx.ftz.f32 %f, f(-130) => f(0)
lg2.approx.f32 %f, f(3) => f(0x1.95c01cp0)
lg2.approx.f32 %f, f(0x1p-130) => f(-130)
lg2.approx.ftz.f32 %f, f(0x1p-130) => f(-Inf)
rcp.approx.ftz.f32 %f, f(3) => f(0x1.555554p-2)
rcp.approx.ftz.f32 %f, f(0x1p127) => f(0)
rcp.approx.ftz.f64 %d, d(3) => d(0x1.55555p-2)

setp.eq.b16 %p, 1, 1 => 1
setp.ne.s64 %p, 0x100000000, 0 => 1
setp.ne.f32 %p, f(NaN), f(1) => 0
setp.lt.s32 %p, -1, 1 => 1
setp.lt.u32 %p, -1, 1 => 0
setp.le.f64 %p, d(1), d(1) => 1
setp.gt.s16 %p, 1, -1 => 1
setp.gt.f32 %p, f(1), f(1) => 0
setp.ge.u64 %p, 1, 1 => 1
setp.ge.f32 %p, f(NaN), f(1) => 0
setp.equ.f32 %p, f(NaN), f(1) => 1
setp.neu.f64 %p, d(NaN), d(NaN) => 1
setp.ltu.f32 %p, f(NaN), f(1) => 1
setp.ltu.f32 %p, f(1), f(1) => 0
setp.leu.f64 %p, d(1), d(1) => 1
setp.leu.f64 %p, d(2), d(1) => 0
setp.gtu.f32 %p, f(1), f(NaN) => 1
setp.gtu.f32 %p, f(1), f(1) => 0
setp.geu.f32 %p, f(1), f(1) => 1
setp.geu.f32 %p, f(1), f(2) => 0
setp.nan.f64 %p, d(1), d(NaN) => 1

mov.u64 %l, 0x1fffffffe; cvt.u16.u64 %h, %l => 0xfffe
mov.u64 %l, 0x1fffffffe; cvt.s64.s32 %l, %l => -2
mov.u32 %r, -2; cvt.u64.u32 %l, %r => 0xfffffffe
mov.u16 %h, -2; cvt.u32.u16 %r, %h => 0xfffe
mov.u16 %h, -2; cvt.s32.s16 %r, %h => -2
mov.u64 %l, 0x1000001000000001; cvt.rn.f32.s64 %f, %l => f(0x1.000002p60)
mov.u64 %l, -1; cvt.rn.f64.u64 %d, %l => d(0x1p64)
cvt.f64.f32 %d, f(0x1p-140) => d(0x1p-140)
cvt.rn.f32.f64 %f, d(1e300) => f(Inf)
cvt.sat.f32.f32 %f, f(2) => f(1)
cvt.sat.f32.f32 %f, f(NaN) => f(0)
cvt.rni.f32.f32 %f, f(2.5) => f(2)
cvt.rni.f64.f64 %d, d(3.5) => d(4)
cvt.rzi.f32.f32 %f, f(-1.75) => f(-1)
cvt.rzi.f64.f64 %d, d(1.75) => d(1)
cvt.rmi.f32.f32 %f, f(-1.25) => f(-2)
cvt.rmi.f64.f64 %d, d(1.75) => d(1)
cvt.rpi.f32.f32 %f, f(-1.75) => f(-1)
cvt.rpi.f64.f64 %d, d(1.25) => d(2)
cvt.rni.s32.f32 %r, f(-1.5) => -2
cvt.rni.s32.f32 %r, f(NaN) => 0
cvt.rni.s32.f64 %r, d(NaN) => 0x80000000
cvt.rzi.s32.f64 %r, d(3e9) => 0x7fffffff
cvt.rzi.s64.f64 %l, d(-1.75) => -1
cvt.rzi.s64.f64 %l, d(0x1p63) => 0x7fffffffffffffff
cvt.rzi.s64.f32 %l, f(-Inf) => 0x8000000000000000
`

// third is a function with local memory of its own, which returns the third word at a generic address.
const third = `.func (.param .b32 word) third(.param .b64 array) {
	.local .align 4 .b8 own[16];
	.reg .b64 %address;
	.reg .b32 %word;
	ld.param.u64 %address, [array];
	cvta.to.local.u64 %address, %address;
	ld.local.u32 %word, [%address+8];
	st.param.b32 [word+0], %word;
	ret;
}`

// withBits writes the floats of results as PTX does.
func withBits(t *testing.T, text string) string {
	return regexp.MustCompile(`\b[fd]\([^)]*\)`).ReplaceAllStringFunc(text, func(float string) string {
		x, err := strconv.ParseFloat(float[2:len(float)-1], 64)
		require.NoError(t, err)
		if float[0] == 'f' {
			return fmt.Sprintf("0f%08X", math.Float32bits(float32(x)))
		}
		return fmt.Sprintf("0d%016X", math.Float64bits(x))
	})
}

func TestEachInstructionGivesWhatTheReferenceSays(t *testing.T) {
	d := open(t)
	lastRegister := regexp.MustCompile(`(%[hrlfdp]),[^;]*$`)
	bitsOf := map[string]int{"%p": 16, "%h": 16, "%r": 32, "%f": 32, "%l": 64, "%d": 64}
	lines := strings.FieldsFunc(results, func(r rune) bool { return r == '\n' })
	var body strings.Builder
	var want, masks []uint64
	for i, line := range lines {
		code, answer, _ := strings.Cut(withBits(t, line), " => ")
		register := lastRegister.FindStringSubmatch(code)[1]
		if register == "%p" {
			code, register = code+"; selp.b16 %h, 1, 0, %p", "%h"
		}
		fmt.Fprintf(&body, "%s; st.global.b%d [%%out+%d], %s;\n", code, bitsOf[register], 8*i, register)
		digits, isNegative := strings.CutPrefix(regexp.MustCompile(`^0[fd]`).ReplaceAllString(answer, "0x"), "-")
		bits, err := strconv.ParseUint(digits, 0, 64)
		require.NoError(t, err)
		if isNegative {
			bits = -bits
		}
		want, masks = append(want, bits), append(masks, math.MaxUint64>>(64-bitsOf[register]))
	}
	out := d.allocate(8 * len(lines))
	require.Empty(t, d.launch(d.load(moduleWith(table+third, ".local .align 8 .b8 depot[16];\n"+body.String())), 1, 1, out))
	for i, got := range d.download(out, len(lines)) {
		assert.Equal(t, want[i]&masks[i], got&masks[i], lines[i])
	}
}

func TestEveryFormHasACase(t *testing.T) {
	for _, f := range forms {
		for opcode := range strings.FieldsSeq(f.opcodes) {
			pattern := fmt.Sprintf(`\s%s\.(%s) `, regexp.QuoteMeta(opcode), strings.ReplaceAll(f.types, " ", "|"))
			assert.True(t, regexp.MustCompile(pattern).MatchString(results+third), "%s of %s", opcode, f.types)
		}
	}
}
