package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/spare"
)

// planner holds a program on its way through the passes, with the memory that they work in.
// An idle planner is kept, so that making a plan allocates little but the plan.
type planner struct {
	ir.Program // a copy of the caller's lists, whose instructions still point to the caller's views and terms
	Options

	analysis   dataflow // see planner.dataflow
	isAnalysed bool

	plainBytes int64 // from the budget pass
	plan       *Plan // from the place pass

	spareInstrs     []ir.Instr       // an empty list, for a pass to fill and give to setInstrs
	fusedViews      []ir.View        // holds the operands of fused instructions
	groups          []group          // scratch for fuse
	unread, blocked []int32          // scratch for order
	maps            map[string]ir.Op // a Map for each distinct expression, by its key
	key             []byte           // scratch for withExpr
}

var idlePlanner spare.Slot[planner]

func newPlanner(program *ir.Program, o Options) *planner {
	p := idlePlanner.Take()
	if p.maps == nil {
		p.maps = map[string]ir.Op{}
	}
	p.Values = append(withRoom(p.Values, len(program.Values)), program.Values...)
	p.Instrs = append(withRoom(p.Instrs, len(program.Instrs)), program.Instrs...)
	p.spareInstrs, p.Results = withRoom(p.spareInstrs, len(p.Instrs)), slices.Clone(program.Results)
	p.Options, p.isAnalysed, p.plainBytes = o, false, 0
	return p
}

// release keeps p's memory for the next plan, unless it is large. It leaves no pointer to the program, the plan or the options.
func (p *planner) release() {
	if cap(p.Values) > ir.SmallProgram {
		return
	}
	p.Program = ir.Program{Values: p.Values[:0], Instrs: emptied(p.Instrs)}
	p.spareInstrs, p.fusedViews = emptied(p.spareInstrs), emptied(p.fusedViews)
	p.Options, p.plan = Options{}, nil
	clear(p.maps)
	idlePlanner.Put(p)
}

// emptied returns s with no elements, and nothing left in its spare capacity for the collector to follow.
func emptied[T any](s []T) []T {
	clear(s[:cap(s)])
	return s[:0]
}

// withRoom returns an empty list with room for n elements, in the memory of s if that is large enough.
// New memory has an eighth to spare, for what the passes add and for a next program that is a little larger.
func withRoom[T any](s []T, n int) []T {
	if cap(s) < n {
		return make([]T, 0, n+n/8)
	}
	return s[:0]
}

// filled returns n copies of x, in the memory of s if that is large enough.
func filled[T any](s []T, n int, x T) []T {
	s = withRoom(s, n)[:n]
	for i := range s {
		s[i] = x
	}
	return s
}

// dataflow returns the analysis of the program as the current pass found it. It is computed only if a pass has changed the program since the last time.
func (p *planner) dataflow() *dataflow {
	if !p.isAnalysed {
		p.analysis.compute(&p.Program)
		p.isAnalysed = true
	}
	return &p.analysis
}

// writtenValues reports for each value whether an instruction writes it.
func (p *planner) writtenValues() []bool {
	isWritten := make([]bool, len(p.Values))
	for i := range p.Instrs {
		for _, out := range p.Instrs[i].Out {
			isWritten[out.Value] = true
		}
	}
	return isWritten
}

// setInstrs replaces the program's instructions with a list that was built on p.spareInstrs.
func (p *planner) setInstrs(instrs []ir.Instr) { p.Instrs, p.spareInstrs = instrs, p.Instrs[:0] }

// withExpr returns an elementwise operation with a copy of e as its expression. Equal expressions share one copy.
func (p *planner) withExpr(op ir.Op, e ir.Expr) ir.Op {
	p.key = e.AppendKey(p.key[:0])
	shared := p.maps[string(p.key)]
	if shared == nil {
		shared = ir.Map{Expr: ir.Expr{Terms: append([]ir.Term(nil), e.Terms...), Results: append([]ir.Ref(nil), e.Results...)}}
		p.maps[string(p.key)] = shared
	}
	if reduce, ok := op.(ir.Reduce); ok {
		reduce.Expr = shared.(ir.Map).Expr
		return reduce
	}
	return shared
}

// detachPlan returns the plan, after giving it its own copy of all that it shares with the planner and the caller's program.
func (p *planner) detachPlan() *Plan {
	plan, count := p.plan, 0
	plan.Values, plan.PlainBytes = slices.Clone(plan.Values), p.plainBytes
	for i := range plan.Steps {
		count += len(plan.Steps[i].In) + len(plan.Steps[i].Out)
	}
	views := make([]ir.View, 0, count)
	for i := range plan.Steps {
		s := &plan.Steps[i]
		s.In, s.Out = appendTo(&views, s.In...), appendTo(&views, s.Out...)
		if s.Info().Elementwise {
			s.Op = p.withExpr(s.Op, s.Expr())
		}
	}
	return plan
}

// appendTo appends items to a slab that many short lists share, and returns the part that holds them.
func appendTo[T any](slab *[]T, items ...T) []T {
	if len(*slab)+len(items) > cap(*slab) { // the earlier lists stay where they are
		*slab = make([]T, 0, 2*cap(*slab)+len(items))
	}
	*slab = append(*slab, items...)
	return slices.Clip((*slab)[len(*slab)-len(items):])
}
