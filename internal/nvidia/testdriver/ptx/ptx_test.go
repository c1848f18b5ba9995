package ptx

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// The tests of this file only translate. Those that run PTX need cuda/test.sh.

// moduleWith returns a module whose kernel k has the given body on line 9. There, %out is its
// parameter, %t is the thread's number in its block, and there is a spare register of each type.
func moduleWith(declarations, body string) string {
	return `.version 8.0
.target sm_50
.address_size 64
` + declarations + `
.visible .entry k(.param .u64 k_param_0) .maxntid 64, 1, 1 {
	.reg .pred %p; .reg .b16 %h; .reg .b32 %t, %r; .reg .b64 %out, %l; .reg .f32 %f; .reg .f64 %d;
	ld.param.u64 %out, [k_param_0];
	mov.u32 %t, %tid.x;
	` + body + `
	ret;
}`
}

func TestWhatItDoesNotKnowIsAnErrorThatNamesTheLine(t *testing.T) {
	for body, want := range map[string]string{
		"atom.global.add.u32 %r, [%out], 1;":         "unknown instruction atom.global.add.u32",
		"bar.sync 0;":                                "unknown instruction bar.sync",
		"add.ftz.f32 %f, %f, %f;":                    "unknown instruction add.ftz.f32",
		"mul.hi.u64 %l, %l, %l;":                     "unknown instruction mul.hi.u64",
		"ld.u32 %r, [%out];":                         "unknown instruction ld.u32",
		"ld.shared.u32 %r, [%out];":                  "unknown instruction ld.shared.u32",
		".shared .b32 tile[4];":                      "unknown directive .shared",
		".reg .f16 %half;":                           "unknown type .f16",
		".reg .b32 %r;":                              "%r is declared twice",
		".param .b8 argument[16];":                   "argument is an array",
		"mov.u32 %r, %laneid;":                       "unknown name %laneid",
		"{ .reg .b32 %inner; } mov.u32 %r, %inner;":  "unknown name %inner",
		"mov.u32 %tid.x, 1;":                         "%tid.x cannot be written",
		"add.s32 %r, %r, %l;":                        "%l is a .b64, where a .s32 is needed",
		"ld.global.u64 %r, [%out];":                  "%r is a .b32, where a .u64 is needed",
		"add.s32 %r, %r;":                            "add.s32 takes 3 operands",
		"add.s32 %r, %r, [%out];":                    "add.s32 takes 3 operands",
		"add.f32 %f, %f, 1.5;":                       "1.5 is not a number of type .f32",
		"ld.global.v2.u32 %r, [%out];":               "ld.global.v2.u32 takes an address and 2 values",
		"st.param.u64 [k_param_0], %l;":              ".param memory cannot be written",
		".param .b64 a; st.param.b32 [a+4], %r;":     "a must be read or written whole",
		"@%r ret;":                                   "%r is a .b32, where a .pred is needed",
		"bra $nowhere;":                              "unknown label $nowhere",
		".param .b32 a; call.uni (a), vprintf, (a);": "no function vprintf takes 1 arguments",
		"setp.lt.u32 %p|%p, %r, %r;":                 `want "," or ";", got "|"`,
	} {
		_, err := Translate(moduleWith("", body))
		require.ErrorContains(t, err, "ptx: line 9: "+want)
	}
	for declarations, want := range map[string]string{
		".extern .func f();":    "unknown directive .extern",
		".global .u32 counter;": "counter is not a table of integers",
	} {
		_, err := Translate(moduleWith(declarations, ""))
		require.ErrorContains(t, err, "ptx: line 4: "+want)
	}
}

func TestAModuleThatIsCutShortIsAnError(t *testing.T) {
	source := moduleWith("", "@!%p bra $end; ld.global.v2.u32 {%r, %t}, [%out+-8]; $end:")
	_, err := Translate(source)
	require.NoError(t, err)
	for length := len(".version 8.0 .target sm_50 .address_size 64 ."); length < len(source); length++ {
		if source[length-1] != '\n' {
			_, err := Translate(source[:length])
			require.Error(t, err, source[:length])
		}
	}
}
