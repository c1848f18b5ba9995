package tidyvet

import (
	"maps"
	"slices"
)

// reads returns the registers that o reads.
func (o *op) reads() []reg {
	if o.Call == nil || o.Code == opFunc {
		return o.Args
	}
	return slices.Concat([]reg{o.Call.Func}, o.Args, o.Call.Rest)
}

// markLiveness fills in each block's Live and each operation's Last, so that a
// state carries only the registers that will be read.
func markLiveness(fn *function) {
	for changed := true; changed; {
		changed = false
		for i := range slices.Backward(fn.Blocks) {
			b := &fn.Blocks[i]
			live := liveAfter(fn, i)
			for j := range slices.Backward(b.Ops) {
				o := &b.Ops[j]
				o.Unread = !live[o.Dst]
				delete(live, o.Dst)
				o.Last = nil
				for _, r := range o.reads() {
					if r != 0 && !live[r] {
						live[r], o.Last = true, append(o.Last, r)
					}
				}
			}
			if len(live) != len(b.Live) {
				b.Live, changed = slices.Sorted(maps.Keys(live)), true
			}
		}
	}
}

func liveAfter(fn *function, from int) map[reg]bool {
	live := map[reg]bool{}
	for _, e := range fn.Blocks[from].Edges {
		to := &fn.Blocks[e.To]
		for _, r := range to.Live {
			if !slices.ContainsFunc(to.Phis, func(phi op) bool { return phi.Dst == r }) {
				live[r] = true
			}
		}
		for _, phi := range to.Phis {
			live[phi.Args[slices.Index(to.From, from)]] = true
		}
		live[e.NilScope] = true
	}
	delete(live, 0)
	return live
}

func (b *block) reads(r reg) bool {
	_, found := slices.BinarySearch(b.Live, r)
	return found
}
