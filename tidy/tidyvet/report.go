package tidyvet

import (
	"cmp"
	"go/token"
	"slices"

	"golang.org/x/tools/go/analysis"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/waiver"
)

type finding struct {
	pos      token.Pos
	category string
	message  string
	unless   []excuse
}

// A wording makes a message. helper names the function that the reported line calls, if the fault is inside that.
type wording func(helper string) string

func (r *run) report(at *site, home *frame, category string, message wording, unless ...excuse) {
	place, helper := r.place(at, home)
	if place != nil && !at.waived(place.frame) {
		r.found = append(r.found, finding{place.op.pos, category, message(helper), unless})
	}
}

// place returns the site to report for a fault at or below home: the last on the
// way to it that the author of home wrote as part of it. It is nil for a fault that
// is wholly another package's, and was reported there.
func (r *run) place(at *site, home *frame) (place *site, helper string) {
	var callee *function
	for s := at; s != nil && s.frame.depth >= home.depth; s = s.frame.call {
		if r.here(s) {
			place, helper = s, labelOf(callee)
			if belongs(s.frame.fn, home) {
				break
			}
		}
		callee = s.frame.fn
	}
	if call := home.call; place == nil && call != nil && r.here(call) && call.op.Call != nil && call.op.Call.Callee.Model.endsLives() {
		return call, home.fn.Label // another package's function was given to Tidy
	}
	return place, helper
}

func labelOf(fn *function) string {
	if fn == nil {
		return ""
	}
	return fn.Label
}

func (r *run) here(s *site) bool { return s.frame.fn.Package == r.pass.Pkg.Path() }

// belongs reports whether fn is written in home, or in a caller that passed it to home.
func belongs(fn *function, home *frame) bool {
	if fn.declaration() == home.fn.declaration() {
		return fn.writtenIn(home.fn)
	}
	for s := home.call; s != nil; s = s.frame.call {
		if fn.declaration() == s.frame.fn.declaration() {
			return true
		}
	}
	return false
}

// lineIn returns the line in home that leads to at, or 0.
func (r *run) lineIn(at *site, home *frame) int {
	place, _ := r.place(at, home)
	if place == nil {
		return 0
	}
	return r.pass.Fset.Position(place.op.pos).Line
}

// report passes on one finding of each category for a line, unless the line is waived.
func report(pass *analysis.Pass, waived *waiver.Lines, found []finding) {
	found = slices.DeleteFunc(found, func(f finding) bool { return waived.Cover(f.pos) })
	for _, pos := range waived.Bare {
		found = append(found, finding{pos: pos, category: "waiver", message: waiverMessage})
	}
	slices.SortFunc(found, func(a, b finding) int { return cmp.Or(cmp.Compare(a.pos, b.pos), cmp.Compare(a.message, b.message)) })
	type key struct {
		file     string
		line     int
		category string
	}
	done := map[key]bool{}
	for _, f := range found {
		at := pass.Fset.Position(f.pos)
		if k := (key{at.Filename, at.Line, f.category}); !done[k] {
			done[k] = true
			pass.Report(analysis.Diagnostic{Pos: f.pos, Category: f.category, Message: f.message})
		}
	}
}
