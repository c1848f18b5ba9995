package tracker

import (
	"fmt"
	"reflect"
	"sync"

	"github.com/tensortidy/tensortidy/internal/policy"
)

// doubt is a reason to leave buffers to the collector: something that the tracker
// cannot see may still use them.
type doubt struct {
	what, remedy string

	// For a doubt that a call caused, what has a %s for the place of that call.
	stack []uintptr

	once sync.Once
	text string
}

func (d *doubt) Error() string {
	d.once.Do(func() {
		what := d.what
		if d.stack != nil {
			what = fmt.Sprintf(what, site(d.stack))
		}
		d.text = what + ": " + d.remedy
	})
	return d.text
}

func (d *doubt) hint() { policy.Current().Doubted(d) }

// leaveInDoubt gives r to the collector, and tells the watchers why.
func (n *node) leaveInDoubt(r *record, d *doubt) {
	if r.trace != nil {
		n.send(Event{Kind: Kept, Trace: r.trace, Err: d})
	}
	n.hand(r, nil)
}

var lostDoubt = &doubt{what: "a scope from Open was lost without Close", remedy: "defer its Close; tidyvet finds the line"}

func strangerDoubt(c cause) *doubt {
	if c == bySweep {
		return &doubt{what: "Sweep was called from another goroutine, at %s", remedy: "sweep on the goroutine that opened the scope", stack: callers()}
	}
	return &doubt{what: "Close was called from another goroutine, at %s", remedy: "close on the goroutine that opened the scope", stack: callers()}
}

func overtakenDoubt() *doubt {
	return &doubt{what: "another goroutine was still closing a scope at or below the one closed or swept at %s", remedy: "close on the goroutine that opened the scope", stack: callers()}
}

func workerDoubt(c cause) *doubt {
	what := "a Parent worker was still open when a scope above it closed, at %s"
	if c == bySweep {
		what = "a Parent worker was still open when a scope above it was swept, at %s"
	}
	return &doubt{what: what, remedy: "wait for the workers first", stack: callers()}
}

// doubt returns what hid a part of the values from the walk, or nil.
func (w *walker) doubt() *doubt {
	const tag = "`tidy:\"-\"`"
	s := w.hidden
	switch {
	case w.declared != nil:
		return &doubt{what: w.declared.Cause, remedy: w.declared.Remedy}
	case s == nil:
		return nil
	case w.wary && s.lock != nil:
		return &doubt{
			what:   fmt.Sprintf("%v may guard %v, which can hold a tensor", s.lock, s.field),
			remedy: "hand out the tensors without that struct, or tag such fields " + tag + " if they hold none of the scope's",
		}
	}
	kind := "function"
	if s.typ.Kind() == reflect.Chan {
		kind = "channel"
	}
	if w.hiddenIn == nil {
		return &doubt{what: fmt.Sprintf("a %s of type %v may hold a tensor", kind, s.typ), remedy: "hand out the tensors themselves"}
	}
	return &doubt{
		what:   fmt.Sprintf("a %s in %v may hold a tensor", kind, w.hiddenIn),
		remedy: "tag that field " + tag + ", and Keep any tensor that it does hold",
	}
}
