package tracker

import (
	"errors"
	"fmt"
)

var (
	// ErrDisposed is wrapped by every report of a use after dispose.
	ErrDisposed = errors.New("tidy: tensor was disposed")
	// ErrOutOfMemory is wrapped by every refused allocation.
	ErrOutOfMemory = errors.New("tidy: out of memory")
)

// cause is what ended a buffer's life.
type cause uint8

const (
	byClose cause = iota
	bySweep
	byDispose
	byCollector
)

const checkedHint = " (TIDY_CHECKED=1 shows where)"

// disposal is the error that a later use of a disposed buffer gets.
type disposal struct {
	cause cause
	scope string // empty if unnamed
	trace *Trace // set with site, for a checked buffer
	site  []uintptr
}

// unnamed spares an unnamed scope the allocation of a disposal.
var unnamed = [...]disposal{{cause: byClose}, {cause: bySweep}, {cause: byDispose}, {cause: byCollector}}

func newDisposal(c cause, scope string) *disposal {
	if scope == "" || c >= byDispose {
		return &unnamed[c]
	}
	return &disposal{cause: c, scope: scope}
}

func (d *disposal) Unwrap() error { return ErrDisposed }

func (d *disposal) Error() string {
	scope := "its scope"
	if d.scope != "" {
		scope = fmt.Sprintf("scope %q", d.scope)
	}
	text := ErrDisposed.Error()
	switch d.cause {
	case byClose:
		text += " when " + scope + " closed: return it, Keep it, or step its solver with graph.Step"
	case bySweep:
		text += " when " + scope + " was swept: pass it to Sweep, or Keep it"
	default:
		text += " by a call to Dispose"
	}
	if d.trace == nil {
		return text + checkedHint
	}
	return text + "\n" + d.places()
}

func (d *disposal) places() string {
	return fmt.Sprintf("\t%v\n\tdisposed at %s", d.trace, site(d.site))
}

var errStale = fmt.Errorf("%w, and this is a view of its memory: return or Keep the view%s", ErrDisposed, checkedHint)
