package inspect

import (
	"slices"
	"time"
)

// moment is the state of memory just after one event.
type moment struct {
	at            time.Duration
	total, cached int64
	bytes         []int64 // live, by series
}

func (m *moment) set(to moment) {
	m.at, m.total, m.cached, m.bytes = to.at, to.total, to.cached, append(m.bytes[:0], to.bytes...)
}

// history keeps a fixed number of spans of time, and widens them when they run
// out. Each keeps its highest moment and its last, so no peak is ever lost.
type history struct {
	width time.Duration
	spans []span
}

type span struct{ high, last moment }

const mostSpans = 1024

func (h *history) add(m moment) {
	h.width = max(h.width, time.Microsecond)
	for len(h.spans) >= mostSpans {
		h.widen()
	}
	if n := len(h.spans); n == 0 || h.spans[n-1].last.at/h.width != m.at/h.width {
		h.spans = append(h.spans, span{})
	}
	s := &h.spans[len(h.spans)-1]
	if s.last.set(m); m.total >= s.high.total {
		s.high.set(m)
	}
}

func (h *history) widen() {
	h.width *= 2
	var merged []span
	for _, s := range h.spans {
		n := len(merged) - 1
		if n < 0 || merged[n].last.at/h.width != s.last.at/h.width {
			merged = append(merged, s)
			continue
		}
		if merged[n].last = s.last; s.high.total >= merged[n].high.total {
			merged[n].high = s.high
		}
	}
	h.spans = merged
}

func (h *history) moments() (list []moment) {
	for _, s := range h.spans {
		for _, m := range [...]moment{s.high, s.last} {
			m.bytes = slices.Clone(m.bytes)
			list = append(list, m)
		}
	}
	return list
}
