package plan

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// VerifyPasses makes [Make] verify the program before the first pass and after each, and then the plan, and
// panic if one is not valid. It is for tests, which must set it before any goroutine makes a plan.
var VerifyPasses bool

// inputStage is the name of the point before the first pass.
const inputStage = "input"

// dumpedStages are the stages to print, where "1" stands for all.
var dumpedStages = strings.Split(os.Getenv("TIDY_DUMP_PASSES"), ",")

// inspect prints and verifies the program after a stage, if that is asked for.
func (p *planner) inspect(stage string) {
	isDumped := slices.Contains(dumpedStages, "1") || slices.Contains(dumpedStages, stage)
	if isDumped {
		fmt.Fprintf(os.Stderr, "== %s\n%v\n", stage, &p.Program)
	} else if !VerifyPasses {
		return
	}
	err := p.Verify()
	if err == nil && p.plan != nil {
		err = p.plan.verifyBuffers()
	}
	if err != nil {
		panic(fmt.Sprintf("plan: after the stage %q: %v", stage, err))
	}
}

// verifyBuffers follows the plan as a run would. It checks that each operand has a buffer
// when it is used, that only the results have one at the end, and that the stated sizes are right.
func (p *Plan) verifyBuffers() (err error) {
	var step int
	var live, peak int64
	hasBuffer := make([]bool, len(p.Values))
	require := func(ok bool, problem string, figure int64) {
		if !ok && err == nil {
			err = fmt.Errorf("step %d: "+problem, step, figure)
		}
	}
	allocate := func(id ir.ID) {
		require(!hasBuffer[id] && !p.Values[id].External, "v%d has a buffer already", int64(id))
		hasBuffer[id] = true
	}
	free := func(id ir.ID) {
		require(hasBuffer[id], "v%d has no buffer to give up", int64(id))
		hasBuffer[id] = false
	}
	use := func(id ir.ID) {
		require(hasBuffer[id] || p.Values[id].External, "v%d is used without a buffer", int64(id))
	}
	for ; step < len(p.Steps); step++ {
		s := &p.Steps[step]
		for _, v := range s.In {
			use(v.Value)
		}
		for _, id := range s.Alloc {
			allocate(id)
			live += p.Values[id].Bytes()
		}
		for _, r := range s.Reuses {
			require(canOverwrite(p.Values, &s.Instr, r), "v%d cannot be overwritten", int64(r.From))
			free(r.From)
			allocate(r.To)
		}
		for _, v := range s.Out {
			use(v.Value)
		}
		require(s.LiveBytes == live, "LiveBytes should be %d", live)
		peak = max(peak, live)
		for _, id := range s.Free {
			free(id)
			live -= p.Values[id].Bytes()
		}
	}
	for _, id := range p.Results {
		use(id)
	}
	for _, id := range p.Results {
		hasBuffer[id] = false
	}
	leaked := slices.Index(hasBuffer, true)
	require(leaked < 0, "v%d is never freed", int64(leaked))
	require(p.PeakBytes == peak, "PeakBytes should be %d", peak)
	return err
}
