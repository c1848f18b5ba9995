package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
)

func TestMain(m *testing.M) {
	VerifyPasses = true
	os.Exit(m.Run())
}

func passIndex(name string) int {
	return slices.IndexFunc(passes, func(p pass) bool { return p.name == name })
}

func TestPassesComeAfterThoseThatTheyName(t *testing.T) {
	for i, pass := range passes {
		assert.Equal(t, i, passIndex(pass.name), "two passes are called %s", pass.name)
		for _, earlier := range pass.after {
			assert.True(t, slices.Contains(passNames()[:i], earlier), "%s must come after %s", pass.name, earlier)
		}
	}
	assert.Equal(t, len(passes)-1, passIndex("place"), "place must be the last pass, or the plan would miss what a later one does")
}

func passNames() (names []string) {
	for _, pass := range passes {
		names = append(names, pass.name)
	}
	return names
}

func TestEveryFolderOfCasesHasAPass(t *testing.T) {
	entries, err := os.ReadDir("testdata")
	require.NoError(t, err)
	for _, entry := range entries {
		assert.Contains(t, passNames(), entry.Name(), "testdata/%s has no row in the list in passes.go", entry.Name())
	}
}

func TestTheManualListsThePassesInOrder(t *testing.T) {
	page, err := os.ReadFile("../../../docs/architecture.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(page), "\n## The passes")
	section, _, _ = strings.Cut(section, "\n## ")
	var listed []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)`").FindAllStringSubmatch(section, -1) {
		listed = append(listed, row[1])
	}
	assert.Equal(t, passNames(), listed, `the table under "The passes" in docs/architecture.md needs a row for each pass, in the order of passes.go`)
}

// TestPassesGiveTheExpectedPrograms runs each pass alone. A case may have these arguments:
//
//	lacks=NAME   the back end lacks that instruction
//	widens       it reads narrow operands
//	flips        it takes flipped operands
//	maxinputs=N  it cannot run a fused instruction with more inputs
//	budget=N     in bytes
func TestPassesGiveTheExpectedPrograms(t *testing.T) {
	for _, pass := range passes {
		t.Run(pass.name, func(t *testing.T) {
			folder := filepath.Join("testdata", pass.name)
			require.DirExists(t, folder, "the pass %s needs cases in %s/*.txt, in the form that irtest.Golden describes", pass.name, folder)
			irtest.Golden(t, folder, func(t *testing.T, program *ir.Program, args irtest.Args) string {
				p, before := newPlanner(program, optionsOf(t, args)), program.String()
				require.NoError(t, runChecked(p, pass, program))
				switch after := p.String(); {
				case p.plan != nil:
					require.NoError(t, p.plan.verifyBuffers())
					return buffersText(p.plan)
				case after == before:
					return "unchanged"
				case p.Budget > 0:
					return fmt.Sprintf("%speak %d, down from %d", after, assignBuffers(p.dataflow(), nil).PeakBytes, p.plainBytes)
				default:
					return after
				}
			})
		})
	}
}

func optionsOf(t *testing.T, args irtest.Args) (o Options) {
	for key, value := range args {
		n, _ := strconv.Atoi(value)
		switch key {
		case "lacks":
			for kind := range ir.NumKinds {
				o.Target.Lacks[kind] = kind.String() == value
			}
		case "widens":
			o.Target.Widens = true
		case "flips":
			o.Target.OwnsProducts = true
		case "maxinputs":
			o.Fits = func(_ []ir.Value, in *ir.Instr) bool { return len(in.In) <= n }
		case "budget":
			o.Budget = int64(n)
		default:
			t.Fatalf("unknown argument %q", key)
		}
	}
	return o
}

// runChecked runs a pass on a planner that was made from original, and checks that it keeps the contract of pass.run.
func runChecked(p *planner, pass pass, original *ir.Program) error {
	p.dataflow()
	before, originalBefore := p.String(), original.String()
	p.run(pass)
	switch {
	case p.isAnalysed && p.String() != before:
		return fmt.Errorf("the pass %s changed the program but returned false, so the next pass would use a stale dataflow", pass.name)
	case original.String() != originalBefore:
		return fmt.Errorf("the pass %s wrote to the caller's views or terms: it must copy them first", pass.name)
	}
	return p.Verify()
}

func buffersText(plan *Plan) string {
	var b strings.Builder
	for _, s := range plan.Steps {
		fmt.Fprintf(&b, "%s:", s.Info().Name)
		for _, id := range s.Alloc {
			fmt.Fprintf(&b, " alloc v%d,", id)
		}
		for _, r := range s.Reuses {
			fmt.Fprintf(&b, " v%d over v%d,", r.To, r.From)
		}
		for _, id := range s.Free {
			fmt.Fprintf(&b, " free v%d,", id)
		}
		fmt.Fprintf(&b, " %d live\n", s.LiveBytes)
	}
	return fmt.Sprint(&b, "peak ", plan.PeakBytes)
}

const chain = `
v0: f32[4] external
v1: f32[4] = map(v0) {neg($0)}
v2: f32[4] = map(v1) {exp($0)}
results v2`

func TestAPassThatBreaksItsContractIsNamed(t *testing.T) {
	for want, run := range map[string]func(*planner) bool{
		"the pass faulty changed the program but returned false": func(p *planner) bool {
			p.Instrs[1].In = p.Instrs[0].In
			return false
		},
		"the pass faulty wrote to the caller's views": func(p *planner) bool {
			p.Instrs[1].In[0].Value = 0
			return true
		},
	} {
		program := irtest.MustParse(t, chain)
		assert.ErrorContains(t, runChecked(newPlanner(program, Options{}), pass{name: "faulty", run: run}, program), want)
	}
}

// No valid program passes floats between two compute types yet, so this one is not verified.
func TestFusionJoinsOnlyInstructionsOfOneComputeType(t *testing.T) {
	for reader, want := range map[string]int{"map.f32(v1)": 1, "map.f64(v1)": 2} {
		program, err := irtest.Parse(strings.Replace(chain, "map(v1)", reader, 1))
		require.NoError(t, err)
		p := newPlanner(program, Options{})
		fuse(p)
		assert.Len(t, p.Instrs, want, reader)
	}
}

func TestAFusionGroupIsBounded(t *testing.T) {
	text := "v0: f32[4] external\n"
	for i := range maxGroupSize + 1 {
		text += fmt.Sprintf("v%d: f32[4] = map(v%d) {neg($0)}\n", i+1, i)
	}
	plan := Make(irtest.MustParse(t, fmt.Sprint(text, "results v", maxGroupSize+1)), Options{})
	require.Len(t, plan.Steps, 2)
	assert.Len(t, plan.Steps[0].Expr().Terms, 1+maxGroupSize)
}

func TestHazardsAreSoughtOnlyIfAnExternalValueIsWritten(t *testing.T) {
	assert.Nil(t, newPlanner(irtest.MustParse(t, chain), Options{}).dataflow().successors)
}
