package plan

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
)

func TestAPlanThatMisusesABufferIsRefused(t *testing.T) {
	program := irtest.MustParse(t, `
		v0: f32[1,4,1] external
		v1: f32[1,4,1] = copy(v0)
		v2: f32[1,4,1] = softmax(v1)
		v3: f32[1,4,1] = copy(v2)
		results v3`)
	for want, spoil := range map[string]func(*Plan){
		"step 0: v1 is used without a buffer": func(p *Plan) { p.Steps[0].Alloc = nil },
		"step 1: v1 is used without a buffer": func(p *Plan) { p.Steps[0].Free = []ir.ID{1} },
		"step 2: v1 is used without a buffer": func(p *Plan) { p.Steps[2].In[0].Value = 1 },
		"step 3: v3 is used without a buffer": func(p *Plan) { p.Steps[2].Free = []ir.ID{2, 3} },
		"v2 has a buffer already":             func(p *Plan) { p.Steps[2].Alloc = []ir.ID{2, 3} },
		"v1 has no buffer to give up":         func(p *Plan) { p.Steps[1].Free = []ir.ID{1} },
		"v2 cannot be overwritten":            func(p *Plan) { p.Steps[2].Alloc, p.Steps[2].Reuses = nil, []Reuse{{2, 3}} },
		"v2 is never freed":                   func(p *Plan) { p.Steps[2].Free = nil },
		"LiveBytes should be 16":              func(p *Plan) { p.Steps[1].LiveBytes++ },
		"PeakBytes should be 32":              func(p *Plan) { p.PeakBytes-- },
	} {
		plan := Make(program, Options{})
		spoil(plan)
		assert.ErrorContains(t, plan.verifyBuffers(), want)
	}
}

func TestVerifyingNamesThePassThatSpoilsAProgram(t *testing.T) {
	defer func(all []pass) { passes = all }(passes)
	passes = []pass{{name: "faulty", run: func(p *planner) bool {
		p.Instrs = p.Instrs[1:]
		return true
	}}}
	defer func() {
		assert.Contains(t, recover(), `after the stage "faulty": ir: instruction 0: it reads v1 before`)
	}()
	Make(irtest.MustParse(t, chain), Options{})
}

// dumpOf returns what planning the chain prints, with a setting of TIDY_DUMP_PASSES.
func dumpOf(t *testing.T, setting string) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	defer func(stderr *os.File, stages []string) { os.Stderr, dumpedStages = stderr, stages }(os.Stderr, dumpedStages)
	os.Stderr, dumpedStages = file, strings.Split(setting, ",")
	Make(irtest.MustParse(t, chain), Options{})
	require.NoError(t, file.Close())
	text, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	return string(text)
}

func TestTheEnvironmentChoosesTheStagesToPrint(t *testing.T) {
	assert.Empty(t, dumpOf(t, ""))
	assert.Empty(t, dumpOf(t, "0"))
	assert.Len(t, regexp.MustCompile(`(?m)^== `).FindAllString(dumpOf(t, "1"), -1), 1+len(passes))
	assert.Equal(t, "== input"+chain+"\n\n== fuse\nv0: f32[4] external\nv2: f32[4] = map(v0) {exp(neg($0))}\nresults v2\n\n", dumpOf(t, "fuse,input"))
}
