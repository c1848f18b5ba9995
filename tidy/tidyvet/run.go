package tidyvet

import (
	"slices"
	"strconv"

	"golang.org/x/tools/go/analysis"
)

// A run gives up when it has handled this many cells, and starts again with the
// next of callDepths. Calls below that depth are assumed to be right.
const budget = 1_000_000

var callDepths = []int{24, 6, 3, 1}

// A run follows one function and what it calls.
type run struct {
	pass   *analysis.Pass
	lib    *library
	active map[*function]bool // those that can lead to a tensor operation or an exit
	depth  int
	spent  int

	objects map[object]*object
	frames  map[frameKey]*frame
	sites   map[siteKey]*site

	ambient   *object // the scope of the function's caller, of which nothing is known
	worker    *site   // what started the goroutine being followed, if any did
	unwinding bool    // deferred calls are running on the way to a failure

	// What each goroutine that is being followed has used and signalled on, by whatever path.
	borrowed, signalled map[*site]value

	found   []finding
	excused map[excuse]bool
	handed  map[*object]bool // scopes that other code may close
}

type frameKey struct {
	call *site
	fn   *function
}

type siteKey struct {
	frame *frame
	order int
}

// An excuse withdraws findings wherever in the run they came. A loop that keeps
// each tensor of a list, or waits for each worker, runs as often as the one that
// made them, though a run must also take the path on which it never does.
type excuse struct {
	obj    *object
	stored *site // the go statement or send that let it out; nil for whatever is said of obj
	ended  *site // what disposed it, before it was overwritten in a list
}

// replaced is the excuse for reading t from a list that a loop has filled again.
func replaced(t ref) excuse { return excuse{obj: t.obj, ended: t.ended} }

func newRun(pass *analysis.Pass, lib *library, active map[*function]bool, depth int) *run {
	r := &run{
		pass: pass, lib: lib, active: active, depth: depth,
		objects: map[object]*object{}, frames: map[frameKey]*frame{}, sites: map[siteKey]*site{},
		borrowed: map[*site]value{}, signalled: map[*site]value{},
		excused: map[excuse]bool{}, handed: map[*object]bool{},
	}
	r.ambient = r.object(object{class: classScope})
	return r
}

// start runs fn on unknown arguments, and reports whether the budget lasted.
func (r *run) start(fn *function) bool {
	args := make([]value, fn.Inputs)
	for i := range args {
		args[i] = refTo(r.object(object{class: classUnknown, name: strconv.Itoa(i)}))
	}
	r.enter(r.frame(nil, fn), args, &state{cells: map[cell]value{}, scopes: []*object{r.ambient}})
	return r.spent <= budget
}

func (r *run) confirmed() []finding {
	return slices.DeleteFunc(r.found, func(f finding) bool {
		return slices.ContainsFunc(f.unless, func(e excuse) bool { return r.excused[e] })
	})
}

// excuse assumes that whatever becomes of the tensors among refs is right.
func (r *run) excuse(refs value) {
	for _, t := range refs {
		if t.tensor() {
			r.excused[excuse{obj: t.obj}] = true
		}
	}
}

func (r *run) object(o object) *object {
	obj := r.objects[o]
	if obj == nil {
		obj = new(o)
		r.objects[o] = obj
	}
	return obj
}

func (r *run) notes(name string, at *site) cell {
	return cell{obj: r.object(object{class: classNotes, name: name, site: at})}
}

func (r *run) mark() value { return refTo(r.object(object{class: classMark})) }

func (r *run) frame(call *site, fn *function) *frame {
	key := frameKey{call, fn}
	if r.frames[key] == nil {
		f := &frame{call: call, fn: fn}
		if call != nil {
			f.depth = call.frame.depth + 1
		}
		f.registers = r.object(object{class: classFrame, frame: f})
		r.frames[key] = f
	}
	return r.frames[key]
}

func (r *run) site(f *frame, o *op) *site {
	key := siteKey{f, o.Order}
	if r.sites[key] == nil {
		r.sites[key] = &site{frame: f, op: o}
	}
	return r.sites[key]
}
