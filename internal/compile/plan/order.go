package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// order runs an instruction as soon as its inputs exist, if it then frees at least
// as much as it takes. That never raises the peak for long, and lowers it much
// where the gradients of a shared weight would otherwise be added up last.
// Everything else keeps its place.
func order(p *ir.Program) {
	unread, uses := readers(p), usesOf(p)
	waiting := make([]int32, len(p.Instrs))
	for i := range p.Instrs {
		eachTemp(p, p.Instrs[i].In, func(ir.ID) { waiting[i]++ })
	}

	ordered := make([]ir.Instr, 0, len(p.Instrs))
	done := make([]bool, len(p.Instrs))
	var ready []int32
	emit := func(i int32) {
		in := &p.Instrs[i]
		ordered, done[i] = append(ordered, *in), true
		eachTemp(p, in.In, func(id ir.ID) { unread[id]-- })
		eachTemp(p, in.Out, func(id ir.ID) {
			for _, user := range slices.Backward(uses.of(id)) {
				if user == caller {
					continue
				}
				if waiting[user]--; waiting[user] == 0 {
					ready = append(ready, user)
				}
			}
		})
	}
	for i := range p.Instrs {
		if !done[i] {
			emit(int32(i))
		}
		for len(ready) > 0 {
			next := ready[len(ready)-1]
			ready = ready[:len(ready)-1]
			if isFree(p, &p.Instrs[next], unread) {
				emit(next)
			}
		}
	}
	p.Instrs = ordered
}

// isFree reports whether in may run now, and would leave no more memory in use.
func isFree(p *ir.Program, in *ir.Instr, unread []int32) bool {
	if _, calls := in.Op.(ir.Call); calls {
		return false
	}
	var growth int64
	eachTemp(p, in.Out, func(id ir.ID) { growth += p.Values[id].Bytes() })
	eachTemp(p, in.In, func(id ir.ID) {
		if unread[id] == 1 {
			growth -= p.Values[id].Bytes()
		}
	})
	return growth <= 0
}
