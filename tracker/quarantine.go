package tracker

import (
	"log/slog"
	"sync"

	"github.com/tensortidy/tensortidy/internal/logs"
	"github.com/tensortidy/tensortidy/internal/pages"
	"github.com/tensortidy/tensortidy/internal/postmortem"
)

// The quarantine's bounds. Each protected buffer can cost two memory mappings,
// and Linux allows a process 65,530.
const (
	quarantineBuffers = 8192
	quarantineBytes   = 256 << 20
)

// quarantine holds disposed checked buffers whose pages are protected, oldest
// first. One that leaves is poisoned and left to the collector, never reused.
var quarantine struct {
	sync.Mutex
	cells    []cell
	bytes    int
	admitted int               // in all, so the number of the newest
	notes    *postmortem.Notes // of the cells; nil unless TIDY_CHECKED is set and it could start
	stuck    [][]byte          // could not be unprotected, so the collector must never have them
}

type cell struct {
	rec *record
	mem []byte
}

var (
	protect          = pages.Protect
	warnOfPoisonOnce sync.Once
)

// condemn makes every later use of a disposed buffer fail as loudly as it can.
func condemn(r *record, why disposal, site []uintptr) {
	why.trace, why.site = r.trace, site
	r.why.Store(&why)
	trapped := r.guarded && r.block == nil && confine(cell{r, r.bytes()})
	if !trapped {
		pages.Poison(r.bytes())
	}
	if r.header != nil {
		r.empty(r.header, r.pinned, &why, trapped)
	}
}

func confine(c cell) bool {
	if err := protect(c.mem); err != nil {
		warnOfPoisonOnce.Do(func() {
			slog.Warn("tidy: cannot protect pages, so disposed memory is filled with NaN instead and a stale slice will not fault", "error", err)
		})
		return false
	}
	q := &quarantine
	q.Lock()
	defer q.Unlock()
	if q.admitted == 0 && checkAll {
		notes, err := postmortem.Start()
		q.notes = notes
		giveUpNotes(err)
	}
	q.cells, q.bytes, q.admitted = append(q.cells, c), q.bytes+len(c.mem), q.admitted+1
	note(q.admitted, c)
	for len(q.cells) > quarantineBuffers || q.bytes > quarantineBytes && len(q.cells) > 1 {
		old := q.cells[0].mem
		note(q.admitted-len(q.cells)+1, cell{})
		q.cells[0] = cell{}
		q.cells, q.bytes = q.cells[1:], q.bytes-len(old)
		if pages.Unprotect(old) != nil {
			q.stuck = append(q.stuck, old)
			continue
		}
		pages.Poison(old)
	}
	return true
}

// note tells the postmortem of a cell, or with the zero cell that it has left.
func note(number int, c cell) {
	notes, slot := quarantine.notes, (number-1)%(quarantineBuffers+1)
	var err error
	switch {
	case notes == nil:
	case c.rec == nil:
		err = notes.Set(slot, 0, 0, "")
	default:
		err = notes.Set(slot, c.rec.base, c.rec.span, "The fault above was a use after dispose.\n"+c.rec.why.Load().Error())
	}
	giveUpNotes(err)
}

func giveUpNotes(err error) {
	if err != nil {
		quarantine.notes = nil
		logs.Get().Warn("tidy: a fault outside every scope will not be explained", "error", err)
	}
}
