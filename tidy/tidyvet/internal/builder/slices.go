package builder

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/tools/go/ssa"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/pkgpath"
)

// This file finds slices that become one node. Gorgonia makes a node for each axis of a Slice in turn,
// and its hash has the operand, the result's shape, and one byte each of the start, the end and the step.

// span is a tensor.Slice. One that does not come from S has only a start, which stands for all of it.
type span struct{ start, end, step term }

func (s span) isKnown() bool { return cmp.Or(s.start.unknown, s.end.unknown, s.step.unknown) == nil }

func (s span) String() string { return fmt.Sprintf("%d:%d", s.start.number, s.end.number) }

// slicing is a call of Slice, with its spans by axis: as they are written, and then on each turn of each loop around it.
type slicing struct {
	call  *ssa.Call
	turns [][]span
}

func slicingOf(call *ssa.Call) slicing {
	axes, _ := variadic(call)
	spansIn := func(turn counters) (spans []span) {
		for _, axis := range axes {
			spans = append(spans, turn.spanOf(axis))
		}
		return spans
	}
	turns := [][]span{spansIn(nil)}
	for _, l := range loopsAround(call.Block()) {
		if !l.keepsNode(call) {
			break
		}
		for _, turn := range l.turns(call.Block()) {
			spans := spansIn(turn)
			if i := slices.IndexFunc(spans, l.varies); i >= 0 {
				spans = spans[:i] // the later axes slice another node on each turn
			}
			turns = append(turns, spans)
		}
	}
	return slicing{call, slices.CompactFunc(turns, slices.Equal)}
}

// varies reports whether a span has a bound that is unknown, and may be another on each turn.
func (l loop) varies(s span) bool {
	return l.defines(s.start.unknown) || l.defines(s.end.unknown) || l.defines(s.step.unknown)
}

// spanOf follows S, whose end is by default start+1, and whose step is 1, or 0 for one position.
func (turn counters) spanOf(v ssa.Value) span {
	if _, isNil := v.(*ssa.Const); isNil {
		return span{}
	}
	call, _ := v.(*ssa.Call)
	if calleeIn(pkgpath.Gorgonia, call) != "S" && calleeIn(pkgpath.Tensor, call) != "S" {
		return span{start: term{unknown: v}}
	}
	rest, ok := variadic(call)
	if !ok {
		return span{start: term{unknown: v}}
	}
	s := span{start: turn.evaluate(call.Call.Args[0])}
	next := term{s.start.number + 1, s.start.unknown}
	s.end = next
	if len(rest) > 0 {
		s.end = turn.evaluate(rest[0])
	}
	if len(rest) > 1 {
		s.step = turn.evaluate(rest[1])
	} else if s.end != next {
		s.step.number = 1
	}
	return s
}

// collision returns the first spans that differ in two slices of one node, if Gorgonia takes them for one.
func collision(a, b []span) (first, second span, collide bool) {
	for axis := range min(len(a), len(b)) {
		if x, y := a[axis], b[axis]; x != y {
			shift := y.start.number - x.start.number
			return x, y, x.isKnown() && y.isKnown() && shift%256 == 0 && y.end.number-x.end.number == shift && x.step == y.step
		}
	}
	return first, second, false
}

func (c checker) checkSlices(all []slicing) {
	for _, second := range all {
		for _, first := range all {
			x, y, collide := first.collisionWith(second)
			if !collide {
				continue
			}
			where := fmt.Sprint("line ", c.lineOf(first.call))
			if first.call == second.call {
				where = "an earlier turn"
			} else if !takeOneNode(first.call, second.call) {
				continue
			}
			c.reports[second.call.Pos()] = fmt.Sprintf("the slice %v returns the slice %v of %s, since they lie a multiple of 256 apart: %s", y, x, where, splitRemedy)
			break
		}
	}
}

// collisionWith is collision for any turn of s and any of a later call, which may be s itself.
func (s slicing) collisionWith(later slicing) (first, second span, collide bool) {
	for _, a := range s.turns {
		for _, b := range later.turns {
			if first, second, collide = collision(a, b); collide {
				return first, second, true
			}
		}
	}
	return first, second, false
}
