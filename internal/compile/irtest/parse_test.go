package irtest_test

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
)

func requireRoundTrip(t *testing.T, p *ir.Program) {
	t.Helper()
	parsed, err := irtest.Parse(p.String())
	require.NoError(t, err)
	require.Equal(t, p, parsed, p.String())
}

// fill gives every field a value that is not zero.
func fill(t *testing.T, v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[ir.Expr]():
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(t, field)
		}
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			v.Index(i).SetInt(int64(i + 2))
		}
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.Uint8:
		v.SetUint(1)
		assert.Implements(t, (*interface{ String() string })(nil), v.Interface(), "give the enum a String method, in ir/print.go")
	case v.CanUint():
		v.SetUint(1<<63 + 1)
	case v.CanInt():
		v.SetInt(-3)
	case v.CanFloat():
		v.SetFloat(-1.0 / 3e20)
	default:
		t.Fatalf("the printer and the parser do not know parameters of type %v", v.Type())
	}
}

func TestEveryParameterOfEveryKindSurvivesPrinting(t *testing.T) {
	for kind := range ir.NumKinds {
		op := reflect.New(reflect.TypeOf(kind.Info().Zero)).Elem()
		fill(t, op)
		p := new(ir.Program)
		out := p.Temp(ir.Float64, []int{2, 3})
		p.Instrs = []ir.Instr{p.NewInstr(op.Interface().(ir.Op), []ir.View{out})}
		requireRoundTrip(t, p)
	}
}

func TestExpressionsSurvivePrintingTermForTerm(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var e ir.Expr
		recent := func() ir.Ref { return ir.Ref(max(len(e.Terms)-1-r.IntN(3), 0)) }
		for range 1 + r.IntN(8) {
			switch f := ir.Func(r.IntN(int(ir.NumFuncs))); {
			case f == ir.Constant:
				e.Constant(r.NormFloat64())
			case f == ir.Input || len(e.Terms) == 0 || r.IntN(3) == 0:
				e.Input(r.IntN(3))
			default:
				e.Apply(f, []ir.Ref{recent(), recent(), recent()}[:f.Arity()]...)
			}
		}
		for range 1 + r.IntN(2) {
			e.Results = append(e.Results, recent())
		}
		requireRoundTrip(t, &ir.Program{Instrs: []ir.Instr{{Op: ir.Map{Expr: e}}}})
	}
}

func TestTextFormIsStable(t *testing.T) {
	irtest.Golden(t, "testdata", func(t *testing.T, p *ir.Program, args irtest.Args) string {
		if args["exact"] == "true" {
			requireRoundTrip(t, p)
		}
		return p.String()
	})
}

func TestSyntaxErrorsNameTheLine(t *testing.T) {
	for line, want := range map[string]string{
		"v0: f32[2]":                          "v0 is declared twice",
		"v1: f33[2]":                          `"f33" is not a type`,
		"v1: f32[2":                           `expected "]"`,
		"v1: f32[x]":                          `"x" is not an integer`,
		"v1: f32[2] big":                      `unexpected "big"`,
		"results v1":                          "v1 is not declared",
		"results x":                           `"x" is not a value`,
		"v0 = mop(v0)":                        `"mop" is not an instruction`,
		"v0 = map(v0) {nag($0)}":              `"nag" is not a function`,
		"v0 = map(v0) {add($0)}":              "add takes 2 operands",
		"v0 = map(v0) {add(":                  "ends too soon",
		"v0 = copy(v0) Log":                   `no parameter "Log"`,
		"v0 = reduce(v0) {$0} Fold=Something": `"Something" is not a value of type ir.Fold`,
	} {
		_, err := irtest.Parse("v0: f32[2] external\n" + line)
		assert.ErrorContains(t, err, "line 2: ", line)
		assert.ErrorContains(t, err, want, line)
	}
}
