package plan_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// requireSameResults checks that no pass changes a bit of a result or of an external value. It counts the passes that change the program.
func requireSameResults(t *testing.T, program *ir.Program, inputs backendtest.Data, o plan.Options, changes map[string]int) {
	t.Helper()
	want, err := backendtest.Evaluate(program, inputs)
	require.NoError(t, err)
	sameBits := func(a, b float64) bool {
		return math.Float64bits(a) == math.Float64bits(b) || math.IsNaN(a) && math.IsNaN(b)
	}
	before := program.String()
	plan.EachPass(program, o, func(name string, p *ir.Program, err error) {
		require.NoError(t, err, "%s, given\n%s", name, before)
		after := p.String()
		if after == before {
			return
		}
		changes[name]++
		got, err := backendtest.Evaluate(p, inputs)
		require.NoError(t, err)
		for id, v := range program.Values {
			if (v.External || slices.Contains(program.Results, ir.ID(id))) && !slices.EqualFunc(want[id], got[id], sameBits) {
				t.Fatalf("%s changes v%d from %v to %v. It turns\n%s\ninto\n%s", name, id, want[id], got[id], before, after)
			}
		}
		before = after
	})
}

// requireExercised checks that the random programs give work to the passes that would otherwise go untested.
func requireExercised(t *testing.T, changes map[string]int) {
	t.Helper()
	for _, name := range []string{"prune", "order", "rematerialise", "fuse", "narrow", "budget"} {
		assert.Positive(t, changes[name], "no random program is changed by %s", name)
	}
}

func TestPassesChangeNoResultOfAnyKindOfInstruction(t *testing.T) {
	target, changes := ir.Capabilities{NoMinusZero: true}, map[string]int{}
	for seed := range uint64(100) {
		program, inputs := backendtest.RandomProgram(testkit.Seed(t)+seed, target)
		requireSameResults(t, program, inputs, plan.Options{Target: target, Budget: 1}, changes)
	}
	requireExercised(t, changes)
}

func TestPassesChangeNoResultOfNarrowValues(t *testing.T) {
	changes := map[string]int{}
	for seed := range uint64(100) {
		target := ir.Capabilities{NoMinusZero: true, Widens: seed%2 == 0}
		program, inputs := backendtest.RandomProgram(testkit.Seed(t)+seed, target)
		_, narrow := backendtest.Narrowed(seed, program, inputs)
		requireSameResults(t, narrow.Program, narrow.Inputs, plan.Options{Target: target, Budget: 1}, changes)
	}
	requireExercised(t, changes)
}

// updatingProgram returns a program that writes to its external values among its other work, as a solver that works in place does.
// Like a backward pass, its second half reads the values of its first.
func updatingProgram(t *testing.T, r *rand.Rand) (*ir.Program, backendtest.Data) {
	const externals = 3
	var text strings.Builder
	inputs := make(backendtest.Data, externals)
	for id := range inputs {
		fmt.Fprintf(&text, "v%d: f64[1,2,2] external\n", id)
		inputs[id] = []float64{r.NormFloat64(), r.NormFloat64(), r.NormFloat64(), r.NormFloat64()}
	}
	values, length := externals, 4+r.IntN(24)
	for i := range length {
		external, recent, early := r.IntN(externals), max(values-1-r.IntN(2), 0), r.IntN(values)
		if i < length/2 {
			early = r.IntN(externals)
		}
		operands := fmt.Sprintf("(v%d, v%d)", recent, early)
		var temporary string
		switch r.IntN(15) {
		case 0:
			fmt.Fprintf(&text, "v%d = map(v%[1]d, v%d) {sub($0, mul($1, 0.5))}\n", external, recent)
		case 1:
			if recent != external {
				fmt.Fprintf(&text, "v%d[1,2,1]+1 = reduce(v%d) {$0}\n", external, recent)
			}
		case 2:
			fmt.Fprintf(&text, "v%d[1] = copy(v%d[1]+3)\n", external, early)
		case 3, 4, 5:
			temporary = "product" + operands
		case 6, 7:
			temporary = fmt.Sprintf("map(v%d) {neg($0)}", external)
		case 8:
			temporary = "map" + operands + " {gt($0, $1)}"
		case 9:
			temporary = fmt.Sprintf("map(v%d[1,2,2:4,1,2]) {sin($0)}", recent)
		case 10:
			temporary = fmt.Sprintf("copy(v%d[1,2,2:4,1,2])", early)
		default:
			temporary = "map" + operands + " {tanh(add($0, $1))}"
		}
		if temporary != "" {
			fmt.Fprintf(&text, "v%d: f64[1,2,2] = %s\n", values, temporary)
			values++
		}
	}
	fmt.Fprintf(&text, "results v%d", values-1)
	return irtest.MustParse(t, text.String()), inputs
}

// scalingProgram returns convolutions, each of whose channels is then multiplied by a factor that is computed after the convolution.
func scalingProgram(t *testing.T, r *rand.Rand) (*ir.Program, backendtest.Data) {
	const window = "Size=[1,1] Stride=[1,1] Dilation=[1,1] Places=[1,8] To=ToResults"
	text, inputs := "v0: f64[2,1] external\nv1: f64[1,2,1,8] external\n", backendtest.Data{make([]float64, 2), make([]float64, 16)}
	for _, numbers := range inputs {
		for i := range numbers {
			numbers[i] = r.NormFloat64()
		}
	}
	last := 1
	for range 1 + r.IntN(4) {
		text += fmt.Sprintf("v%d: f64[1,2,1,8] = depthwise(v%d, v0) %s\n", last+1, last, window)
		if r.IntN(3) == 0 {
			text += "v0[1] = map(v0[1]) {neg($0)}\n"
		}
		text += fmt.Sprintf("v%d: f64[2] = map(v0[2]) {sin($0)}\n", last+2)
		text += fmt.Sprintf("v%d: f64[1,2,1,8] = map(v%d, v%d[1,2,1,8:0,1,0,0]) {mul($0, $1)}\n", last+3, last+1, last+2)
		last += 3
	}
	return irtest.MustParse(t, fmt.Sprint(text, "results v", last)), inputs
}

func TestPassesKeepReadsAndWritesOfExternalValuesInOrder(t *testing.T) {
	r, changes := rand.New(rand.NewPCG(testkit.Seed(t), 1)), map[string]int{}
	for range testkit.Trials(600) {
		program, inputs := updatingProgram(t, r)
		requireSameResults(t, program, inputs, plan.Options{Target: ir.Capabilities{OwnsProducts: true}, Budget: 1 + 32*r.Int64N(4)}, changes)
	}
	requireExercised(t, changes)
}

// The tests above say nothing of a pass that leaves all their programs alone.
func TestEveryPassChangesSomeRandomProgram(t *testing.T) {
	// The back ends' suite checks each decomposition, and place changes no instruction.
	idle := slices.DeleteFunc(plan.PassNames(), func(name string) bool { return name == "decompose" || name == "place" })
	target, r, changes := ir.Capabilities{NoMinusZero: true}, rand.New(rand.NewPCG(testkit.Seed(t), 1)), map[string]int{}
	for seed := uint64(0); seed < 100 && len(idle) > 0; seed++ {
		program, inputs := backendtest.RandomProgram(testkit.Seed(t)+seed, target)
		requireSameResults(t, program, inputs, plan.Options{Target: target, Budget: 1}, changes)
		_, narrow := backendtest.Narrowed(seed, program, inputs)
		requireSameResults(t, narrow.Program, narrow.Inputs, plan.Options{Target: target}, changes)
		program, inputs = updatingProgram(t, r)
		requireSameResults(t, program, inputs, plan.Options{Target: ir.Capabilities{OwnsProducts: true}, Budget: 1 + 32*r.Int64N(4)}, changes)
		program, inputs = scalingProgram(t, r)
		requireSameResults(t, program, inputs, plan.Options{}, changes)
		idle = slices.DeleteFunc(idle, func(name string) bool { return changes[name] > 0 })
	}
	assert.Empty(t, idle, "no random program is changed by these passes, so nothing compares their results: "+
		"have updatingProgram in internal/compile/plan/random_test.go write the instructions that they look for")
}
