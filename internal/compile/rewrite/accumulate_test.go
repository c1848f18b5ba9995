package rewrite_test

import (
	"testing"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
	"github.com/tensortidy/tensortidy/internal/compile/rewrite"
)

// A case's first result is the term, which is added to v0. Its argument parts is that of Accumulate.
func TestAccumulate(t *testing.T) {
	irtest.Golden(t, "testdata/accumulate.txt", func(_ *testing.T, p *ir.Program, args irtest.Args) string {
		shape := []int{p.Values[0].Len}
		sum := rewrite.Sum{To: ir.Whole(0, shape), Term: ir.Whole(p.Results[0], shape)}
		p.Results = p.Results[1:]
		rewrite.Accumulate(&build.Builder{Program: p}, []rewrite.Sum{sum}, args["parts"] != "")
		return p.String()
	})
}
