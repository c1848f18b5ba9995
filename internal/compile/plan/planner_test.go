package plan

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// layers returns a program of n products, each with two Maps after it that can be fused, and a Reduce at the end.
func layers(t *testing.T, n int) *ir.Program {
	var text strings.Builder
	text.WriteString("v0: f32[1,4,4] external\n")
	for i := 0; i < 3*n; i += 3 {
		fmt.Fprintf(&text, "v%d: f32[1,4,4] = product(v%d, v0)\n", i+1, i)
		fmt.Fprintf(&text, "v%d: f32[1,4,4] = map(v%d, v0) {add($0, $1)}\n", i+2, i+1)
		fmt.Fprintf(&text, "v%d: f32[1,4,4] = map(v%d) {tanh($0)}\n", i+3, i+2)
	}
	fmt.Fprintf(&text, "v%d: f32[1,1,1] = reduce(v%d) {$0}\nresults v%[1]d, v%[2]d", 3*n+1, 3*n)
	return irtest.MustParse(t, text.String())
}

func textOf(plan *Plan) string {
	p := ir.Program{Values: plan.Values, Results: plan.Results}
	for _, s := range plan.Steps {
		p.Instrs = append(p.Instrs, s.Instr)
	}
	return p.String() + buffersText(plan)
}

func TestAPlanOutlivesItsProgramAndItsPlanner(t *testing.T) {
	program := layers(t, 3)
	plan := Make(program, Options{})
	want := textOf(plan)
	for _, in := range program.Instrs {
		clear(in.In)
		clear(in.Out)
		clear(in.Expr().Terms)
		clear(in.Expr().Results)
	}
	clear(program.Instrs)
	clear(program.Values)
	clear(program.Results)
	Make(irtest.MustParse(t, chain), Options{})
	assert.Equal(t, want, textOf(plan))
}

func TestOnlyEqualExpressionsAreShared(t *testing.T) {
	plan := Make(irtest.MustParse(t, `
		v0: f32[4] external
		v1: f32[4] = map(v0) {mul($0, 0)}
		v2: f32[4] = map(v0) {mul($0, 0)}
		v3: f32[4] = map(v0) {mul($0, -0)}
		v4: f32[4] = map(v0) {x = $0; y = mul(x, 0); x}
		v5: f32[1] = reduce(v0) {mul($0, 0)} Fold=MaxLast
		results v1, v2, v3, v4, v5`), Options{})
	expr := func(step int) ir.Expr { return plan.Steps[step].Expr() }
	assert.Same(t, &expr(0).Terms[0], &expr(1).Terms[0])
	assert.True(t, math.Signbit(expr(2).Terms[1].Number))
	assert.Equal(t, []ir.Ref{0}, expr(3).Results)
	assert.Same(t, &expr(0).Terms[0], &expr(4).Terms[0])
	assert.Equal(t, ir.MaxLast, plan.Steps[4].Op.(ir.Reduce).Fold)
}

func TestAnIdlePlannerKeepsNothingOfTheCallersAlive(t *testing.T) {
	program, state := layers(t, 3), new([64]int)
	shape := make([]int, 3, 64)
	copy(shape, program.Instrs[1].In[1].Shape)
	program.Instrs[1].In[1].Shape = shape
	pointers := []weak.Pointer[int]{weak.Make(&shape[0]), weak.Make(&state[0])}
	p := newPlanner(program, Options{Fits: func([]ir.Value, *ir.Instr) bool { return state[0] == 0 }})
	for _, pass := range passes {
		p.run(pass)
	}
	p.release()
	runtime.GC()
	for i, pointer := range pointers {
		assert.Nil(t, pointer.Value(), i)
	}
	runtime.KeepAlive(p)
}

func TestASmallProgramDoesNotKeepALargeOnesMemory(t *testing.T) {
	large := &ir.Program{Values: make([]ir.Value, 100_000)}
	Make(large, Options{})
	Make(irtest.MustParse(t, chain), Options{})
	assert.Less(t, cap(newPlanner(new(ir.Program), Options{}).Values), len(large.Values))
}

func TestPlanningAllocatesNothingForEachStep(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector's build allocates more")
	}
	VerifyPasses = false
	defer func() { VerifyPasses = true }()
	program := layers(t, 200)
	byPass := map[string]float64{}
	var before float64
	for i, pass := range passes {
		after := testing.AllocsPerRun(10, func() {
			p := newPlanner(program, Options{})
			for _, pass := range passes[:i+1] {
				p.run(pass)
			}
			p.release()
		})
		byPass[pass.name], before = after-before, after
	}
	require.Less(t, testing.AllocsPerRun(10, func() { Make(program, Options{}) }), 40.0,
		"a pass must not allocate for an instruction that it leaves alone, and keeps its scratch in the planner. The allocations by pass: %v", byPass)
}
