package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file drops values that wait across a program's peak, and computes them again for their first
// reader after it. The part before the peak is cut into stretches. Computing again never goes back past
// the start of a stretch: what it needs from before is kept. So only about one stretch is made at a time.

// crossing is a program, seen from its peak.
type crossing struct {
	lives
	peak    int32
	waiting []int32 // the instructions that write a value which waits, and could be run again
	waits   []int64 // by instruction up to the peak: the bytes of those values
	width   []int64 // likewise: the bytes that a cut just before it could have to keep
	cycles  []int64 // likewise
}

func newCrossing(p *ir.Program, peak int) *crossing {
	early := min(peak+1, len(p.Instrs))
	c := &crossing{lives: livesOf(p), peak: int32(peak), waits: make([]int64, early), width: make([]int64, early+1), cycles: make([]int64, early)}
	for i := range int32(early) {
		c.cycles[i] = cyclesOf(p, &p.Instrs[i])
		eachTemp(p, p.Instrs[i].Out, func(id ir.ID) {
			users, bytes := c.of(id), p.Values[id].Bytes()
			if c.isRepeatable(i) && c.isWaiting(id) && users[len(users)-1] != caller {
				c.waits[i] += bytes
			}
			if n, _ := slices.BinarySearch(users, c.peak+1); n > 0 {
				c.width[i+1] += bytes
				c.width[users[n-1]+1] -= bytes
			}
		})
		if c.width[i+1] += c.width[i]; c.waits[i] > 0 {
			c.waiting = append(c.waiting, i)
		}
	}
	return c
}

// isWaiting reports whether something reads id after the peak.
func (c *crossing) isWaiting(id ir.ID) bool {
	users := c.of(id)
	return len(users) > 0 && users[len(users)-1] > c.peak
}

func (c *crossing) isRepeatable(i int32) bool {
	in := &c.Instrs[i]
	if _, calls := in.Op.(ir.Call); calls && !slices.ContainsFunc(in.Out, func(v ir.View) bool { return len(c.of(v.Value)) > 0 }) {
		return false // no reader would bring it back, and it must run for its shape
	}
	return !in.HasEffect() && !slices.ContainsFunc(in.Out, func(v ir.View) bool { return c.Values[v.Value].External || c.TypeOf(v).Class == ir.Boxed })
}

// cutting is a crossing with its stretches.
type cutting struct {
	*crossing
	start   []int32 // by instruction up to the peak: the first of its stretch
	choices []int32 // those of waiting, by the bytes that dropping their values saves for the time spent
}

// cut makes about so many stretches with as many waiting bytes each, and cuts where the program is narrowest.
func (c *crossing) cut(count int) *cutting {
	k := &cutting{crossing: c, start: make([]int32, len(c.waits)), choices: slices.Clone(c.waiting)}
	before := make([]int64, len(c.waits)+1) // the waiting bytes
	for i, bytes := range c.waits {
		before[i+1] = before[i] + bytes
	}
	each := max(before[len(c.waits)]/int64(count), 1)
	distance := func(i int) int64 { return max(before[i]%each, each-before[i]%each) } // the greater, the nearer to an even cut
	for i, first := 0, 0; i < len(c.waits); {
		narrowest, mark := i, (before[i]+each/2)/each
		end := i
		for ; end < len(c.waits) && (before[end]+each/2)/each == mark; end++ {
			if cmp.Or(cmp.Compare(c.width[end], c.width[narrowest]), cmp.Compare(distance(narrowest), distance(end))) < 0 {
				narrowest = end
			}
		}
		for ; i < end; i++ {
			if i == narrowest && mark > 0 && mark < int64(count) {
				first = i
			}
			k.start[i] = int32(first)
		}
	}
	k.rank()
	return k
}

func (k *cutting) rank() {
	// The price of an instruction includes that of what it needs and nothing stores.
	price, worth := make([]int64, len(k.waits)), make([]float64, len(k.waits))
	var all int64 // of the stretch so far, which bounds what is counted twice
	for i := range price {
		if k.start[i] == int32(i) {
			all = 0
		}
		all, price[i] = all+k.cycles[i], k.cycles[i]
		eachTemp(k.Program, k.Instrs[i].In, func(id ir.ID) {
			if w := k.writer[id]; w >= k.start[i] && !k.isWaiting(id) {
				price[i] = min(price[i]+price[w], all)
			}
		})
		spent := price[i]
		if !slices.ContainsFunc(k.Instrs[i].Out, func(v ir.View) bool { return len(k.of(v.Value)) > 0 && k.of(v.Value)[0] <= k.peak }) {
			spent -= k.cycles[i] // it only moves
		}
		// Near ties go to the earlier, whose values wait the longer.
		worth[i] = math.Round(4 * math.Log2(float64(k.waits[i])/float64(spent+1)))
	}
	slices.SortStableFunc(k.choices, func(a, b int32) int { return cmp.Compare(worth[b], worth[a]) })
}

// fate is what becomes of a value that is written before the peak.
type fate uint8

const (
	isReadEarly fate = 1 << iota // by an instruction that stays where it is
	isKept                       // the one copy serves after the peak too
	isMadeAgain
)

// drop returns the program without the waiting values of so many choices. It may take the lists of spare.
func (k *cutting) drop(choices int, spare *ir.Program) *ir.Program {
	chosen, fates := make([]bool, len(k.waits)), make([]fate, len(k.Values))
	for _, i := range k.choices[:choices] {
		chosen[i] = true
	}
	for _, id := range k.Results {
		fates[id] = isKept
	}
	stays := make([]bool, len(k.waits))
	for i := len(k.waits) - 1; i >= 0; i-- {
		in, runsAgain := &k.Instrs[i], false
		stays[i] = !k.isRepeatable(int32(i))
		for _, out := range in.Out {
			f := &fates[out.Value]
			switch waits := k.isWaiting(out.Value); {
			case *f&isKept != 0, waits && !chosen[i]:
				*f = *f&^isMadeAgain | isKept
			case waits:
				*f |= isMadeAgain
			}
			stays[i], runsAgain = stays[i] || *f&(isReadEarly|isKept) != 0, runsAgain || *f&isMadeAgain != 0
		}
		eachTemp(k.Program, in.In, func(id ir.ID) {
			if stays[i] {
				fates[id] |= isReadEarly
			}
			if w := k.writer[id]; runsAgain && w >= k.start[i] && k.isRepeatable(w) {
				fates[id] |= isMadeAgain
			} else if runsAgain {
				fates[id] |= isKept
			}
		})
	}
	return k.rewrite(fates, stays, spare)
}

// rewrite puts each instruction that runs again just before the first that needs it.
func (k *cutting) rewrite(fates []fate, stays []bool, spare *ir.Program) *ir.Program {
	p := &ir.Program{Values: append(spare.Values[:0], k.Values...), Results: k.Results, Instrs: slices.Grow(spare.Instrs[:0], len(k.Instrs)+len(stays))}
	for i, in := range k.Instrs[:len(stays)] {
		if stays[i] {
			p.Instrs = append(p.Instrs, k.only(in, func(id ir.ID) bool { return k.Values[id].External || fates[id]&(isReadEarly|isKept) != 0 }))
		}
	}
	second, isQueued := make([]ir.ID, len(k.Values)), make([]bool, len(stays)) // no second copy is value 0
	renamed := func(views []ir.View) []ir.View {
		if slices.ContainsFunc(views, func(v ir.View) bool { return second[v.Value] != 0 }) {
			views = slices.Clone(views)
			for i, v := range views {
				views[i].Value = cmp.Or(second[v.Value], v.Value)
			}
		}
		return views
	}
	var needed []int32
	need := func(in *ir.Instr) {
		for _, v := range in.In {
			if w := k.writer[v.Value]; fates[v.Value]&isMadeAgain != 0 && !isQueued[w] {
				needed, isQueued[w] = append(needed, w), true
			}
		}
	}
	for _, late := range k.Instrs[len(stays):] {
		needed = needed[:0]
		need(&late)
		for j := 0; j < len(needed); j++ {
			need(&k.Instrs[needed[j]])
		}
		slices.Sort(needed)
		for _, i := range needed {
			in := k.only(k.Instrs[i], func(id ir.ID) bool { return fates[id]&isMadeAgain != 0 })
			in.In, in.Recomputed = renamed(in.In), in.Recomputed || stays[i]
			outs := in.Out
			eachTemp(k.Program, outs, func(id ir.ID) { second[id] = p.Add(k.Values[id]) })
			in.Out = renamed(outs)
			for _, out := range outs {
				if fates[out.Value]&isMadeAgain == 0 { // its readers have the first
					second[out.Value] = 0
				}
			}
			p.Instrs = append(p.Instrs, in)
		}
		late.In = renamed(late.In)
		p.Instrs = append(p.Instrs, late)
	}
	return p
}

// only leaves out the results of a Map that are not wanted, and the terms that only those need.
func (k *cutting) only(in ir.Instr, isWanted func(ir.ID) bool) ir.Instr {
	op, maps := in.Op.(ir.Map)
	if !maps || !slices.ContainsFunc(in.Out, func(v ir.View) bool { return !isWanted(v.Value) }) {
		return in
	}
	var e ir.Expr
	var outs []ir.View
	places := slices.Repeat([]ir.Ref{-1}, len(op.Terms))
	var place func(r ir.Ref) ir.Ref
	place = func(r ir.Ref) ir.Ref {
		if t := op.Terms[r]; places[r] < 0 {
			for i, operand := range t.Operands() {
				t.Args[i] = place(operand)
			}
			places[r], e.Terms = ir.Ref(len(e.Terms)), append(e.Terms, t)
		}
		return places[r]
	}
	for i, out := range in.Out {
		if isWanted(out.Value) {
			outs, e.Results = append(outs, out), append(e.Results, place(op.Results[i]))
		}
	}
	in.Op, in.Out = ir.Map{Expr: e}, outs
	return in
}
