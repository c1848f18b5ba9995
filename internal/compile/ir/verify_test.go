package ir_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
)

const declarations = `
v0: f32[64] external
v1: f64[64] external
v2: i32[64] external
v3: i64[1] external
v4: boxed[1] external
v5: f32[8] zeroed
`

const window = " Size=[2,2] Stride=[1,1] Dilation=[1,1] Places=[2,2]"

// mistake is a valid program, and a replacement in its text that makes it invalid.
type mistake struct{ valid, old, new, want string }

func (m mistake) check(t *testing.T) *ir.Program {
	t.Helper()
	require.Contains(t, m.valid, m.old)
	p, err := irtest.Parse(declarations + strings.Replace(m.valid, m.old, m.new, 1))
	require.NoError(t, err)
	assert.ErrorContains(t, p.Verify(), m.want, m.valid)
	return irtest.MustParse(t, declarations+m.valid)
}

func TestVerifyChecksTheOperandsOfEveryKind(t *testing.T) {
	isCovered := map[ir.Kind]bool{}
	for _, m := range []mistake{
		{"v6: f32[2,3] = map(v0[2,3]) {$0}", "v0[2,3]", "v0[3,2]", "shape [2 3]"},
		{"v6: f32[2,1] = reduce(v0[2,3]) {$0}", "[2,1]", "[2,2]", "length, or 1"},
		{"v6: f32[2,1] = reduce(v0[2,3]) {$0}", "[2,1]", "[2]", "2 axes"},
		{"v6: f32[4] = copy(v0[4:2])", "v0", "v1", "stored as f64"},
		{"v5[4], v5[4]+2 = addparts(v0[4], v0[4])", "v5[4]+2", "v6: f32[4]", "one zeroed output"},
		{"v6: i32[4] = convert(v0[4])", "v0[4]", "v0[5]", "5 elements"},
		{"v6: i32[4] = convert(v0[4])", "v0[4]", "v0[4:2]", "not dense"},
		{"v6: bf16[4] external\nv7: f32[4] = convert(v6)", "f32", "i32", "must hold numbers"},
		{"v6: f32[4] = convert(v1[4])", "f32", "half16", "must hold numbers"},
		{"v6: half16[1,3,4] external\nv7: f32[1,2,4] = product(v0[1,2,3], v6)", "f32", "half16", "stored as f32"},
		{"v6: f32[1,2,4] = product(v0[1,2,3], v0[1,3,4])", "[1,3,4]", "[1,2,4]", "shape [1 3 4]"},
		{"v6: f32[1,2,4] = product(v0[1,2,3:6,1,2], v0[1,3,4]) TransA", "6,1,2", "6,2,4", "dense rows"},
		{"v6: f32[1,2,1] = product(v0[1,2,3], v0[1,3,1]) Routine=Gemv", "Gemv", "Inner", "routine"},
		{"v6: f32[1,2,2,8] = unfold(v0[1,2,3,3])" + window, ",8]", ",4]", "shape [1 2 2 8]"},
		{"v6: f32[1,2,3,3] = refold(v0[1,2,2,8])" + window, ",8]", ",4]", "shape [1 2 2 8]"},
		{"v6: f32[1,5,4] = convolve(v0[1,2,3,3], v0[1,5,8]) To=ToResults" + window, "5,8]", "5,4]", "shape [1 5 8]"},
		{"v6: f32[1,5,4] = convolve(v0[1,2,3,3], v0[1,5,8]) To=ToResults" + window, "3,3]", "3,3:18,9,1,3]", "dense planes"},
		{"v6: f32[1,2,2,2], v7: i32[1,2,2,2] = maxpool(v0[1,2,3,3])" + window, "i32", "i64", "stored as i32"},
		{"v6: f32[1,2,3,3] = unpool(v0[1,2,2,2], v2[1,2,2,2])" + window, "v2[1,2,2,2]", "v2[8]", "shape [1 2 2 2]"},
		{"v6: f32[1,2,2,2] = meanpool(v0[1,2,3,3])" + window, "[1,2,3,3]", "[2,3,3]", "4 axes"},
		{"v6: f32[1,2,3,3] = meanunpool(v0[1,2,2,2])" + window, "2,2,2]", "2,3,3]", "shape [1 2 2 2]"},
		{"v6: f32[2,5,4] = gather(v0[2,3,4], v2[5])", "v2", "v0", "integers"},
		{"v6: f32[2,3,4] = scatter(v0[2,5,4], v2[5])", "v2[5]", "v2[3]", "shape [2 3 4]"},
		{"v6: f32[2,3,1] = softmax(v0[2,3,1]) Log", "Log", "Gradient", "with a gradient"},
		{"v6: f32[2], v7: f32[2] = moments(v0[2,3])", "[2,3]", "[3,2]", "3 elements"},
		{"v6: f32[2] = random(v3) B=1", "v3", "v2[1]", "stored as i64"},
		{"check.f32(v0) NaN", "v0", "v2", "stored as f32"},
		{"v6: f32[2] = call(v4)", "call", "copy", "only a call"},
		{"v6: f32[1,2,3,4], v7: f32[1,2,3,2] = attention(v0[1,2,3,4], v0[1,1,5,4], v0[1,1,5,4]) Causal", "Causal", "Masked", "call for"},
		{"v6: f32[1,2,3,4], v7: f32[1,2,3,2] = attention(v0[1,2,3,4], v0[1,1,5,4], v0[1,1,5,4])", "v0[1,2,3,4]", "v0[1,2,3,4:24,12,1,3]", "dense last axis"},
		{"v6: f32[1,1,2,4] = copyat(v0[1,1,5,4], v3) FromCache", "FromCache", "", "external"},
		{"v6: f32[5], v7: f32[3] = labels(v2[5])", "v2[5]", "v2[4]", "4 elements"},
		{"v6: f32[2,3], v7: f32[1,1] = linearcrossentropy(v0[2,3], v0[4,3], v0[2], v0[4], v0[2], v0[2], v0[2]) ToX", "ToX", "ToW", "shape [4 3]"},
		{"v6: f32[1,4,2,2] = depthwise(v0[1,2,3,3], v0[4,4]) To=ToResults" + window, "v0[4,4]", "v0[2,4]", "shape [4 4]"},
		{"v6: f32[2,3,4] = scatter(v0[2,5,4], v2[5])", "v2[5])", "v2[5]) Accumulate", "external"},
	} {
		isCovered[m.check(t).Instrs[0].Op.Kind()] = true
	}
	for kind := range ir.NumKinds {
		assert.True(t, isCovered[kind], "%v needs an entry in operandChecks, in verify_operands.go, and a case in this test", kind)
	}
}

func TestVerifyChecksWhatAllKindsShare(t *testing.T) {
	const negate = "v6: f32[4] = map(v0[4]) {neg($0)}\n"
	for _, m := range []mistake{
		{negate, "v0[4]", "v0[4]+61", "out of bounds"},
		{negate, "v0[4]", "v0[4]-1", "out of bounds"},
		{negate, "v0[4]", "v0[4:-1]+9", "negative stride"},
		{negate, "v0[4]", "v0[0]", "empty axis"},
		{negate, "v0[4]", "v0[4:1,1]", "1 axes and 2 strides"},
		{negate, "v0[4]", "v1[4]", "computes in f32, but v1 is stored as f64"},
		{negate, "v0[4]", "v2[4]", "computes in f32, but v2 is stored as i32"},
		{negate, "v0[4]", "v5[4]", "reads v5 before"},
		{negate, "map", "map.none", "cannot compute in the type none"},
		{negate, "$0", "$1", "an input that it does not have"},
		{negate, "neg($0)", "$0, $0", "a result for each output"},
		{negate, "v6: f32[4]", "v5[4:0]", "output 0 is a broadcast"},
		{negate, "v6: f32[4]", "v6: f32[5]\nv6[4]", "writes 4 elements of the 5"},
		{negate + "v7: f32[4] = copy(v6)", "v7: f32[4] = copy(v6)", "v6 = copy(v0[4])", "v6 is written a second time"},
		{negate + "results v6", "results v6", "results v5", "nothing writes the result v5"},
		{"v6: f32[4] = copy(v0[4])", "copy", "copy.f32", "cannot compute in the type f32"},
		{"v6: f32[4] = copy(v0[4])", "v0[4]", "v0[4], v0[4]", "not in pairs"},
		{"v6: i32[4] = convert(v0[4])", "v0[4]", "", "cannot take 0 inputs"},
		{"check(v0)", "check", "v6: f32[4] = check", "cannot write 1 outputs"},
		{"v0[4] = map(v0[4]) {neg($0)}", "(v0[4])", "(v0[4]+1)", "output 0 overlaps input 0"},
		{"v0[4] = copy(v0[4]+4)", "+4", "", "output 0 overlaps input 0"},
	} {
		m.check(t)
	}
}

func TestVerifyPrintsAnInstructionThatTextCannotExpress(t *testing.T) {
	for want, spoil := range map[string]func(*ir.Instr){
		"no value v9\n\tv1: f32[4] = map.f32(v9[4]) {neg($0)}": func(in *ir.Instr) { in.In[0].Value = 9 },
		"not an earlier term\n\tv0: f32[4] external\n\tv1:":    func(in *ir.Instr) { in.Expr().Terms[1].Args[0] = 7 },
		"unknown function": func(in *ir.Instr) { in.Expr().Terms[1].Func = ir.NumFuncs },
		"no operation":     func(in *ir.Instr) { in.Op = nil },
	} {
		p := irtest.MustParse(t, "v0: f32[4] external\nv1: f32[4] = map(v0) {neg($0)}")
		spoil(&p.Instrs[0])
		assert.ErrorContains(t, p.Verify(), want)
	}
}
