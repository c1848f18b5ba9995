package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// demand is a set of the ways in which a value that is written before the peak is needed.
type demand uint8

const (
	readEarly  demand = 1 << iota // an instruction that stays before the peak reads it
	kept                          // it stays in memory across the peak
	recomputed                    // it is computed again after the peak
)

// recomputation says what happens to the instructions up to the peak, when some of their results are dropped.
type recomputation struct {
	*segmentation
	demands []demand          // by value
	stays   []bool            // by instruction up to the peak: it still runs in its place
	due     map[int32][]int32 // by instruction after the peak: the recomputed ones whose deadline it is
}

// drop writes a program to out in which the results of the first count ranked instructions are not live across the peak.
// It works back from the peak to find what that takes: the inputs of a recomputed instruction are recomputed too, or kept if they are from an earlier segment.
func (s *segmentation) drop(count int, out *ir.Program) {
	r := recomputation{s, make([]demand, len(s.Values)), make([]bool, len(s.start)), map[int32][]int32{}}
	isDropped := make([]bool, len(s.start))
	for _, i := range s.ranked[:count] {
		isDropped[i] = true
	}
	for _, id := range s.Results {
		r.demands[id] = kept
	}
	for i := int32(len(s.start)) - 1; i >= 0; i-- {
		var all demand // of its results
		for _, id := range s.writes.of(i) {
			if isLate := s.isReadAfter(id, s.peak); r.demands[id]&kept != 0 || isLate && !isDropped[i] {
				r.demands[id] = r.demands[id]&^recomputed | kept
			} else if isLate {
				r.demands[id] |= recomputed
			}
			all |= r.demands[id]
		}
		r.stays[i] = all&(readEarly|kept) != 0 || !s.canRecompute(i)
		runsAgain := all&recomputed != 0
		if deadline := s.deadline(i); runsAgain && deadline != atEnd {
			r.due[deadline] = append(r.due[deadline], i)
		}
		for _, id := range s.reads.of(i) {
			if r.stays[i] {
				r.demands[id] |= readEarly
			}
			if w := s.writer[id]; runsAgain && w >= s.start[i] && s.canRecompute(w) {
				r.demands[id] |= recomputed
			} else if runsAgain {
				r.demands[id] |= kept
			}
		}
	}
	r.write(out)
}

// write fills out with the new program. Each recomputed instruction comes just before the first one that needs its result, or before its deadline if that is sooner.
func (r *recomputation) write(out *ir.Program) {
	early := int32(len(r.stays))
	*out = ir.Program{Values: append(out.Values[:0], r.Values...), Results: r.Results, Instrs: withRoom(out.Instrs, len(r.Instrs)+len(r.stays))}
	for i, in := range r.Instrs[:early] {
		if r.stays[i] {
			out.Instrs = append(out.Instrs, withOutputs(in, func(id ir.ID) bool { return r.Values[id].External || r.demands[id]&(readEarly|kept) != 0 }))
		}
	}

	copies := make([]ir.ID, len(r.Values)) // the new value for each output of a recomputed instruction; none of those is 0
	isRecomputed := func(id ir.ID) bool { return r.demands[id]&recomputed != 0 }
	toCopy := func(id ir.ID) (ir.ID, bool) { return copies[id], isRecomputed(id) } // the readers of a kept value have the original
	var queue []int32
	wasQueued := make([]bool, early)
	enqueue := func(i int32) {
		if !wasQueued[i] {
			queue, wasQueued[i] = append(queue, i), true
		}
	}
	enqueueInputs := func(i int32) {
		for _, id := range r.reads.of(i) {
			if isRecomputed(id) {
				enqueue(r.writer[id])
			}
		}
	}
	for late := early; int(late) < len(r.Instrs); late++ {
		queue = queue[:0]
		enqueueInputs(late)
		for _, i := range r.due[late] {
			enqueue(i)
		}
		for j := 0; j < len(queue); j++ {
			enqueueInputs(queue[j])
		}
		slices.Sort(queue)
		for _, i := range queue {
			in := withOutputs(r.Instrs[i], isRecomputed)
			for _, v := range in.Out {
				if copies[v.Value] == 0 {
					copies[v.Value] = out.Add(r.Values[v.Value])
				}
			}
			in.Out = renamed(in.Out, func(id ir.ID) (ir.ID, bool) { return copies[id], true })
			in.In = renamed(in.In, toCopy)
			in.Recomputed = in.Recomputed || r.stays[i]
			out.Instrs = append(out.Instrs, in)
		}
		in := r.Instrs[late]
		in.In = renamed(in.In, toCopy)
		out.Instrs = append(out.Instrs, in)
	}
}

// withOutputs returns a Map without the outputs that are not wanted, and without the terms that only those need. It returns any other instruction as it is.
func withOutputs(in ir.Instr, isWanted func(ir.ID) bool) ir.Instr {
	op, isMap := in.Op.(ir.Map)
	if !isMap || !slices.ContainsFunc(in.Out, func(v ir.View) bool { return !isWanted(v.Value) }) {
		return in
	}
	var e ir.Expr
	var outputs []ir.View
	newRefs := filled(nil, len(op.Terms), ir.Ref(none))
	var copyTerm func(r ir.Ref) ir.Ref
	copyTerm = func(r ir.Ref) ir.Ref {
		if t := op.Terms[r]; newRefs[r] == none {
			for i, operand := range t.Operands() {
				t.Args[i] = copyTerm(operand)
			}
			newRefs[r], e.Terms = ir.Ref(len(e.Terms)), append(e.Terms, t)
		}
		return newRefs[r]
	}
	for i, out := range in.Out {
		if isWanted(out.Value) {
			outputs, e.Results = append(outputs, out), append(e.Results, copyTerm(op.Results[i]))
		}
	}
	in.Op, in.Out = ir.Map{Expr: e}, outputs
	return in
}
