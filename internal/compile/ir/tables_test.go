package ir

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryFunctionHasARow(t *testing.T) {
	names := map[string]bool{}
	for f := range NumFuncs {
		info := f.Info()
		if !assert.NotEmpty(t, info.Name, "Func(%d) has no row: add one to funcTable in internal/compile/ir/func.go", uint8(f)) {
			continue
		}
		assert.False(t, names[info.Name], "two functions are named %s", f)
		names[info.Name] = true
		assert.LessOrEqual(t, info.Arity, len(Term{}.Args), "%s has more operands than a Term holds", f)
		assert.Len(t, info.Gradients, info.Arity, "%s needs an entry in Gradients for each operand", f)

		var check func(g *Gradient)
		check = func(g *Gradient) {
			assert.Len(t, g.Args, g.Func.Arity(), "a gradient of %s gives %s the wrong number of operands", f, g.Func)
			assert.True(t, g.Func != Input || g.Input < info.Arity, "a gradient of %s uses an operand that it lacks", f)
			for _, arg := range g.Args {
				check(arg)
			}
		}
		for _, g := range info.Gradients {
			if g != nil {
				check(g)
			}
		}
	}
}

func TestEveryKindHasARow(t *testing.T) {
	names := map[string]bool{}
	for kind := range NumKinds {
		info := kind.Info()
		if !assert.NotNil(t, info.Zero, "Kind(%d) has no row: add one to opTable in internal/compile/ir/kind.go", uint8(kind)) {
			continue
		}
		assert.Equal(t, kind, info.Zero.Kind(), "the Kind method of %T", info.Zero)
		assert.False(t, info.Name == "" || names[info.Name], "%T needs a name of its own", info.Zero)
		names[info.Name] = true
		assert.NotNil(t, info.Cycles, "%s needs Cycles", kind)
		assert.True(t, info.Adjoint == nil || info.Differentiable, "%s has an Adjoint, so it is Differentiable", kind)
	}
}
