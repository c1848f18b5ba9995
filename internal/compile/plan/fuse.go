package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// mostMembers bounds a fused instruction, whose terms should stay in cache.
const mostMembers = 24

// group is Maps, and perhaps a Reduce after them, that will run as one instruction
// in the place of the last. Each reads the others' results at its own element.
type group struct {
	members []int32 // nil once a later instruction has taken them
	isRead  bool    // by an instruction that is not a member, so it must stay where it is
}

// fuser holds the instructions that are seen so far in groups, by their last members.
type fuser struct {
	*ir.Program
	groups   []group
	last     []int32 // the groups in order, with some that are taken
	writer   []int32 // by value: the group of Maps, or -1
	unread   []int32
	forFolds []bool // by instruction: it is a Reduce, or all that it gives goes to one
}

// fuse joins elementwise instructions, so that what passes between them is never stored.
// It moves a Map down to its first reader, where that holds no more memory on the way.
// It may take spare for its list of instructions.
func fuse(p *ir.Program, fits func([]ir.Value, *ir.Instr) bool, spare []ir.Instr) {
	counts := readers(p)
	f := fuser{Program: p, groups: make([]group, len(p.Instrs)), writer: slices.Repeat([]int32{-1}, len(p.Values)), unread: slices.Clone(counts)}
	f.findFolds()
	alone := make([]int32, len(p.Instrs))
	for i := range alone {
		alone[i] = int32(i)
		f.groups[i].members = alone[i : i+1 : i+1]
		f.visit(alone[i])
	}
	fused := slices.Grow(spare[:0], len(f.last))
	for _, g := range f.groups {
		if len(g.members) > 1 {
			if fused = append(fused, join(p, g.members, counts)); fits == nil || fits(p.Values, &fused[len(fused)-1]) {
				continue
			}
			fused = fused[:len(fused)-1]
		}
		for _, member := range g.members {
			fused = append(fused, p.Instrs[member])
		}
	}
	p.Instrs = fused
}

// isPlainMap reports whether in is a Map that writes whole temporaries of floats.
func isPlainMap(p *ir.Program, in *ir.Instr) bool {
	_, maps := in.Op.(ir.Map)
	return maps && !slices.ContainsFunc(in.Out, func(v ir.View) bool {
		return p.Values[v.Value].External || p.TypeOf(v).Class != ir.Float || !p.Covers(v)
	})
}

func isReduce(in *ir.Instr) bool {
	_, reduces := in.Op.(ir.Reduce)
	return reduces
}

func (f *fuser) findFolds() {
	f.forFolds = make([]bool, len(f.Instrs))
	folded := make([]bool, len(f.Values))
	for i := len(f.Instrs) - 1; i >= 0; i-- {
		in := &f.Instrs[i]
		if isReduce(in) || len(in.Out) == 1 && folded[in.Out[0].Value] && isPlainMap(f.Program, in) {
			f.forFolds[i] = true
			eachTemp(f.Program, in.In, func(id ir.ID) { folded[id] = f.unread[id] == 1 && f.Values[id].Len == in.In[0].Size() })
		}
	}
}

func (f *fuser) visit(i int32) {
	in := &f.Instrs[i]
	var room [8]int32
	sources := room[:0]
	eachTemp(f.Program, in.In, func(id ir.ID) {
		f.unread[id]--
		if g := f.writer[id]; g >= 0 {
			sources = append(sources, g)
		}
	})
	slices.Sort(sources)
	sources = slices.Compact(sources)
	maps := isPlainMap(f.Program, in)
	for _, g := range slices.Backward(sources) {
		if !maps && !isReduce(in) || !f.mayMove(g, i) || !f.align(g, i) {
			f.groups[g].isRead = true
			continue
		}
		f.groups[i].members, f.groups[g].members = append(f.groups[g].members, f.groups[i].members...), nil
		for len(f.last) > 0 && f.groups[f.last[len(f.last)-1]].members == nil {
			f.last = f.last[:len(f.last)-1]
		}
	}
	f.last = append(f.last, i)
	for _, member := range f.groups[i].members {
		for _, out := range f.Instrs[member].Out {
			if maps {
				f.writer[out.Value] = i
			}
		}
	}
}

// mayMove reports whether the group g may run as a part of instruction i.
func (f *fuser) mayMove(g, i int32) bool {
	from := &f.groups[g]
	if from.isRead || len(from.members)+len(f.groups[i].members) > mostMembers {
		return false
	}
	if f.forFolds[i] && !slices.ContainsFunc(exprOf(&f.Instrs[from.members[0]]).Terms, func(t ir.Term) bool { return t.Func == ir.Input }) {
		return false // a Reduce has its shape from an input
	}
	isNext := f.last[len(f.last)-1] == g
	var growth int64           // of the memory that is held between the two
	var outlasts, lingers bool // it has a result for later; it is the last to read what it cannot overwrite
	for _, member := range from.members {
		in := &f.Instrs[member]
		for _, out := range in.Out {
			outlasts = outlasts || f.unread[out.Value] > 0
			if !isNext && (f.unread[out.Value] > 0 || reads(&f.Instrs[i], out.Value)) {
				growth -= f.Values[out.Value].Bytes()
			}
		}
		for _, v := range in.In {
			value := f.Values[v.Value]
			lingers = lingers || !value.External && f.unread[v.Value] == 0 && 8*value.Len > v.Size() && f.writer[v.Value] != g &&
				(value.Len != v.Size() || !sameLayout(v, in.Out[0]))
		}
		eachTemp(f.Program, in.In, func(id ir.ID) {
			if !isNext && f.writer[id] != g && f.unread[id] == 0 && !reads(&f.Instrs[i], id) {
				growth += f.Values[id].Bytes()
			}
		})
	}
	// A Reduce has no other results, and a step holds all its inputs and outputs at once.
	return growth <= 0 && (!outlasts || !f.forFolds[i] && !lingers)
}

func reads(in *ir.Instr, id ir.ID) bool {
	return slices.ContainsFunc(in.In, func(v ir.View) bool { return v.Value == id })
}

// align gives the views of the group g the shape of those of instruction i, so that
// both have the same element at the same index. It reports false if none can.
func (f *fuser) align(g, i int32) bool {
	var seen, written ir.View
	for _, v := range f.Instrs[i].In {
		if f.writer[v.Value] != g {
			continue
		}
		own := f.viewWritten(g, v.Value)
		if seen.Strides == nil {
			seen, written = v, own
		}
		if !sameLayout(v, seen) || !sameLayout(own, written) {
			return false
		}
	}
	if sameLayout(seen, written) {
		return true
	}
	turn, ok := turning(written, seen)
	if !ok {
		return false
	}
	members := f.groups[g].members
	turned := make([]ir.Instr, len(members))
	worse := 0
	for j, member := range members {
		if turned[j], ok = turn.instr(f.Instrs[member]); !ok {
			return false
		}
		worse += f.scattered(&turned[j], g) - f.scattered(&f.Instrs[member], g)
	}
	if worse > 1 { // apart, the two have only the one view that is seen
		return false
	}
	for j, member := range members {
		f.Instrs[member] = turned[j]
	}
	return true
}

// scattered counts the views of a member of the group g that go through memory out of order.
func (f *fuser) scattered(in *ir.Instr, g int32) (n int) {
	for _, v := range in.In {
		if f.writer[v.Value] != g && !v.Dense() && !v.Repeats() {
			n++
		}
	}
	for _, v := range in.Out {
		if f.unread[v.Value] > 0 && !v.Dense() {
			n++
		}
	}
	return n
}

func (f *fuser) viewWritten(g int32, id ir.ID) ir.View {
	for _, member := range slices.Backward(f.groups[g].members) {
		for _, out := range f.Instrs[member].Out {
			if out.Value == id {
				return out
			}
		}
	}
	panic("plan: a group does not write its own value")
}

func sameLayout(a, b ir.View) bool {
	a.Value = b.Value
	return a.Equal(b)
}
