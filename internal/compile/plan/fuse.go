package plan

import (
	"iter"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// maxGroupSize bounds the members of a fusion group, since the terms of its instruction should stay in cache.
const maxGroupSize = 24

// group is what fusion knows of one instruction, and of the fusion group that ends with it.
//
// A fusion group is Maps, and perhaps a Reduce after them, that will run as one instruction in the place of the last member. It is
// known by that member's index. Members read one another's results only at their own element. Each instruction starts as a group of one.
type group struct {
	first    int32 // its first member
	size     int32 // how many members it has, or 0 once it is merged into a later group
	previous int32 // the nearest earlier group that was not merged when this one was formed, or none
	isPinned bool  // it cannot move: it does not end in a fusible Map, or a later instruction reads its result and did not merge with it

	// These are of the instruction.
	owner       int32 // the group that it is a member of
	next        int32 // the next member of that, or none
	feedsReduce bool  // it is a Reduce, or its result goes only to one
}

// fuser forms the fusion groups of a program.
type fuser struct {
	*dataflow
	groups []group // by instruction
}

// fuse joins elementwise instructions, so that what passes between them is never stored.
// It moves a Map down to its first reader, unless that would keep more memory live on the way.
func fuse(p *planner) bool {
	p.groups = filled(p.groups, len(p.Instrs), group{})
	f := &fuser{p.dataflow(), p.groups}
	f.markReduceInputs()
	for i := range int32(len(p.Instrs)) {
		f.formGroup(i)
	}
	instrs := p.spareInstrs
	for g := range int32(len(p.Instrs)) {
		if f.groups[g].size > 1 {
			instrs = append(instrs, f.join(p, g))
			if p.Fits == nil || p.Fits(p.Values, &instrs[len(instrs)-1]) {
				continue
			}
			instrs = instrs[:len(instrs)-1]
		}
		for _, member := range f.members(g) {
			instrs = append(instrs, *member)
		}
	}
	p.setInstrs(instrs)
	return true
}

// isFusibleMap reports whether in is a Map that writes whole temporaries in its compute type. Storing such a result changes no bit of it.
func isFusibleMap(p *ir.Program, in *ir.Instr) bool {
	return in.Op.Kind() == ir.KindMap && !slices.ContainsFunc(in.Out, func(v ir.View) bool {
		return p.Values[v.Value].External || p.TypeOf(v) != in.Compute || !p.Covers(v)
	})
}

// members yields the members of group g, each after those whose results it reads.
func (f *fuser) members(g int32) iter.Seq2[int32, *ir.Instr] {
	return func(yield func(int32, *ir.Instr) bool) {
		member := f.groups[g].first
		for range f.groups[g].size {
			if !yield(member, &f.Instrs[member]) {
				return
			}
			member = f.groups[member].next
		}
	}
}

// isWrittenBy reports whether a member of group g writes the temporary id.
func (f *fuser) isWrittenBy(id ir.ID, g int32) bool {
	return f.writer[id] != none && f.groups[f.writer[id]].owner == g
}

// markReduceInputs sets feedsReduce, working back from each Reduce.
func (f *fuser) markReduceInputs() {
	isReduced := make([]bool, len(f.Values))
	for i := int32(len(f.Instrs)) - 1; i >= 0; i-- {
		in := &f.Instrs[i]
		if in.Op.Kind() == ir.KindReduce || len(in.Out) == 1 && isReduced[in.Out[0].Value] && isFusibleMap(f.Program, in) {
			f.groups[i].feedsReduce = true
			for _, id := range f.reads.of(i) {
				isReduced[id] = len(f.readers.of(id)) == 1 && f.Values[id].Len == in.In[0].Size()
			}
		}
	}
}

// formGroup starts the group of instruction i, and merges into it those that write its inputs and can move, the nearest first.
func (f *fuser) formGroup(i int32) {
	in, to := &f.Instrs[i], &f.groups[i]
	isMap := isFusibleMap(f.Program, in)
	*to = group{first: i, size: 1, previous: i - 1, isPinned: !isMap, owner: i, next: none, feedsReduce: to.feedsReduce}
	producers := make([]int32, 0, 64)
	for _, id := range f.reads.of(i) {
		producers = append(producers, f.groups[f.writer[id]].owner)
	}
	slices.Sort(producers)
	for _, g := range slices.Backward(slices.Compact(producers)) {
		from := &f.groups[g]
		if !isMap && in.Op.Kind() != ir.KindReduce || !f.canMerge(g, i) || !f.savesMemory(g, i) || !f.align(g, i) {
			from.isPinned = true
			continue
		}
		for member := range f.members(g) {
			f.groups[member].owner = i
		}
		from.next, to.first = to.first, from.first
		to.size, from.size = to.size+from.size, 0
		for to.previous != none && f.groups[to.previous].size == 0 {
			to.previous = f.groups[to.previous].previous
		}
	}
}

// canMerge reports whether group g may run as a part of group i, as far as anything but layouts and memory goes.
func (f *fuser) canMerge(g, i int32) bool {
	from, to := &f.groups[g], &f.groups[i]
	if from.isPinned || from.size+to.size > maxGroupSize || f.Instrs[g].Compute != f.Instrs[i].Compute {
		return false
	}
	if to.feedsReduce && !slices.ContainsFunc(f.Instrs[from.first].Expr().Terms, func(t ir.Term) bool { return t.Func == ir.Input }) {
		return false // a Reduce takes its shape from an input, so it must be left with one
	}
	fromFast, fromFeels := f.speedOf(g)
	if toFast, toFeels := f.speedOf(i); fromFeels && toFeels && fromFast != toFast {
		return false
	}
	for member := range f.members(g) {
		if f.deadline(member) <= i {
			return false
		}
	}
	return true
}

// speedOf returns the Fast of those members of group g for which it matters, and whether there are any.
func (f *fuser) speedOf(g int32) (fast, matters bool) {
	for _, in := range f.members(g) {
		if in.FeelsFast() {
			return in.Fast, true
		}
	}
	return false, false
}

// savesMemory reports whether merging group g into group i keeps no more memory live, both on the way there and during i.
func (f *fuser) savesMemory(g, i int32) bool {
	isInputOfTarget := func(id ir.ID) bool { return slices.Contains(f.reads.of(i), id) }
	moves := f.groups[i].previous != g
	var growth int64        // of the memory that is live between the two
	var hasLaterResult bool // the fused instruction would have to store a result of g
	var holdsInput bool     // g is the last to read a large input, and cannot write over it
	for member, in := range f.members(g) {
		for _, id := range f.writes.of(member) {
			hasLaterResult = hasLaterResult || f.isReadAfter(id, i)
			if moves && (f.isReadAfter(id, i) || isInputOfTarget(id)) {
				growth -= f.Values[id].Bytes()
			}
		}
		for _, id := range f.reads.of(member) {
			if f.isWrittenBy(id, g) || f.isReadAfter(id, i) {
				continue
			}
			if moves && !isInputOfTarget(id) {
				growth += f.Values[id].Bytes()
			}
			length := f.Values[id].Len
			holdsInput = holdsInput || slices.ContainsFunc(in.In, func(v ir.View) bool {
				return v.Value == id && 8*length > v.Size() && (length != v.Size() || !sameLayout(v, in.Out[0]))
			})
		}
	}
	// A Reduce can store no other result. And a step holds all its inputs and outputs at once.
	return growth <= 0 && (!hasLaterResult || !f.groups[i].feedsReduce && !holdsInput)
}

// align gives the views of group g the shape in which instruction i reads g's results, so that both have
// the same element at the same index. It reports false, and changes nothing, if that is impossible or slow.
func (f *fuser) align(g, i int32) bool {
	var read, written ir.View
	isFirst := true
	for _, v := range f.Instrs[i].In {
		if !f.isWrittenBy(v.Value, g) {
			continue
		}
		out := viewOf(f.Instrs[f.writer[v.Value]].Out, v.Value)
		if isFirst {
			read, written, isFirst = v, out, false
		} else if !sameLayout(v, read) || !sameLayout(out, written) {
			return false
		}
	}
	return sameLayout(read, written) || f.relayOut(g, i, written, read)
}

// relayOut is align for a result that is written through one view and read through another. It applies
// the transposition and reshape that take the first to the second to every view of the group.
func (f *fuser) relayOut(g, i int32, written, read ir.View) bool {
	readOrder := read.StorageOrder()
	stored := read.Permute(readOrder)
	if !stored.Dense() || read.Size() != written.Size() {
		return false // the reader skips or repeats elements
	}
	toStorage, fromStorage := written.StorageOrder(), ir.Inverse(readOrder)
	aligned := make([]ir.Instr, 0, maxGroupSize)
	extraStrided := 0
	for _, member := range f.members(g) {
		in, views := *member, slices.Concat(member.In, member.Out)
		for j, v := range views {
			reshaped, ok := v.Permute(toStorage).Reshape(stored.Shape)
			if !ok {
				return false
			}
			views[j] = reshaped.Permute(fromStorage)
		}
		in.In, in.Out = views[:len(in.In)], views[len(in.In):]
		aligned = append(aligned, in)
		extraStrided += f.stridedAccesses(&in, g, i) - f.stridedAccesses(member, g, i)
	}
	if extraStrided > 1 { // without fusion there is one, which is the reader's
		return false
	}
	for _, member := range f.members(g) {
		*member, aligned = aligned[0], aligned[1:]
	}
	return true
}

// stridedAccesses counts the views of in, a member of group g, that would go through memory out of order after merging into group i.
func (f *fuser) stridedAccesses(in *ir.Instr, g, i int32) (n int) {
	for _, v := range in.In {
		if !f.isWrittenBy(v.Value, g) && !v.Dense() && !v.Repeats() {
			n++
		}
	}
	for _, v := range in.Out {
		if f.isReadAfter(v.Value, i) && !v.Dense() {
			n++
		}
	}
	return n
}
